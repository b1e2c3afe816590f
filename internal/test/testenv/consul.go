package testenv

import (
	"context"
	"errors"
	"fmt"
	"testing"

	"github.com/google/uuid"
	"github.com/hashicorp/consul/api"

	"github.com/troupe/troupe/internal/agent/devconsul"
)

// ConsulOptions choose what kind of Consul a test gets.
type ConsulOptions struct {
	// ACL turns ACLs on, with everything denied by default.
	ACL bool
	// TLS serves HTTP and gRPC over TLS alone.
	TLS bool
	// VerifyClients, with TLS, demands a client certificate for HTTP.
	VerifyClients bool
	// KeepData makes it a server whose data outlives Stop.
	KeepData bool
	// HCL is further agent configuration.
	HCL string
}

// Consul is a real agent in development mode, with Connect and gRPC on and the
// default connection limits. Its datacenter is dc1.
type Consul struct {
	// Addr and GRPCAddr are host:port. URL is Addr with its scheme.
	Addr, GRPCAddr, URL string
	// Token is the management token, or empty without ACLs.
	Token string
	// Certs is empty without TLS.
	Certs
	// Binary is the path of the consul program.
	Binary string
	// Client uses Token and Certs.
	Client *api.Client

	t       testing.TB
	options devconsul.Options
	agent   *devconsul.Agent
}

// StartConsul runs a Consul agent on free loopback ports.
func StartConsul(t testing.TB, opts ConsulOptions) *Consul {
	t.Helper()
	c := &Consul{t: t, Binary: Binary(t, "consul")}
	ports := devconsul.Ports{HTTP: FreePort(t), GRPC: FreePort(t), Server: FreePort(t), SerfLAN: FreePort(t)}
	c.Addr, c.GRPCAddr = loopback(ports.HTTP), loopback(ports.GRPC)
	c.URL = "http://" + c.Addr

	var hcl []string
	if opts.ACL {
		c.Token = uuid.NewString()
		hcl = append(hcl, fmt.Sprintf(`
			primary_datacenter = "dc1"
			acl {
				enabled = true
				default_policy = "deny"
				tokens { master = %[1]q, agent = %[1]q }
			}`, c.Token))
	}
	if opts.TLS {
		c.Certs, c.URL = NewCerts(t), "https://"+c.Addr
		hcl = append(hcl, fmt.Sprintf(`
			ports { http = -1, https = %d }
			ca_file = %q
			cert_file = %q
			key_file = %q
			verify_incoming_https = %t`, ports.HTTP, c.CAFile, c.CertFile, c.KeyFile, opts.VerifyClients))
	}
	if opts.HCL != "" {
		hcl = append(hcl, opts.HCL)
	}
	c.options = devconsul.Options{Binary: c.Binary, Ports: ports, HCL: hcl, Ready: c.ready}
	if opts.KeepData {
		c.options.DataDir = t.TempDir()
	}

	config := &api.Config{
		Address:   c.URL,
		Token:     c.Token,
		TLSConfig: api.TLSConfig{CAFile: c.CAFile, CertFile: c.CertFile, KeyFile: c.KeyFile},
	}
	var err error
	c.Client, err = api.NewClient(config)
	Check(t, err)
	t.Cleanup(config.Transport.CloseIdleConnections)
	c.Start()
	t.Cleanup(c.Stop)
	return c
}

// Stop ends the agent abruptly. Its ports stay reserved for Start.
func (c *Consul) Stop() { c.agent.Kill() }

// Start runs a stopped agent again, with the same ports and Token. It is empty without KeepData.
func (c *Consul) Start() {
	c.t.Helper()
	if c.agent != nil && c.agent.Running() {
		c.t.Fatal("Consul is already running: call Stop first")
	}
	agent, err := devconsul.Start(context.Background(), c.options)
	Check(c.t, err)
	c.agent = agent
}

// PID returns the process id of the running agent.
func (c *Consul) PID() int { return c.agent.PID() }

// ready waits for everything that Consul does after electing itself, so that none of
// it happens during a test.
func (c *Consul) ready(ctx context.Context) error {
	query := new(api.QueryOptions).WithContext(ctx)
	roots, _, err := c.Client.Connect().CARoots(query)
	if err != nil {
		return err
	}
	self, _, err := c.Client.Catalog().Service("consul", "", query)
	if err != nil {
		return err
	}
	if len(roots.Roots) == 0 || len(self) == 0 {
		return errors.New("it has no Connect CA or catalog entry yet")
	}
	if c.Token != "" {
		_, _, err = c.Client.ACL().TokenReadSelf(query)
	}
	return err
}
