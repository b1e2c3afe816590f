package client

import (
	"errors"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/troupe/troupe"
	"github.com/troupe/troupe/internal/agent/api"
)

func remote(t *testing.T, address string, limit time.Duration) *Client {
	t.Helper()
	c, err := Remote(address, "", "")
	if err != nil {
		t.Fatal(err)
	}
	c.probeTimeout = limit
	return c
}

func TestAnAgentThatAcceptsNothingIsNoAgent(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	defer time.AfterFunc(10*time.Second, func() { listener.Close() }).Stop() // so that a hang fails
	c := remote(t, listener.Addr().String(), 20*time.Millisecond)
	_, first := c.Jobs(t.Context(), AllNamespaces)
	c.probeTimeout = time.Hour // the next request does not wait again
	_, second := c.Health(t.Context())
	for _, err := range []error{first, second} {
		if !errors.Is(err, ErrNoAgent) || !strings.Contains(err.Error(), "has not answered") {
			t.Errorf("got %v", err)
		}
	}
}

func TestASlowAnswerIsAwaited(t *testing.T) {
	probed := make(chan struct{})
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == api.PathHealth {
			w.WriteHeader(http.StatusServiceUnavailable) // any answer will do
			close(probed)
			return
		}
		<-probed
		for _, part := range []string{"{", "}"} {
			time.Sleep(20 * time.Millisecond)
			_, _ = io.WriteString(w, part)
			_ = http.NewResponseController(w).Flush()
		}
	}))
	defer server.Close()
	events := 0
	err := remote(t, server.URL, time.Minute).Events(t.Context(), troupe.EventFilter{}, false, func(troupe.Event) { events++ })
	if err != nil || events != 1 {
		t.Errorf("got %d events and %v", events, err)
	}
}
