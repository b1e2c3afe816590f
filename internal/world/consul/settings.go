package consul

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/hashicorp/consul/api"
)

// The defaults of Settings.
const (
	defaultAddress = "127.0.0.1:8500"
	// defaultMaxConnections leaves room, below the 200 that Consul gives one client
	// address, for the socket proxies and for other programs on the machine.
	defaultMaxConnections = 100
)

// Settings say how to reach the Consul agent. The zero value is a local agent
// without ACLs or TLS.
type Settings struct {
	// Address is host:port, or a URL with the scheme http, https or unix.
	Address string
	// GRPCAddress has the same forms. If it is empty, the agent is asked.
	GRPCAddress string

	Token              string
	Username, Password string // HTTP basic authentication
	Namespace          string
	TLS                TLS

	// Binary is the consul program, which makes Envoy's bootstrap. The default is
	// the one on PATH.
	Binary string
	// MaxConnections bounds the node's own HTTP connections.
	MaxConnections int
	// Timeout bounds each request, except a template's. The default is 10 s.
	Timeout time.Duration
	// ServiceAuthMethod and TaskAuthMethod are what a cluster's workload identities log in with.
	ServiceAuthMethod, TaskAuthMethod string
	// TokenFunc, if set, supplies the tokens that the node would create or log in for.
	TokenFunc func(context.Context, TokenRequest) (string, error)
}

// TLS holds the settings for an https address. Files are PEM.
type TLS struct {
	// Enabled turns TLS on whatever the address's scheme.
	Enabled           bool
	CAFile, CAPath    string // the default is the system's CAs
	CertFile, KeyFile string
	ServerName        string
	SkipVerify        bool
	// GRPCCAFile is the CA of the gRPC port, if that has its own.
	GRPCCAFile string
}

// address is a TCP address or a unix socket, with its scheme.
type address struct {
	network string // "tcp" or "unix"; empty for no address
	target  string // host:port, or an absolute path
	scheme  string // "http" or "https"; empty if the text did not say
}

func parseAddress(text string) (address, error) {
	if path, ok := strings.CutPrefix(text, "unix://"); ok && path != "" {
		path, err := filepath.Abs(path)
		return address{network: "unix", target: path}, err
	}
	if strings.Contains(text, "@") {
		return address{}, errors.New("it holds credentials; give them as basic auth instead")
	}
	bad := fmt.Errorf("%q is not one of host:port, http://host:port, https://host:port and unix:///path", text)
	if !strings.Contains(text, "://") {
		text = "//" + text
	}
	u, err := url.Parse(text)
	if err != nil || strings.Trim(u.Path, "/") != "" || u.RawQuery != "" || u.Fragment != "" {
		return address{}, bad
	}
	port, known := map[string]string{"": "", "http": "80", "https": "443"}[u.Scheme]
	if u.Port() != "" {
		port = u.Port()
	}
	number, err := strconv.ParseUint(port, 10, 16)
	bareIPv6 := strings.Contains(u.Hostname(), ":") && !strings.HasPrefix(u.Host, "[")
	if !known || err != nil || number == 0 || u.Hostname() == "" || bareIPv6 {
		return address{}, bad
	}
	return address{network: "tcp", target: net.JoinHostPort(u.Hostname(), port), scheme: u.Scheme}, nil
}

// String gives the form that the consul command reads.
func (a address) String() string {
	switch {
	case a.network == "unix":
		return "unix://" + a.target
	case a.scheme == "https":
		return "https://" + a.target
	default:
		return a.target
	}
}

// host is the name that a certificate for the address should hold.
func (a address) host() string {
	if a.network == "unix" {
		return "localhost"
	}
	host, _, _ := net.SplitHostPort(a.target)
	return host
}

// absolute makes the paths usable from any directory.
func (t *TLS) absolute() (err error) {
	for _, path := range []*string{&t.CAFile, &t.CAPath, &t.CertFile, &t.KeyFile, &t.GRPCCAFile} {
		if *path != "" && err == nil {
			*path, err = filepath.Abs(*path)
		}
	}
	return err
}

func (t TLS) config() (*tls.Config, error) {
	settings := api.TLSConfig{Address: t.ServerName, InsecureSkipVerify: t.SkipVerify, CAFile: t.CAFile, CertFile: t.CertFile, KeyFile: t.KeyFile}
	var err error
	if t.CAFile == "" && t.CAPath != "" {
		// As a CAPath, a folder would be refused for any file in it that is no certificate.
		if settings.CAPem, err = concatFiles(t.CAPath); err != nil {
			return nil, fmt.Errorf("CA path: %w", err)
		}
	}
	config, err := api.SetupTLSConfig(&settings)
	if err != nil || t.CertFile == "" {
		return config, err
	}
	// Each handshake reads the files, so a renewed certificate needs no restart.
	config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
		pair, err := tls.LoadX509KeyPair(t.CertFile, t.KeyFile)
		if err != nil {
			return nil, fmt.Errorf("client certificate %s: %w", t.CertFile, err)
		}
		return &pair, nil
	}
	return config, nil
}

// concatFiles joins the files of a folder. The result is never empty, which would mean the system's CAs.
func concatFiles(dir string) ([]byte, error) {
	entries, err := os.ReadDir(dir)
	all := []byte("\n")
	for _, entry := range entries {
		if !entry.IsDir() && err == nil {
			var content []byte
			content, err = os.ReadFile(filepath.Join(dir, entry.Name()))
			all = fmt.Appendf(all, "%s\n", content)
		}
	}
	return all, err
}
