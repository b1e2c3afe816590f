package agent

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"path/filepath"
	"testing"
	"time"

	"github.com/troupe/troupe/internal/agent/access"
	"github.com/troupe/troupe/internal/agent/config"
	"github.com/troupe/troupe/internal/agent/ui/login"
	"github.com/troupe/troupe/internal/sys/sock"
	"github.com/troupe/troupe/internal/test/testenv"
)

// says answers with a text. Only "public" does so for a stranger.
func says(text string) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if err := access.From(r.Context()).Check(access.Health); err != nil && text != "public" {
			http.Error(w, err.Error(), http.StatusForbidden)
			return
		}
		_, _ = io.WriteString(w, text)
	})
}

// listeners serves handlers that say their names, on TCP and through a forwarder to the socket.
func listeners(t *testing.T, joined bool) (a *Agent, tcp, forwarder string) {
	dir := t.TempDir()
	tokens, err := access.OpenTokens(filepath.Join(dir, TokensName), "token")
	testenv.Check(t, err)
	a = &Agent{joined: joined, tokens: tokens, gate: login.New(login.Options{
		Tokens: tokens, File: filepath.Join(dir, sessionsName), Private: trusting(says("private")), Public: says("public"),
	})}
	a.requests, a.endRequests = context.WithCancel(t.Context())
	t.Cleanup(a.serving.Wait)
	listener, _, err := listenTCP(config.Config{HTTP: config.HTTP{Address: "127.0.0.1:0"}})
	testenv.Check(t, err)
	a.serveTCP(listener, says("api"))

	socket, err := sock.Listen(filepath.Join(dir, SocketName))
	testenv.Check(t, err)
	a.serve(socket, access.As(access.Owner(), says("api")))
	loopback, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	testenv.Check(t, err)
	transport := &http.Transport{DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
		return sock.Dial(ctx, socket.Addr().String())
	}}
	a.serving.Go(func() {
		if err := Forward(a.requests, loopback, &url.URL{Scheme: "http", Host: "agent"}, transport, "scope"); err != nil {
			t.Error(err)
		}
	})
	return a, listener.Addr().String(), loopback.Addr().String()
}

func connect(t *testing.T, address string) net.Conn {
	t.Helper()
	conn, err := net.Dial("tcp", address)
	testenv.Check(t, err)
	t.Cleanup(func() { conn.Close() })
	testenv.Check(t, conn.SetDeadline(time.Now().Add(testenv.Timeout)))
	return conn
}

// ask sends "METHOD TARGET" as it is, which Go's client would tidy. headers may be empty.
func ask(t *testing.T, conn net.Conn, request, host, headers string) (status int, body string) {
	t.Helper()
	fmt.Fprintf(conn, "%s HTTP/1.1\r\nHost: %s\r\nAccept: */*%s\r\n\r\n", request, host, headers)
	response, err := http.ReadResponse(bufio.NewReader(conn), nil)
	testenv.Check(t, err)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	testenv.Check(t, err)
	return response.StatusCode, string(text)
}

// sessionAt logs in, and returns the header.
func sessionAt(t *testing.T, address string) string {
	t.Helper()
	_, secret := ask(t, connect(t, address), "POST /ui/login", "localhost", "\r\nX-Nomad-Token: token")
	return "\r\nX-Troupe-Session: " + secret
}

func TestASessionOpensOnlyThePage(t *testing.T) {
	for _, joined := range []bool{false, true} {
		_, tcp, forwarder := listeners(t, joined)
		for _, address := range []string{tcp, forwarder} {
			session := sessionAt(t, address)
			if _, body := ask(t, connect(t, address), "GET /ui/", "localhost", session); body != "private" {
				t.Errorf("the page is %q", body)
			}
			for _, target := range []string{
				"/v1/jobs", "/v1/troupe/link", "/metrics", "/ui/../v1/jobs", "/ui/%2e%2e/v1/jobs", "/ui%2f../v1/jobs", "//v1/jobs", "/ui/..;/v1/jobs",
				"/v1/jobs?/ui/", "http://localhost/v1/jobs", "http:/v1/jobs", "http:v1/jobs", "*",
			} {
				for _, headers := range []string{"", session, "\r\nX-Nomad-Token: " + session[len("\r\nX-Troupe-Session: "):]} {
					if _, body := ask(t, connect(t, address), "GET "+target, "localhost", headers); body == "api" || body == "private" && headers != session {
						t.Errorf("%s with %q reached %q", target, headers, body)
					}
				}
			}
		}
	}
}

func TestAForwarderAnswersOnlyAsLoopbackAndKeepsItsSessions(t *testing.T) {
	_, tcp, forwarder := listeners(t, false)
	session := sessionAt(t, forwarder)
	for host, want := range map[string]int{"localhost:9": 200, "127.0.0.1:9": 200, "[::1]:9": 200, "rebound.test:9": 421, "127.0.0.1.test": 421, "localhost.test": 421} {
		if status, _ := ask(t, connect(t, forwarder), "GET /ui/", host, session); status != want {
			t.Errorf("the host %s got status %d", host, status)
		}
	}
	if status, _ := ask(t, connect(t, tcp), "GET /ui/", "localhost", session); status != 401 {
		t.Errorf("its session got status %d elsewhere", status)
	}
	for _, trick := range []string{"\r\nX-Troupe-Scope:", "\r\nConnection: X-Troupe-Scope"} {
		if status, _ := ask(t, connect(t, forwarder), "GET /ui/", "localhost", sessionAt(t, tcp)+trick); status != 401 {
			t.Errorf("with %q, a session from elsewhere got status %d", trick, status)
		}
	}
}

func TestClientsWithoutASessionCannotPushOutAPage(t *testing.T) {
	_, tcp, forwarder := listeners(t, false)
	for _, address := range []string{tcp, forwarder} {
		for _, headers := range []string{"", "\r\nX-Troupe-Session: wrong"} {
			conn := connect(t, address)
			ask(t, conn, "GET /ui/", "localhost", headers)
			if _, err := conn.Read(make([]byte, 1)); !errors.Is(err, io.EOF) {
				t.Fatalf("with %q, the connection was not closed: %v", headers, err)
			}
		}
		session, page := sessionAt(t, address), connect(t, address)
		ask(t, page, "GET /ui/", "localhost", session)
		first := connect(t, address)
		for range maxStrangers {
			connect(t, address)
		}
		if _, err := first.Read(make([]byte, 1)); !errors.Is(err, io.EOF) {
			t.Fatalf("the first silent connection was not closed: %v", err)
		}
		if _, body := ask(t, page, "GET /ui/", "localhost", session); body != "private" {
			t.Errorf("the page got %q", body)
		}
	}
}

func TestALinkLeadsToAHostThatABrowserCanReach(t *testing.T) {
	certs := testenv.NewCerts(t)
	secure := config.HTTP{CertFile: certs.CertFile, KeyFile: certs.KeyFile}
	for _, c := range []struct {
		listener string
		config   config.HTTP
		want     string
	}{
		{"", config.HTTP{}, ""},
		{"http://[::1]:4646", config.HTTP{}, "http://[::1]:4646"},
		{"http://[::]:4646", config.HTTP{}, "http://192.0.2.1:4646"},
		{"https://127.0.0.1:4646", secure, "https://127.0.0.1:4646"},
		{"https://0.0.0.0:4646", secure, "https://localhost:4646"},
	} {
		if got := origin(c.listener, c.config, "192.0.2.1"); got != c.want {
			t.Errorf("%s: got %q, want %q", c.listener, got, c.want)
		}
	}
}
