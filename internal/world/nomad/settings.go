package nomad

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"os"
	"strconv"
	"strings"

	"github.com/troupe/troupe/messages"
)

const defaultPort = "4647"

// Settings are the operator's. troupe.ClusterConfig documents them.
type Settings struct {
	CAFile, CertFile, KeyFile, ServerName string
	IntroToken                            string
	HTTPTLS                               bool
	CPU                                   int
	Reserved                              Reserved
}

// Reserved is the part of the machine that is not for allocations.
type Reserved struct {
	CPU, MemoryMB, DiskMB int
	Ports                 string
}

// ClientName is the name in the certificate of each client of a region.
func ClientName(region string) string { return "client." + region + ".nomad" }

// WithPort adds the default port to a server's address that has none.
func WithPort(server string) string {
	server = strings.TrimSpace(server)
	if _, _, err := net.SplitHostPort(server); err == nil || strings.Contains(server, "/") {
		return server
	}
	return net.JoinHostPort(strings.Trim(server, "[]"), defaultPort)
}

// CheckServer checks what WithPort has returned.
func CheckServer(server string) error {
	host, port, err := net.SplitHostPort(server)
	if err != nil || host == "" || strings.ContainsAny(host, " /=") || portNumber(port) == 0 {
		return fmt.Errorf("cluster.servers has %q, but each must be the HOST or HOST:PORT of a server's RPC, such as 10.0.0.1:%s", server, defaultPort)
	}
	return nil
}

// portNumber returns 0 for a text that is no port.
func portNumber(text string) uint64 {
	number, err := strconv.ParseUint(text, 10, 16)
	if err != nil {
		return 0
	}
	return number
}

// Check lists what is wrong with the settings. It reads no file.
func (s Settings) Check() error {
	var errs []error
	if (s.CAFile == "") != (s.CertFile == "") || (s.CAFile == "") != (s.KeyFile == "") {
		errs = append(errs, errors.New("TLS to the servers needs all of cluster.ca_file, cluster.cert_file and cluster.key_file"))
	}
	if r := s.Reserved; min(s.CPU, r.CPU, r.MemoryMB, r.DiskMB) < 0 {
		errs = append(errs, errors.New("cluster.cpu_total_compute and the reserved amounts must not be negative"))
	}
	// Servers register a node whose list they cannot read, and then place no port on it.
	for ports := range strings.SplitSeq(cmp.Or(s.Reserved.Ports, "1"), ",") {
		if from, to, isRange := strings.Cut(strings.TrimSpace(ports), "-"); portNumber(from) == 0 || isRange && portNumber(to) < portNumber(from) {
			errs = append(errs, fmt.Errorf(`cluster.reserved_ports has %q, but must be a list of ports and rising ranges, such as "22,8000-8100"`, ports))
		}
	}
	return errors.Join(errs...)
}

// CheckReserved refuses a reservation that leaves nothing of the machine. For the disk its
// size counts, and not what is free, so that a full disk does not keep a node from returning to its tasks.
func (s Settings) CheckReserved(n messages.Node) error {
	check := func(key string, reserved, total int, unit string) error {
		if total == 0 || reserved < total {
			return nil
		}
		return fmt.Errorf("cluster.reserved_%s is %d, which leaves allocations nothing of the node's %d %s", key, reserved, total, unit)
	}
	return errors.Join(
		check("cpu", s.Reserved.CPU, s.totalCPU(n), "MHz"),
		check("memory", s.Reserved.MemoryMB, n.MemoryMB, "MiB"),
		check("disk", s.Reserved.DiskMB, number(n, "unique.storage.bytestotal")>>20, "MiB"))
}

func (s Settings) totalCPU(n messages.Node) int { return cmp.Or(s.CPU, number(n, "cpu.totalcompute")) }

// number returns 0 for an attribute that the node lacks.
func number(n messages.Node, attribute string) int {
	value, _ := strconv.Atoi(n.Attributes[attribute])
	return value
}

// TLS reads the files, and returns the config of a connection to an agent of that name. It is nil if TLS is off.
func (s Settings) TLS(name string) (*tls.Config, error) {
	if s.CAFile == "" {
		return nil, nil
	}
	pair, err := tls.LoadX509KeyPair(s.CertFile, s.KeyFile)
	if err != nil {
		return nil, fmt.Errorf("cluster.cert_file %s with cluster.key_file %s: %w", s.CertFile, s.KeyFile, err)
	}
	authorities, err := os.ReadFile(s.CAFile)
	if err != nil {
		return nil, fmt.Errorf("cluster.ca_file: %w", err)
	}
	config := &tls.Config{Certificates: []tls.Certificate{pair}, RootCAs: x509.NewCertPool(), ServerName: name}
	if !config.RootCAs.AppendCertsFromPEM(authorities) {
		return nil, fmt.Errorf("cluster.ca_file %s holds no PEM certificate", s.CAFile)
	}
	return config, nil
}
