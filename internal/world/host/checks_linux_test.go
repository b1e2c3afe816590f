package host

import (
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/troupe/troupe/messages/effect"
)

func TestTheProxyProbeQuotesNoAnswer(t *testing.T) {
	r := newRig(t)
	for _, answer := range []string{"HTTP/1.1 503 hunter22\r\n\r\nhunter22", "hunter22\r\n\r\n", "HTTP/1.1 200 OK\r\nhunter22\r\n\r\n"} {
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			if conn, _, err := http.NewResponseController(w).Hijack(); err == nil {
				_, _ = io.WriteString(conn, answer)
				conn.Close()
			}
		}))
		if fault := r.do(effect.ProbeEnvoy{Alloc: "a1", Admin: server.Listener.Addr().String()}).Failure(); fault.OK() || strings.Contains(fault.Text, "hunter") {
			t.Errorf("%q gave %+v", answer, fault)
		}
		server.Close()
	}
}
