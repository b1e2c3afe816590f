package consul

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/hashicorp/consul/api"

	"github.com/troupe/troupe/internal/state/secret"
	"github.com/troupe/troupe/internal/sys/sock"
)

const (
	tokenHeader    = "X-Consul-Token"
	connectTimeout = 5 * time.Second
	// Consul counts idle connections against a client's limit too.
	idleConnections = 8
	idleTimeout     = 15 * time.Second
)

// Client is a node's one pool of connections to Consul. It is safe for concurrent use.
type Client struct {
	settings  Settings
	address   address
	grpc      address // as configured; zero if the agent must be asked
	secrets   *secret.Store
	transport *http.Transport
	http      *http.Client
	api       *api.Client
	foundGRPC atomic.Pointer[address] // the last address that the Consul agent reported

	connections connections
	rights      rights
}

// NewClient checks the settings and seals their credentials. It dials nothing.
func NewClient(s Settings, secrets *secret.Store) (*Client, error) {
	c := &Client{secrets: secrets}
	var err error
	if c.address, err = parseAddress(cmp.Or(s.Address, defaultAddress)); err != nil {
		return nil, fmt.Errorf("bad Consul address: %w", err)
	}
	if s.GRPCAddress != "" {
		if c.grpc, err = parseAddress(s.GRPCAddress); err != nil {
			return nil, fmt.Errorf("bad Consul gRPC address: %w", err)
		}
	}
	if s.MaxConnections < 0 {
		return nil, fmt.Errorf("the limit on connections to Consul must be positive, not %d", s.MaxConnections)
	}
	if s.Token = strings.TrimSpace(s.Token); strings.ContainsFunc(s.Token, func(r rune) bool { return r < ' ' }) {
		return nil, errors.New("the Consul token holds a line break or another control character")
	}
	if s.Namespace == "default" {
		s.Namespace = "" // Consul's community edition refuses even this name
	}
	s.MaxConnections = cmp.Or(s.MaxConnections, defaultMaxConnections)
	s.Timeout = cmp.Or(s.Timeout, 10*time.Second)
	s.TLS.Enabled = s.TLS.Enabled || c.address.scheme == "https"
	if err := s.TLS.absolute(); err != nil {
		return nil, err
	}
	c.settings = s

	// With a dialer of its own and no ForceAttemptHTTP2, a transport speaks HTTP/1.1.
	c.transport = &http.Transport{
		DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
			return c.connections.track(c.address.dial(ctx))
		},
		TLSHandshakeTimeout: connectTimeout,
		MaxConnsPerHost:     s.MaxConnections,
		MaxIdleConnsPerHost: idleConnections,
		IdleConnTimeout:     idleTimeout,
		DisableCompression:  true,
	}
	c.address.scheme = "http"
	if s.TLS.Enabled {
		c.address.scheme = "https"
		if c.transport.TLSClientConfig, err = s.TLS.config(); err != nil {
			return nil, fmt.Errorf("bad TLS settings for Consul: %w", err)
		}
	}
	c.http = &http.Client{Transport: authorizer{c}, CheckRedirect: followWithinAgent}
	for _, credential := range []string{s.Token, s.Password} {
		if credential != "" {
			secrets.Seal(credential)
		}
	}
	c.api, err = newAPI(c, s.Timeout)
	return c, err
}

// HTTP returns the client for URLs below BaseURL. It adds the node's token,
// basic auth and namespace to a request that has none of its own. It sets no
// deadline, because a blocking query has its own: give every request a context with one.
func (c *Client) HTTP() *http.Client { return c.http }

// BaseURL is the agent's scheme and host, with no trailing slash.
func (c *Client) BaseURL() string {
	if c.address.network == "unix" {
		return c.address.scheme + "://localhost"
	}
	return c.address.scheme + "://" + c.address.target
}

// MaxConnections is the size of the pool. Further requests wait for a connection.
func (c *Client) MaxConnections() int { return c.settings.MaxConnections }

// Close closes the idle connections.
func (c *Client) Close() { c.transport.CloseIdleConnections() }

// Env returns the variables with which a task on the host's network reaches the agent.
// None is a credential. The server name keeps TLS working where a task reaches
// the agent through its allocation's socket.
func (c *Client) Env() map[string]string {
	s := c.settings
	env := map[string]string{
		"CONSUL_HTTP_ADDR":       c.address.String(),
		"CONSUL_HTTP_SSL":        strconv.FormatBool(s.TLS.Enabled),
		"CONSUL_HTTP_SSL_VERIFY": strconv.FormatBool(!s.TLS.SkipVerify),
	}
	optional := map[string]string{"CONSUL_NAMESPACE": s.Namespace, "CONSUL_GRPC_ADDR": c.grpc.String()}
	if s.TLS.Enabled {
		optional["CONSUL_TLS_SERVER_NAME"] = cmp.Or(s.TLS.ServerName, c.address.host())
		optional["CONSUL_CACERT"], optional["CONSUL_CAPATH"] = s.TLS.CAFile, s.TLS.CAPath
	}
	for name, value := range optional {
		if value != "" {
			env[name] = value
		}
	}
	return env
}

func (a address) dial(ctx context.Context) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	if a.network == "unix" {
		return sock.Dial(ctx, a.target)
	}
	return new(net.Dialer).DialContext(ctx, a.network, a.target)
}

// authorizer adds the node's credentials to requests.
type authorizer struct{ *Client }

func (a authorizer) RoundTrip(r *http.Request) (*http.Response, error) {
	s := a.settings
	r = r.Clone(r.Context())
	if s.Token != "" && r.Header.Get(tokenHeader) == "" {
		r.Header.Set(tokenHeader, s.Token)
	}
	if s.Username != "" && r.Header.Get("Authorization") == "" {
		r.SetBasicAuth(s.Username, s.Password)
	}
	if s.Namespace != "" && !r.URL.Query().Has("ns") {
		r.Header.Set("X-Consul-Namespace", s.Namespace)
	}
	return a.transport.RoundTrip(r)
}

// followWithinAgent follows the redirect with which Consul cleans the path of a
// read. A write would turn into a read, and another host is not the agent.
func followWithinAgent(next *http.Request, via []*http.Request) error {
	first := via[0]
	if len(via) > 1 || first.Method != http.MethodGet || next.URL.Scheme != first.URL.Scheme || next.URL.Host != first.URL.Host {
		return http.ErrUseLastResponse
	}
	return nil
}
