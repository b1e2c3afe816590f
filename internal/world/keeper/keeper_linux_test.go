package keeper

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/rs/zerolog"
	"golang.org/x/sys/unix"

	"github.com/troupe/troupe/driver"
	"github.com/troupe/troupe/internal/sys/fingerprint"
	"github.com/troupe/troupe/internal/sys/proctab"
	"github.com/troupe/troupe/internal/sys/sock"
	"github.com/troupe/troupe/messages"
)

func TestMain(m *testing.M) {
	RunIfHelper()
	os.Exit(m.Run())
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestAProcessThatReusesAPIDIsLeftAlone(t *testing.T) {
	s := &server{dir: t.TempDir()}
	must(t, os.Mkdir(s.recordPath(""), 0o700))
	boot, err := proctab.BootID()
	must(t, err)
	pid, err := syscall.ForkExec("/bin/sleep", []string{"sleep", "600"}, &syscall.ProcAttr{Sys: &syscall.SysProcAttr{Setsid: true}})
	must(t, err)
	stranger, err := proctab.Read(pid)
	must(t, err)
	defer func() { _ = stranger.Signal(syscall.SIGKILL) }()

	earlier, rebooted := driver.ID{Alloc: "a", Run: 1}, driver.ID{Alloc: "a", Run: 2}
	for _, record := range []runRecord{
		{intent{ID: earlier, Boot: boot}, progress{Main: proctab.ID{PID: pid, Start: stranger.Start - 1}}},
		{intent{ID: rebooted, Boot: "another"}, progress{Main: stranger.ID}},
	} {
		must(t, appendRecord(s.recordPath(s.key(record.ID)+runSuffix), record))
	}
	c := NewClient(s.dir, zerolog.Nop())
	defer c.Close()
	runs := c.Runs("")
	if exit, err := runs.Wait(t.Context(), earlier); !exit.Unknown {
		t.Errorf("%+v, %v", exit, err)
	}
	for _, id := range []driver.ID{earlier, rebooted} {
		if err := runs.Signal(t.Context(), id, syscall.SIGKILL); !errors.Is(err, driver.ErrNotFound) {
			t.Errorf("%v: %v", id, err)
		}
	}
	must(t, c.Release(t.Context(), "a"))
	must(t, stranger.Check())
}

func TestARunWhoseStartWasCutShortIsFoundAgain(t *testing.T) {
	s, id := &server{dir: t.TempDir()}, driver.ID{Alloc: "a", Run: 1}
	c := NewClient(s.dir, zerolog.Nop())
	p := Process{Command: "sleep", Args: []string{"600"}, Dir: "/", Stdout: os.DevNull, Stderr: os.DevNull}
	first, err := c.Runs("").Spawn(t.Context(), id, p)
	must(t, err)
	pid, _ := c.PID(t.Context())
	c.Close()
	old, _ := proctab.Read(pid)
	must(t, old.Signal(syscall.SIGKILL))
	old.Await()
	path := s.recordPath(s.key(id) + runSuffix)
	info, err := os.Stat(path)
	must(t, err)
	must(t, os.Truncate(path, info.Size()-3)) // tears the line with the PID

	c = NewClient(s.dir, zerolog.Nop())
	defer c.Close()
	if again, err := c.Runs("").Spawn(t.Context(), id, p); again != first {
		t.Errorf("started as %v, then %v, %v", first, again, err)
	}
	must(t, c.Release(t.Context(), "a"))
}

func TestAnotherProtocolVersionIsRefusedWithAdvice(t *testing.T) {
	dir := t.TempDir()
	listener, err := sock.Listen(filepath.Join(dir, socketName))
	must(t, err)
	defer listener.Close()
	go func() {
		if conn, err := listener.Accept(); err == nil {
			defer conn.Close()
			_, _ = receive[hello](conn)
			_ = send(conn, hello{Version: version + 1, PID: 42})
		}
	}()
	c := NewClient(dir, zerolog.Nop())
	defer c.Close()
	if _, err := c.Allocs(t.Context()); !strings.Contains(fmt.Sprint(err), "end process 42") {
		t.Error(err)
	}
}

func FuzzFrames(f *testing.F) {
	start, _ := encode(request{Op: opStart, ID: driver.ID{Alloc: "a"}, Process: &Process{Env: Env{"A=\xff"}}})
	answer, _ := encode(response{Seq: 1, Error: toWireError(driver.ErrNotFound), Tasks: []Task{{Note: []byte("{}")}}})
	for _, seed := range [][]byte{start, answer, start[:9], {255, 255, 255, 255}, []byte("\x00\x00\x00\x0d{\"Op\":\"open\"}")} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		roundTrip[hello](t, data)
		roundTrip[response](t, data)
		req, ok := roundTrip[request](t, data)
		if !ok || req.Op == opStart && req.Process != nil || req.Op == opOpen && req.Task != nil || req.Op == opCheck {
			return // Those would act on this machine.
		}
		if res, _ := new(server).handle(t.Context(), req, func() {}); res.PID != 0 {
			t.Errorf("an empty keeper answered %+v", res)
		}
	})
}

func roundTrip[F frame](t *testing.T, data []byte) (F, bool) {
	value, err := receive[F](bytes.NewReader(data))
	if err != nil {
		return value, false
	}
	once, err := encode(value)
	must(t, err)
	again, err := receive[F](bytes.NewReader(once))
	if twice, _ := encode(again); !bytes.Equal(once, twice) {
		t.Errorf("%q became %q, %v", once, twice, err)
	}
	return value, true
}

// oldKeeper returns the client of a stand-in for a keeper of an earlier revision, which fails each request.
func oldKeeper(t *testing.T, revision int, fail func(request) error) *Client {
	dir := t.TempDir()
	listener, err := sock.Listen(filepath.Join(dir, socketName))
	must(t, err)
	t.Cleanup(func() { listener.Close() })
	go func() {
		conn, err := listener.Accept()
		if err != nil {
			return
		}
		defer conn.Close()
		_, _ = receive[hello](conn)
		_ = send(conn, hello{Version: version, Revision: revision})
		for req, err := receive[request](conn); err == nil; req, err = receive[request](conn) {
			_ = send(conn, response{Seq: req.Seq, Error: toWireError(fail(req))})
		}
	}()
	c := NewClient(dir, zerolog.Nop())
	t.Cleanup(c.Close)
	return c
}

func TestAKeeperThatKnowsNoChecksFailsNone(t *testing.T) {
	c := oldKeeper(t, 0, func(req request) error {
		_, unknown := new(server).handle(t.Context(), request{Op: "later " + req.Op}, nil)
		return unknown
	})
	must(t, errors.Join(c.Check(t.Context()), c.CheckRoom(t.Context(), 1<<30)))
}

func TestASuccessorStartsWhatAKeeperCannotPin(t *testing.T) {
	runs, id := oldKeeper(t, 1, func(request) error { return driver.ErrNotFound }).Runs(""), driver.ID{Alloc: "a", Run: 1}
	core := int(fingerprint.Cores()[0])
	handle, err := runs.Spawn(t.Context(), id, Process{Command: "sleep", Args: []string{"600"}, Dir: "/", Stdout: os.DevNull, Stderr: os.DevNull, CPUSet: fmt.Sprint(core)})
	must(t, err)
	var allowed unix.CPUSet
	if err := unix.SchedGetaffinity(handle.PID, &allowed); allowed.Count() != 1 || !allowed.IsSet(core) {
		t.Errorf("it may use %x, %v", allowed, err)
	}
	if found, err := runs.Usage(t.Context(), []driver.ID{id}); found[id].RSS == 0 {
		t.Errorf("it uses %+v, %v", found, err)
	}
	must(t, runs.Remove(t.Context(), id))
}

func TestWhatAPowerCutBringsBackIsNotHeld(t *testing.T) {
	s := &server{dir: t.TempDir()}
	must(t, os.Mkdir(s.recordPath(""), 0o700))
	now, err := proctab.BootID()
	must(t, err)
	for name, boot := range map[string]string{"new": now, "old": "another"} {
		must(t, appendRecord(s.recordPath(name+runSuffix), intent{ID: driver.ID{Alloc: name + " run"}, Boot: boot}))
		must(t, appendRecord(s.recordPath(name+taskSuffix), taskRecord{Task{Ref: messages.TaskRef{Alloc: messages.AllocID(name + " task")}}, boot}))
	}
	if held, err := RecordedAllocs(s.dir); fmt.Sprint(held) != "[new run new task]" {
		t.Errorf("held: %q, %v", held, err)
	}
}
