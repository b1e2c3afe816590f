package host

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"strings"
	"testing"

	"github.com/troupe/troupe/internal/sys/linklocal"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/effect"
)

// The fake resolver calls localhost link-local, so even a check that ignored the guard would stay on loopback.
func TestACheckDialsNoLinkLocalAddress(t *testing.T) {
	r := newRig(t)
	r.config.LinkLocal = linklocal.Guard{
		Lookup: func(context.Context, string, string) ([]netip.Addr, error) {
			return []netip.Addr{netip.MustParseAddr("169.254.0.1")}, nil
		},
		Dial: func(context.Context, string, string) (net.Conn, error) {
			return nil, errors.New("the fake was dialled")
		},
	}
	for allow, want := range map[bool]string{false: linklocal.Consent, true: "the fake was dialled"} {
		r.config.LinkLocal.Allow = allow
		for _, kind := range []messages.CheckType{messages.TCPCheck, messages.HTTPCheck} {
			probe := messages.Probe{ID: "c", Alloc: "a1", Check: messages.Check{Type: kind}, Address: "localhost", Port: 1}
			if status := r.ok(effect.RunCheck{Probe: probe}).(effect.Checked).Status; status != messages.Critical || !strings.Contains(r.CheckOutput("c"), want) {
				t.Errorf("%s is %s with %q, want %q", kind, status, r.CheckOutput("c"), want)
			}
		}
	}
}
