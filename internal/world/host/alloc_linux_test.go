package host

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"strconv"
	"testing"

	"github.com/troupe/troupe/driver"
	"github.com/troupe/troupe/internal/sys/sock"
	"github.com/troupe/troupe/internal/test/testenv"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/effect"
)

func claimOf(alloc messages.AllocID, ports ...int) effect.ClaimPorts {
	e := effect.ClaimPorts{Alloc: alloc}
	for _, port := range ports {
		e.Ports = append(e.Ports, messages.HostPort{IP: "127.0.0.1", Port: port})
	}
	return e
}

// Serial, because a child that another test forks holds a closed socket for a moment.
func TestAClaimHoldsAgainstOthersAndLeavesThePortFree(t *testing.T) {
	r, other := newSerialRig(t), newSerialRig(t)
	a, b, busy := testenv.FreePort(t), testenv.FreePort(t), testenv.FreePort(t)
	program, err := net.ListenPacket("udp", "127.0.0.1:"+strconv.Itoa(busy))
	must(t, err)
	defer program.Close()
	if got := r.do(claimOf("a1", a, busy)).(effect.PortsClaimed); got.Kind != effect.Busy || !slices.Equal(got.Taken, []int{busy}) {
		t.Errorf("%+v", got)
	}
	other.ok(claimOf("o1", a)) // all or none
	other.ok(claimOf("o1", b)) // in place of the last

	r.ok(claimOf("a1", a))
	task, err := net.Listen("tcp", "127.0.0.1:"+strconv.Itoa(a))
	must(t, err)
	r.ok(claimOf("a1", a))
	r.shutDown()
	r.boot()
	adopt := claimOf("a1", a)
	adopt.Adopt = true
	r.ok(adopt)
	task.Close()
	r.fails(claimOf("a2", a), effect.Busy, strconv.Itoa(a))
	other.fails(claimOf("o2", a), effect.Busy, strconv.Itoa(a))
	r.ok(effect.ReleaseAlloc{Alloc: "a1"})
	other.ok(claimOf("o2", a))
}

func TestASocketRelaysUntilItIsClosed(t *testing.T) {
	server := httptest.NewServer(http.NotFoundHandler())
	t.Cleanup(server.Close)
	r := newRig(t)
	ref := effect.SocketRef{Alloc: "a1", Kind: effect.HTTPSocket}
	r.ok(effect.PrepareAlloc{Alloc: "a1"})
	r.config.ConsulDialer = func(context.Context, effect.SocketKind) (func(context.Context) (net.Conn, error), effect.Fault) {
		return nil, effect.Fault{Kind: effect.Fatal, Text: "Consul has no address"}
	}
	r.fails(effect.OpenSocket{Socket: ref}, effect.Fatal, "no address")
	r.config.ConsulDialer = func(context.Context, effect.SocketKind) (func(context.Context) (net.Conn, error), effect.Fault) {
		return func(context.Context) (net.Conn, error) { return net.Dial("tcp", server.Listener.Addr().String()) }, effect.Fault{}
	}
	r.ok(effect.OpenSocket{Socket: ref})
	path := r.dirs.Alloc("a1").SharedPath() + "/tmp/consul_http.sock"
	conn, err := sock.Dial(t.Context(), path)
	must(t, err)
	defer conn.Close()
	r.ok(effect.OpenSocket{Socket: ref})
	_, _ = io.WriteString(conn, "GET / HTTP/1.1\r\nHost: x\r\n\r\n")
	answer := make([]byte, 12)
	if _, err := io.ReadFull(conn, answer); string(answer) != "HTTP/1.1 404" {
		t.Errorf("%q, %v", answer, err)
	}
	watched := make(chan effect.Result)
	go func() { watched <- r.do(effect.WatchSocket{Socket: ref}) }()
	if cut := r.ok(effect.CloseSocket{Socket: ref}).(effect.SocketClosed).Cut; cut != 1 || exists(path) {
		t.Errorf("cut %d", cut)
	}
	if fault := (<-watched).Failure(); fault.Kind != effect.Failed {
		t.Error(fault)
	}
}

func TestHTTPAndTCPChecksAndTheProxyProbe(t *testing.T) {
	r := newRig(t)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		if req.URL.Path != "/ready" && req.Header.Get("Authorization") != "hunter22" {
			w.WriteHeader(http.StatusForbidden)
		}
	}))
	defer server.Close()
	check := func(c messages.Check, want messages.CheckStatus) {
		t.Helper()
		probe := messages.Probe{ID: "c", Alloc: "a1", Check: c, Address: "127.0.0.1", Port: server.Listener.Addr().(*net.TCPAddr).Port}
		if got := r.ok(effect.RunCheck{Probe: probe}).(effect.Checked).Status; got != want {
			t.Errorf("%s: %s", got, r.CheckOutput("c"))
		}
	}
	check(messages.Check{Type: messages.TCPCheck}, messages.Passing)
	check(messages.Check{Type: messages.HTTPCheck}, messages.Critical)
	header := map[string][]string{"authorization": {string(r.config.Secrets.Seal("hunter22"))}}
	check(messages.Check{Type: messages.HTTPCheck, Header: header}, messages.Passing)
	r.ok(effect.ProbeEnvoy{Alloc: "a1", Admin: server.Listener.Addr().String()})
	r.fails(effect.ProbeEnvoy{Alloc: "a1", Admin: "127.0.0.1:" + strconv.Itoa(testenv.FreePort(t))}, effect.Failed, "refused")
}

// engine stands for an embedder's driver, whose runs are not the keeper's.
type engine struct {
	driver.Driver
	runs []driver.ID
	down error
}

func (*engine) Traits() driver.Traits                       { return driver.Traits{Image: true} }
func (e *engine) List(context.Context) ([]driver.ID, error) { return e.runs, e.down }
func (e *engine) Remove(context.Context, driver.ID) error   { e.runs = nil; return nil }
func (e *engine) Start(_ context.Context, task *driver.Task) (driver.Handle, error) {
	e.runs = append(e.runs, task.ID)
	return driver.Handle{}, os.WriteFile(task.Stdout, []byte(strconv.Itoa(len(task.Env))+" variables"), 0)
}

func TestAnAbsentEngineIsAFaultOnlyForAllocationsThatUsedIt(t *testing.T) {
	d := &engine{}
	r := newRig(t, func(r *rig) { r.adjust = func(c *Config) { c.Drivers["engine"] = d } })
	e := r.shell("engine", "web", "", "")
	r.ok(e)
	r.ok(effect.PrepareAlloc{Alloc: "a2"})
	r.shutDown()
	r.boot()

	d.down = driver.NodeTrouble(errors.New("no engine"))
	r.ok(effect.ReleaseAlloc{Alloc: "a2"})
	r.fails(effect.ReleaseAlloc{Alloc: "a1"}, effect.NodeTrouble, "no engine")
	d.down = nil
	r.ok(effect.ReleaseAlloc{Alloc: "a1"})
	if got := r.log(e, "stdout"); len(d.runs) > 0 || got != "0 variables" {
		t.Errorf("%v, %q", d.runs, got)
	}
}

func TestThePayloadIsWrittenOnce(t *testing.T) {
	r := newRig(t)
	e := r.shell("raw_exec", "web", "", "cat local/in/data")
	for _, payload := range []string{"first\x00", "second"} {
		r.ok(effect.PrepareTask{Task: e.Run.Task, Driver: "raw_exec", Payload: r.config.Secrets.Seal(payload), PayloadFile: "in/data"})
	}
	r.expect(e, "first\x00")
}
