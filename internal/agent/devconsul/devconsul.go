// Package devconsul runs a real, throw-away Consul agent on loopback.
package devconsul

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os/exec"
	"strconv"
	"strings"
	"time"

	"github.com/troupe/troupe/internal/sys/subprocess"
)

const (
	host      = "127.0.0.1"
	usualHTTP = 8500
	usualGRPC = 8502
	stopGrace = 5 * time.Second
)

// Ports are the ports that an agent listens on.
type Ports struct {
	HTTP, GRPC, Server, SerfLAN int
}

// Options configure an agent. The zero value is ready to use.
type Options struct {
	// Binary is the program to run. The default is consul, found on PATH.
	Binary string
	// Ports defaults to 8500 for HTTP and 8502 for gRPC where those are
	// free, and to any free port otherwise.
	Ports Ports
	// DataDir, if set, makes it a lone server that keeps its data there.
	DataDir string
	// HCL holds fragments of agent configuration. Later ones win.
	HCL []string
	// Ready replaces the test for readiness, for a configuration in which
	// the agent does not answer anonymous plain HTTP.
	Ready func(context.Context) error
}

// Agent is a running `consul agent -dev`. Without a DataDir it keeps its data in
// memory. Ctrl-C does not reach it, so jobs can still deregister while they stop.
type Agent struct {
	*subprocess.Process
	// Addr and GRPCAddr are the host:port of the HTTP API and of gRPC.
	Addr, GRPCAddr string
}

// Start runs an agent and waits until it can serve Connect. Ending ctx
// abandons the wait; it does not stop an agent that has been returned.
func Start(ctx context.Context, opts Options) (*Agent, error) {
	if opts.Binary == "" {
		path, err := exec.LookPath("consul")
		if err != nil {
			return nil, fmt.Errorf("a development Consul needs the consul program: %w; install it from https://developer.hashicorp.com/consul/install, or use a Consul that already runs", err)
		}
		opts.Binary = path
	}
	if opts.Ports == (Ports{}) {
		ports, err := choosePorts()
		if err != nil {
			return nil, fmt.Errorf("find ports for a development Consul: %w", err)
		}
		opts.Ports = ports
	}
	agent := &Agent{Addr: address(opts.Ports.HTTP), GRPCAddr: address(opts.Ports.GRPC)}
	if opts.Ready == nil {
		opts.Ready = agent.ready
	}

	if hasGRPCTLSPort(ctx, opts.Binary) {
		opts.HCL = append([]string{"ports { grpc_tls = -1 }"}, opts.HCL...)
	}

	var err error
	if agent.Process, err = subprocess.Start(exec.Command(opts.Binary, arguments(opts)...)); err == nil {
		err = agent.Await(ctx, opts.Ready)
	}
	if err != nil {
		return nil, fmt.Errorf("start a development Consul: %w", err)
	}
	return agent, nil
}

// Stop ends the agent and waits for it. It may be called more than once.
func (a *Agent) Stop() { a.Process.Stop(stopGrace) }

// hasGRPCTLSPort reports whether a consul program is 1.14 or later. Such a server opens port 8503
// unless told not to, so a second could not start. An older one refuses the setting.
func hasGRPCTLSPort(ctx context.Context, binary string) bool {
	out, _ := exec.CommandContext(ctx, binary, "version").Output() // a broken program fails again as an agent, and says why
	var major, minor int
	_, _ = fmt.Sscanf(string(out), "Consul v%d.%d", &major, &minor)
	return major > 1 || minor >= 14
}

func arguments(opts Options) []string {
	p := opts.Ports
	base := fmt.Sprintf(`
		disable_update_check = true
		log_level = "warn"
		connect { enabled = true }
		ports {
			http = %d
			grpc = %d
			server = %d
			serf_lan = %d
			serf_wan = -1
			dns = -1
		}`, p.HTTP, p.GRPC, p.Server, p.SerfLAN)
	args := []string{"agent", "-bind", host, "-client", host, "-hcl", base}
	if opts.DataDir == "" {
		args = append(args, "-dev")
	} else {
		args = append(args, "-server", "-bootstrap", "-data-dir", opts.DataDir, "-hcl", "performance { raft_multiplier = 1 }")
	}
	for _, fragment := range opts.HCL {
		args = append(args, "-hcl", fragment)
	}
	return args
}

// ready succeeds once there is a leader and it has made the Connect CA.
func (a *Agent) ready(ctx context.Context) error {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+a.Addr+"/v1/connect/ca/roots", nil)
	if err != nil {
		return err
	}
	req.Close = true
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	if err != nil {
		return err
	}
	if !strings.Contains(string(body), "BEGIN CERTIFICATE") {
		return errors.New("it has no Connect CA yet")
	}
	return nil
}

// choosePorts holds each port until all are chosen, so that they differ.
func choosePorts() (Ports, error) {
	ports := Ports{HTTP: usualHTTP, GRPC: usualGRPC}
	for _, port := range []*int{&ports.HTTP, &ports.GRPC, &ports.Server, &ports.SerfLAN} {
		l, err := net.Listen("tcp", address(*port))
		if err != nil {
			l, err = net.Listen("tcp", address(0))
		}
		if err != nil {
			return Ports{}, err
		}
		defer l.Close()
		*port = l.Addr().(*net.TCPAddr).Port
	}
	return ports, nil
}

func address(port int) string { return net.JoinHostPort(host, strconv.Itoa(port)) }
