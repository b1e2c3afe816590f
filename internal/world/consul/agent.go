package consul

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"strconv"
	"strings"

	"github.com/troupe/troupe/messages/effect"
)

// agentReport is the part of /v1/agent/self that matters here.
type agentReport struct {
	Config      struct{ Version string }
	DebugConfig struct {
		ACLsEnabled, ServerMode bool
		HTTPSPort, GRPCPort     int
		GRPCAddrs, GRPCTLSAddrs []string
		TLS                     struct{ GRPC *grpcTLS } // from Consul 1.12
	}
	XDS struct {
		SupportedProxies struct{ Envoy []string }
		Port             int
		Ports            *struct{ Plaintext, TLS int } // from Consul 1.14
	}
}

// grpcTLS is how the agent has set up TLS for gRPC.
type grpcTLS struct {
	CertFile                    string
	UseAutoCert, VerifyIncoming bool
}

// readAgent does not use Agent.Self, which takes no context and returns untyped maps.
func (c *Client) readAgent(ctx context.Context) (agentReport, effect.Fault) {
	var report agentReport
	_, err := c.api.Raw().Query("/v1/agent/self", &report, queryOptions(ctx))
	return report, c.Classify(err)
}

func (c *Client) readFacts(ctx context.Context) effect.Facts {
	report, fault := c.readAgent(ctx)
	return effect.Facts{
		Fault: fault, Version: report.Config.Version,
		Envoy: report.XDS.SupportedProxies.Envoy, ACLs: report.DebugConfig.ACLsEnabled,
	}
}

// Version asks the agent for its version.
func (c *Client) Version(ctx context.Context) (string, error) {
	report, fault := c.readAgent(ctx)
	if !fault.OK() {
		return "", errors.New(fault.Text)
	}
	return report.Config.Version, nil
}

// tlsObstacle says why Envoy cannot use the agent's gRPC over TLS, and what to do. It is empty if Envoy can.
func (r agentReport) tlsObstacle(settings TLS) string {
	switch grpc, separate := r.DebugConfig.TLS.GRPC, r.XDS.Ports != nil; {
	case grpc != nil && grpc.VerifyIncoming:
		return "it demands a client certificate, which Envoy does not have; set tls.grpc.verify_incoming = false in Consul's configuration"
	case grpc != nil && separate && r.DebugConfig.ServerMode && grpc.CertFile == "" && !grpc.UseAutoCert:
		// A server opens the port by default, for its peers.
		return "it has no certificate; set ports.grpc, or tls.grpc.cert_file, in Consul's configuration"
	case separate && settings.GRPCCAFile+settings.CAFile+settings.CAPath == "":
		return "Envoy needs its CA; set consul.grpc_ca_file or consul.ca_file in the node's config, or ports.grpc in Consul's"
	}
	return ""
}

// grpcPort returns the agent's gRPC port, which is not positive if that is off. Where there are two, it
// picks the one at the wanted port, else the one with TLS if the HTTP API has that too and Envoy can use it.
func (r agentReport) grpcPort(wanted int, settings TLS) (port int, scheme string, listeners []string) {
	debug, ports := r.DebugConfig, r.XDS.Ports
	preferTLS := settings.Enabled && r.tlsObstacle(settings) == ""
	switch {
	case ports == nil && debug.HTTPSPort > 0: // before 1.14, the one port follows HTTPS
		return max(r.XDS.Port, debug.GRPCPort), "https", debug.GRPCAddrs
	case ports == nil:
		return max(r.XDS.Port, debug.GRPCPort), "http", debug.GRPCAddrs
	case ports.TLS > 0 && (wanted == ports.TLS || ports.Plaintext <= 0 || preferTLS && wanted != ports.Plaintext):
		return ports.TLS, "https", debug.GRPCTLSAddrs
	default:
		return ports.Plaintext, "http", debug.GRPCAddrs
	}
}

// grpcAddress finds where Consul serves xDS, and whether with TLS. The obstacle is why a new Envoy could not use that.
func (c *Client) grpcAddress(ctx context.Context) (found address, obstacle string, fault effect.Fault) {
	if found = c.grpc; found.scheme == "http" {
		return found, "", fault
	}
	report, fault := c.readAgent(ctx)
	_, digits, _ := net.SplitHostPort(c.grpc.target)
	wanted, _ := strconv.Atoi(digits)
	port, scheme, listeners := report.grpcPort(wanted, c.settings.TLS)

	switch configured := found.network != ""; {
	case found.scheme != "" && port != wanted: // the agent did not answer, or something stands in front of it
		return found, "", effect.Fault{}
	case found.scheme != "":
	case configured && fault.Kind == effect.Denied:
		found.scheme = c.address.scheme
	case fault.Kind == effect.Denied:
		return found, "", c.fault(effect.Denied, "Consul's gRPC address is not known: set it, or give the token agent:read (%s)", fault.Text)
	case !fault.OK():
		return found, "", fault
	case configured:
		found.scheme = scheme
	case port <= 0:
		return found, "", c.fault(effect.Fatal, "Consul at %s has no gRPC port, which Connect proxies need: "+
			"set ports.grpc in its configuration, or tell this node the gRPC address", c.address)
	default:
		found = chooseListener(c.address, port, listeners)
		found.scheme = scheme
		c.foundGRPC.Store(new(found))
	}
	if found.scheme == "https" {
		obstacle = report.tlsObstacle(c.settings.TLS)
	}
	return found, obstacle, effect.Fault{}
}

// chooseListener chooses among the agent's gRPC listeners, given where its HTTP API answers.
func chooseListener(api address, port int, listeners []string) address {
	host := api.host()
	if api.network == "unix" {
		host = "127.0.0.1"
	}
	ip, _ := netip.ParseAddr(host)
	local := ip.IsLoopback() || host == "localhost"
	sameHost := address{network: "tcp", target: net.JoinHostPort(host, strconv.Itoa(port))}

	best := sameHost
	for _, listener := range listeners {
		a, err := parseAddress(strings.TrimPrefix(listener, "tcp://"))
		if err != nil {
			continue
		}
		bound, _ := netip.ParseAddr(a.host())
		if bound.IsUnspecified() || a == sameHost {
			return sameHost
		}
		if best == sameHost && (local || a.network == "tcp" && !bound.IsLoopback()) {
			best = a
		}
	}
	return best
}

// Dialer returns how a socket proxy reaches Consul. The connections are raw, so
// TLS passes through untouched, and they are not part of the Client's pool. The
// fault is Fatal if Consul has no such address. An agent that is down is not a
// fault: its address is then looked up when a connection needs it.
func (c *Client) Dialer(ctx context.Context, kind effect.SocketKind) (func(context.Context) (net.Conn, error), effect.Fault) {
	switch {
	case kind == effect.HTTPSocket:
		return c.address.dial, effect.Fault{}
	case c.grpc.network != "":
		return c.grpc.dial, effect.Fault{}
	case c.foundGRPC.Load() == nil:
		if _, _, fault := c.grpcAddress(ctx); !fault.OK() && !fault.Temporary() {
			return nil, fault
		}
	}
	return c.dialGRPC, effect.Fault{}
}

func (c *Client) dialGRPC(ctx context.Context) (net.Conn, error) {
	if known := c.foundGRPC.Load(); known != nil {
		if conn, err := known.dial(ctx); err == nil {
			return conn, nil
		}
	}
	// The agent may have come back with another port.
	current, _, fault := c.grpcAddress(ctx)
	if !fault.OK() {
		return nil, errors.New(fault.Text)
	}
	return current.dial(ctx)
}
