package agent

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"path/filepath"
	"testing"
	"time"

	"github.com/troupe/troupe/internal/agent/access"
	"github.com/troupe/troupe/internal/agent/config"
	"github.com/troupe/troupe/internal/test/testenv"
)

func TestClientsWithoutTheTokenCannotFillTheListener(t *testing.T) {
	tokens, err := access.OpenTokens(filepath.Join(t.TempDir(), TokensName), "token")
	testenv.Check(t, err)
	a := &Agent{tokens: tokens}
	a.requests, a.endRequests = context.WithCancel(t.Context())
	defer a.serving.Wait()
	defer a.endRequests()
	listener, _, err := listenTCP(config.Config{HTTP: config.HTTP{Address: "127.0.0.1:0"}})
	testenv.Check(t, err)
	limited := listener.(*limitListener)
	limited.max, limited.maxStrangers = 6, 4
	a.serveTCP(listener, http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))

	dial := func(from string) net.Conn {
		conn, err := (&net.Dialer{LocalAddr: &net.TCPAddr{IP: net.ParseIP(from)}}).Dial("tcp", listener.Addr().String())
		testenv.Check(t, err)
		t.Cleanup(func() { conn.Close() })
		testenv.Check(t, conn.SetDeadline(time.Now().Add(5*time.Second))) // before the server's own time-out
		return conn
	}
	served := func(conn net.Conn) bool {
		fmt.Fprint(conn, "GET /v1/jobs HTTP/1.1\r\nHost: x\r\nX-Nomad-Token: token\r\n\r\n")
		answer, err := http.ReadResponse(bufio.NewReader(conn), nil)
		return err == nil && answer.Body.Close() == nil && answer.StatusCode == http.StatusOK
	}
	early, slow := dial("127.0.0.1"), dial("127.0.0.2")
	if !served(early) {
		t.Fatal("no answer")
	}
	var silent []net.Conn
	for range 20 {
		silent = append(silent, dial("127.0.0.1"))
	}
	for i, conn := range silent[:17] {
		if _, err := conn.Read(make([]byte, 1)); !errors.Is(err, io.EOF) {
			t.Fatalf("silent connection %d was not closed: %v", i, err)
		}
	}
	for name, conn := range map[string]net.Conn{"an earlier client": early, "a slow one from elsewhere": slow, "a new one": dial("127.0.0.1")} {
		if !served(conn) {
			t.Errorf("%s got no answer", name)
		}
	}

	for range 3 {
		if !served(dial("127.0.0.1")) {
			t.Error("a client with the token did not take a silent one's place")
		}
	}
	if served(dial("127.0.0.1")) {
		t.Error("a seventh connection was served")
	}
	early.Close()
	testenv.Eventually(t, "room for another", func() bool { return served(dial("127.0.0.1")) })
}

func TestALesserTokenCannotFillTheListener(t *testing.T) {
	tokens, err := access.OpenTokens(filepath.Join(t.TempDir(), TokensName), "token")
	testenv.Check(t, err)
	_, secret, err := tokens.Create(t.Context(), access.Caller{Name: "scraper", Role: access.RoleMetrics}, 0)
	testenv.Check(t, err)
	a := &Agent{tokens: tokens}
	a.requests, a.endRequests = context.WithCancel(t.Context())
	t.Cleanup(a.serving.Wait)
	listener, _, err := listenTCP(config.Config{HTTP: config.HTTP{Address: "127.0.0.1:0"}})
	testenv.Check(t, err)
	listener.(*limitListener).max = 2 * tokenShare
	a.serveTCP(listener, says("api"))

	use := func(conn net.Conn, token string) net.Conn {
		if _, body := ask(t, conn, "GET /metrics", "localhost", "\r\nX-Nomad-Token: "+token); body != "api" {
			t.Fatalf("the answer is %q", body)
		}
		return conn
	}
	first := use(connect(t, listener.Addr().String()), secret)
	for range 4 * tokenShare {
		use(connect(t, listener.Addr().String()), secret)
	}
	use(connect(t, listener.Addr().String()), "token")
	use(first, secret) // It is within the token's share.
}
