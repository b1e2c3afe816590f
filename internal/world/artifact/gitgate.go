package artifact

import (
	"bufio"
	"cmp"
	"context"
	"crypto/rand"
	"crypto/subtle"
	"crypto/tls"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/net/proxy"

	"github.com/troupe/troupe/internal/sys/linklocal"
)

// gate is the HTTP proxy of one clone. git follows redirects and resolves names by
// itself, so only a proxy sees where its requests really go.
type gate struct {
	guard linklocal.Guard
	// next returns the operator's proxy for a URL, or nil.
	next    func(context.Context, *url.URL) (*url.URL, error)
	address url.URL               // with a password, as every user of the machine can connect
	failure atomic.Pointer[error] // git would report only a status
}

var silent = log.New(io.Discard, "", 0)

// open serves until ctx ends.
func (g *gate) open(ctx context.Context) error {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", "127.0.0.1:0")
	if err != nil {
		return err
	}
	g.address = url.URL{Scheme: "http", User: url.UserPassword("git", rand.Text()), Host: listener.Addr().String()}
	server := &http.Server{Handler: g, ReadHeaderTimeout: 10 * time.Second, ErrorLog: silent, BaseContext: func(net.Listener) context.Context { return ctx }}
	go server.Serve(listener) //nolint:errcheck // git reports a proxy that has gone.
	context.AfterFunc(ctx, func() { server.Close() })
	return nil
}

func basicAuth(login *url.Userinfo) string {
	password, _ := login.Password()
	return "Basic " + base64.StdEncoding.EncodeToString([]byte(login.Username()+":"+password))
}

func (g *gate) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if subtle.ConstantTimeCompare([]byte(r.Header.Get("Proxy-Authorization")), []byte(basicAuth(g.address.User))) != 1 {
		w.Header().Set("Proxy-Authenticate", `Basic realm="git"`)
		w.Header().Set("Connection", "close")
		w.WriteHeader(http.StatusProxyAuthRequired)
		return
	}
	fail := func(w http.ResponseWriter, _ *http.Request, err error) {
		g.failure.Store(&err)
		w.WriteHeader(http.StatusBadGateway)
	}
	target := *r.URL
	target.Scheme = cmp.Or(target.Scheme, "https") // A CONNECT has none.
	next, err := g.next(r.Context(), &target)
	transport := &http.Transport{DisableKeepAlives: true, DisableCompression: true}
	if err == nil {
		err = route(r.Context(), transport, g.guard, next, &target)
	}
	if err != nil {
		fail(w, r, err)
	} else if r.Method != http.MethodConnect {
		(&httputil.ReverseProxy{Rewrite: func(*httputil.ProxyRequest) {}, Transport: transport, ErrorHandler: fail, ErrorLog: silent}).ServeHTTP(w, r)
	} else if server, err := g.connect(r.Context(), next, target.Host); err != nil {
		fail(w, r, err)
	} else {
		tunnel(w, server)
	}
}

// connect opens a connection to address, through the proxy next unless that is nil.
func (g *gate) connect(ctx context.Context, next *url.URL, address string) (conn net.Conn, err error) {
	switch {
	case next == nil:
		return g.guard.DialContext(ctx, "tcp", address)
	case next.Scheme == "http":
		conn, err = new(net.Dialer).DialContext(ctx, "tcp", next.Host)
	case next.Scheme == "https":
		conn, err = new(tls.Dialer).DialContext(ctx, "tcp", next.Host)
	default:
		socks, err := proxy.FromURL(next, proxy.Direct)
		if err != nil {
			return nil, err
		}
		return socks.(proxy.ContextDialer).DialContext(ctx, "tcp", address)
	}
	if err != nil {
		return nil, err
	}
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	request := &http.Request{Method: http.MethodConnect, URL: &url.URL{Opaque: address}, Host: address, Header: http.Header{}}
	if next.User != nil {
		request.Header.Set("Proxy-Authorization", basicAuth(next.User))
	}
	sendErr := request.Write(conn)
	// In TLS the client speaks first, so the reader takes nothing beyond the answer.
	answer, err := http.ReadResponse(bufio.NewReader(conn), request) //nolint:bodyclose // Its body is the tunnel.
	if err = cmp.Or(sendErr, err); err == nil && answer.StatusCode != http.StatusOK {
		err = errors.New(strings.TrimSpace(answer.Status))
	}
	if err != nil {
		conn.Close()
		return nil, fmt.Errorf("the proxy %s: %w", next.Host, err)
	}
	return conn, nil
}

// tunnel joins the client of a CONNECT to a server, until either has had enough.
func tunnel(w http.ResponseWriter, server net.Conn) {
	defer server.Close()
	client, buffered, err := http.NewResponseController(w).Hijack()
	if err != nil {
		return
	}
	defer client.Close()
	go func() {
		_, _ = io.Copy(server, buffered.Reader)
		server.Close()
	}()
	_, _ = io.Copy(client, io.MultiReader(strings.NewReader("HTTP/1.1 200 OK\r\n\r\n"), server))
}
