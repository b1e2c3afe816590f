// Package client calls an agent's API, for the runtime command. Nomad's own
// client does not fit: it reads the process's environment, cannot dial a long
// socket path, and switches to whatever address the node advertises.
package client

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"net/http"
	"net/url"
	"os"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/troupe/troupe"
	"github.com/troupe/troupe/internal/agent/api"
	"github.com/troupe/troupe/internal/engine/backend"
	"github.com/troupe/troupe/internal/sys/sock"
)

// ErrNoAgent says that the agent cannot be reached, or does not let this client in.
// The other kinds of error are [troupe.ErrNotFound] and [troupe.ErrConflict].
var ErrNoAgent = errors.New("no agent")

func errorWithKind(kind error, format string, args ...any) error {
	return backend.WithKind(kind, fmt.Errorf(format, args...))
}

// Client is a client of one agent.
type Client struct {
	where     string // the address, for messages
	base      string
	header    http.Header
	transport *http.Transport

	probeTimeout time.Duration
	probing      sync.Once
	probeErr     error
}

// Local returns a client for the agent on a unix socket.
func Local(socket string) *Client {
	return &Client{where: socket, base: "http://agent", header: http.Header{}, probeTimeout: probeTimeout, transport: &http.Transport{
		DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) { return sock.Dial(ctx, socket) },
	}}
}

// Remote returns a client for HOST:PORT, or for an http or https URL. caFile may be empty.
func Remote(address, token, caFile string) (*Client, error) {
	if !strings.Contains(address, "://") {
		scheme := "http://"
		if caFile != "" {
			scheme = "https://"
		}
		address = scheme + address
	}
	u, err := url.Parse(address)
	if err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Host == "" || u.User != nil || strings.Trim(u.Path, "/") != "" {
		return nil, errors.New("the agent's address must be HOST:PORT, http://HOST:PORT or https://HOST:PORT; for a socket, give --data-dir")
	}
	c := &Client{base: u.Scheme + "://" + u.Host, header: http.Header{"X-Nomad-Token": {token}}, probeTimeout: probeTimeout, transport: &http.Transport{
		DialContext: (&net.Dialer{Timeout: 10 * time.Second}).DialContext, TLSHandshakeTimeout: 10 * time.Second,
	}}
	if c.where = c.base; caFile != "" {
		pem, err := os.ReadFile(caFile)
		if err != nil {
			return nil, err
		}
		c.transport.TLSClientConfig = &tls.Config{RootCAs: x509.NewCertPool()}
		if !c.transport.TLSClientConfig.RootCAs.AppendCertsFromPEM(pem) {
			return nil, fmt.Errorf("%s holds no PEM certificate", caFile)
		}
	}
	return c, nil
}

// Origin returns the URL of an agent that is reached by TCP, and nothing for one on a socket.
func (c *Client) Origin() string {
	if c.where != c.base {
		return ""
	}
	return c.base
}

// WithoutToken returns a way to the agent for the requests of others.
func (c *Client) WithoutToken() (*url.URL, http.RoundTripper) {
	scheme, host, _ := strings.Cut(c.base, "://")
	return &url.URL{Scheme: scheme, Host: host}, c.transport
}

// open makes a request, with a body in JSON unless that is nil. A status other than 2xx is an error.
func (c *Client) open(ctx context.Context, method, path string, query url.Values, body any) (*http.Response, error) {
	var content bytes.Buffer
	if body != nil {
		encoder := json.NewEncoder(&content)
		encoder.SetEscapeHTML(false)
		if err := encoder.Encode(body); err != nil {
			return nil, err
		}
	}
	if err := c.probe(ctx); err != nil {
		return nil, err
	}
	response, err := c.send(ctx, method, path+"?"+query.Encode(), &content)
	if err != nil {
		return nil, err
	}
	// An unhealthy agent sends its Health with status 503.
	isHealth := path == api.PathHealth && response.Header.Get("Content-Type") == "application/json"
	if response.StatusCode/100 != 2 && !isHealth {
		return nil, c.responseError(response)
	}
	return response, nil
}

func (c *Client) send(ctx context.Context, method, target string, body io.Reader) (*http.Response, error) {
	request, err := http.NewRequestWithContext(ctx, method, c.base+target, body)
	if err != nil {
		return nil, err
	}
	request.Header = c.header
	response, err := c.transport.RoundTrip(request)
	if err != nil {
		return nil, c.unreachable(ctx, err)
	}
	return response, nil
}

// Call makes a request, with a body unless that is nil, and returns the response. Both are JSON.
func Call[T any](ctx context.Context, c *Client, method, path string, query url.Values, body any) (value T, err error) {
	response, err := c.open(ctx, method, path, query, body)
	if err != nil {
		return value, err
	}
	return decode[T](ctx, c, response)
}

func decode[T any](ctx context.Context, c *Client, response *http.Response) (value T, err error) {
	defer response.Body.Close()
	content, err := io.ReadAll(response.Body)
	if err != nil {
		return value, c.unreachable(ctx, err)
	}
	if err := json.Unmarshal(content, &value); err != nil && response.StatusCode != http.StatusNoContent {
		return value, fmt.Errorf("%s does not answer as a Troupe agent does: %w", c.where, err)
	}
	return value, nil
}

// Do is [Call] for a response whose body is not needed.
func (c *Client) Do(ctx context.Context, method, path string, query url.Values, body any) error {
	response, err := c.open(ctx, method, path, query, body)
	if err != nil {
		return err
	}
	return response.Body.Close()
}

func (c *Client) unreachable(ctx context.Context, err error) error {
	switch {
	case ctx.Err() != nil:
		return context.Cause(ctx)
	case errors.Is(err, fs.ErrNotExist), errors.Is(err, syscall.ECONNREFUSED):
		return errorWithKind(ErrNoAgent, "no agent answers at %s; start one with `runtime agent`, or name another with --data-dir or --address", c.where)
	case errors.Is(err, fs.ErrPermission):
		return errorWithKind(ErrNoAgent, "only the agent's own user may use %s; run this command as that user, or give --address and a token", c.where)
	default:
		return errorWithKind(ErrNoAgent, "cannot talk to the agent at %s: %v", c.where, err)
	}
}

// cutShort returns why a stream has ended early: the end of its token if that is so, and else otherwise.
func (c *Client) cutShort(ctx context.Context, otherwise error) error {
	if c.Origin() == "" {
		return otherwise
	}
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	response, err := c.send(ctx, http.MethodGet, api.PathHealth, http.NoBody)
	if err != nil {
		return otherwise
	}
	if refusal := c.responseError(response); response.StatusCode == http.StatusForbidden {
		return refusal
	}
	return otherwise
}

func (c *Client) responseError(response *http.Response) error {
	defer response.Body.Close()
	content, _ := io.ReadAll(io.LimitReader(response.Body, 1<<20))
	text := cmp.Or(strings.TrimSpace(string(content)), response.Status)
	switch response.StatusCode {
	case http.StatusNotFound:
		return errorWithKind(troupe.ErrNotFound, "%s", text)
	case http.StatusConflict:
		return errorWithKind(troupe.ErrConflict, "%s", text)
	case http.StatusForbidden:
		switch {
		case response.Header.Get("WWW-Authenticate") == "": // The token is good, but not for this.
			return errors.New(text)
		case c.header.Get("X-Nomad-Token") == "":
			return errorWithKind(ErrNoAgent, `the agent at %s needs a token, from "runtime token create" or the file "token" in its data directory; give it with --token-file or TROUPE_TOKEN`, c.where)
		default:
			return errorWithKind(ErrNoAgent, "the agent at %s refuses the token from --token-file or TROUPE_TOKEN: %s", c.where, strings.TrimPrefix(text, "Permission denied: "))
		}
	case http.StatusServiceUnavailable:
		return errorWithKind(ErrNoAgent, "the agent at %s is stopping: %s", c.where, text)
	default:
		return errors.New(text)
	}
}
