package eventlog

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/troupe/troupe/internal/engine/view"
	"github.com/troupe/troupe/internal/test/testenv"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/effect"
)

// node is a view with a log or, like a simulated node's, without one.
type node struct {
	*view.View
	log *Log
}

func open(t *testing.T, config Config) node {
	v := view.New(0)
	n := node{v, Open(config, v)}
	t.Cleanup(func() { n.stop(t) })
	return n
}

func (n node) stop(t *testing.T) {
	select {
	case <-n.log.closing:
	default:
		testenv.Check(t, n.log.Close(context.Background()))
	}
}

func (n node) add(job string, count int, text string) {
	for i := range count {
		n.Apply(0, []effect.Notice{messages.Event{Job: messages.JobKey{ID: job}, Text: text}})
		if n.log != nil && (i%200 == 0 || i == count-1) { // so that the ring never overtakes it
			testenv.Poll(func() bool {
				n.log.Await(n.LastEvent())
				return n.log.Trouble() != errSlowDisk.Error()
			})
		}
	}
}

func (n node) read(c *view.Cursor) (events []view.Event) {
	ended, cancel := context.WithCancel(context.Background())
	cancel()
	for event, err := c.Next(ended, n.Until); err == nil; event, err = c.Next(ended, n.Until) {
		events = append(events, event)
	}
	return events
}

func all(view.Head) bool { return true }

func (n node) after(seq uint64) []view.Event {
	c, _ := n.Resume(seq, all)
	return n.read(c)
}

func (n node) of(job string, backlog int) []view.Event {
	return n.read(n.Follow(backlog, func(h view.Head) bool { return h.Job.ID == job }))
}

// summary gives the events' numbers, and in brackets how many were missed before each.
func summary(events []view.Event) string {
	var parts []string
	for _, e := range events {
		if e.Missed > 0 {
			parts = append(parts, fmt.Sprintf("(%d)", e.Missed))
		}
		parts = append(parts, fmt.Sprint(e.Seq))
	}
	return strings.Join(parts, " ")
}

func TestAnEventIsInTheFileBeforeAReaderHasIt(t *testing.T) {
	config := Config{Dir: filepath.Join(t.TempDir(), DirName)}
	n := open(t, config)
	event := messages.Event{
		At: 7, Type: messages.EventTerminated, Text: "a\tb\nc", Job: messages.JobKey{Namespace: "n", ID: "j\t\"\n"}, Alloc: "a", Run: 2,
		Exit: &messages.Exit{Code: 3}, Causes: []messages.Cause{{At: 5, Kind: messages.CauseData, Text: "key"}},
	}
	cursor := n.Follow(0, all)
	for i := range 200 {
		n.Apply(0, []effect.Notice{event})
		n.read(cursor)
		if stored, _ := os.ReadFile(filepath.Join(config.Dir, eventsFile)); bytes.Count(stored, []byte("\n")) != i+1 && n.log.Trouble() == "" {
			t.Fatalf("event %d has been read, and the file lacks it", i+1)
		}
	}
	n.stop(t)
	if got := open(t, config).of(event.Job.ID, 1); len(got) != 1 || !reflect.DeepEqual(got[0], view.Event{Event: event, Seq: 200}) {
		t.Errorf("the last event is %+v", got)
	}
	for name, mode := range map[string]os.FileMode{".": 0o700, eventsFile: 0o600, epochsFile: 0o600} {
		if info, err := os.Stat(filepath.Join(config.Dir, name)); err != nil || info.Mode().Perm() != mode {
			t.Errorf("%s: %v, %v", name, info, err)
		}
	}
}

// The lines are those of the format's first version.
func TestStoredEventsStayReadable(t *testing.T) {
	dir := t.TempDir()
	testenv.Check(t, os.CopyFS(dir, os.DirFS("testdata")))
	n := open(t, Config{Dir: dir, Boot: "boot"})
	want := messages.Event{At: 9, Type: messages.EventStarted, Text: "pid 1", Job: messages.JobKey{Namespace: "default", ID: "web"}, Alloc: "a1", Task: "main"}
	if got := n.of("web", 9); len(got) != 1 || !reflect.DeepEqual(got[0].Event, want) || !n.log.Continues("one", 41) {
		t.Errorf("got %+v, after %+v", got, n.log.epochs)
	}
}

func TestDamageLosesOnlyWhatItTouches(t *testing.T) {
	for name, c := range map[string]struct {
		damage    func(lines [][]byte)
		want      string
		continues bool
	}{
		"none":        {func([][]byte) {}, "1 2 3 4 5", true},
		"a bit":       {func(l [][]byte) { l[1][30] ^= 1 }, "1 (1) 3 4 5", true},
		"many zeros":  {func(l [][]byte) { l[0] = make([]byte, 3*maxLine+5) }, "(2) 3 4 5", true},
		"a repeat":    {func(l [][]byte) { l[2] = l[0] }, "1 2 (1) 4 5", true},
		"a torn end":  {func(l [][]byte) { l[3] = l[3][:20] }, "1 2 3 4", false},
		"no last end": {func(l [][]byte) { l[3] = bytes.TrimSpace(l[3]) }, "1 2 3 4 5", false},
		"all":         {func(l [][]byte) { clear(l); l[0] = []byte("x\n\n\t\t") }, "1", false},
	} {
		config := Config{Dir: t.TempDir(), Epoch: "one"}
		n, path := open(t, config), filepath.Join(config.Dir, eventsFile)
		n.add("web", 4, "")
		n.stop(t)
		stored, _ := os.ReadFile(path)
		lines := bytes.SplitAfter(stored, []byte("\n"))
		c.damage(lines)
		testenv.Check(t, os.WriteFile(path, bytes.Join(lines, nil), 0o600))

		config.Epoch = "two"
		n = open(t, config)
		n.add("web", 1, "")
		n.stop(t)
		n = open(t, config)
		if got := summary(n.after(0)); got != c.want || n.log.Continues("one", 1) != c.continues {
			t.Errorf("%s: the events are %s, after %+v", name, got, n.log.epochs)
		}
	}
}

func TestAReaderResumesOnlyWhereNothingIsLostUncounted(t *testing.T) {
	config := Config{Dir: t.TempDir(), Boot: "first"}
	reopen := func(epoch string) *Log {
		config.Epoch = epoch
		n := open(t, config)
		n.add("web", 2, "")
		n.stop(t)
		return n.log
	}
	reopen("a")
	reopen("b")
	if l := reopen("c"); !l.Continues("a", 2) || !l.Continues("b", 4) || l.Continues("a", 3) || l.Continues("z", 0) {
		t.Errorf("after restarts: %+v", l.epochs)
	}
	config.Boot = "second"
	if l := reopen("d"); l.Continues("c", 6) || l.written != 8 {
		t.Errorf("after a reboot: %+v, at %d", l.epochs, l.written)
	}
	config.Afresh = true
	if l := reopen("e"); l.Continues("d", 8) {
		t.Errorf("afresh: %+v", l.epochs)
	}
}

func TestANoisyJobLeavesOthersTheirEventsWithinTheBound(t *testing.T) {
	config := Config{Dir: t.TempDir()}
	for name, n := range map[string]node{"stored": open(t, config), "simulated": {View: view.New(0)}} {
		slow := n.Follow(0, all)
		n.add("quiet", 300, "")
		for i := range 25 {
			n.add(fmt.Sprintf("noisy/dispatch-%d", i), 1000, "")
		}
		if n.log != nil {
			n.stop(t)
			n = open(t, config)
			slow, _ = n.Resume(0, all)
		}
		if quiet := n.of("quiet", 1000); len(quiet) != 256 || quiet[0].Seq != 45 || quiet[0].Missed != 0 || summary(n.of("quiet", 2)) != "299 300" {
			t.Errorf("%s: the quiet job has %d events", name, len(quiet))
		}
		var seq uint64
		events := n.read(slow)
		for _, e := range events {
			if seq += e.Missed + 1; e.Seq != seq {
				t.Fatalf("%s: in the place of event %d is %+v", name, seq, e)
			}
		}
		if seq != 25_300 || len(events) < view.KeptEvents || len(events) > 10_000 {
			t.Errorf("%s: there are %d events, up to %d", name, len(events), seq)
		}
	}
}

func TestLargeEventsStayWithinTheBound(t *testing.T) {
	config := Config{Dir: t.TempDir()}
	n := open(t, config)
	n.add("huge", 1, strings.Repeat("x", maxLine))
	for range 70 {
		n.add("large", 1, strings.Repeat("x", 200<<10))
		if info, err := os.Stat(filepath.Join(config.Dir, eventsFile)); err != nil || info.Size() > int64(view.Most().Bytes) {
			t.Fatalf("the file: %v, %v", info, err)
		}
	}
	n.stop(t)
	if n = open(t, config); summary(n.of("large", 2)) != "70 71" || len(n.of("huge", 1)) != 0 {
		t.Errorf("the last are %s", summary(n.of("large", 2)))
	}
}

func TestEventsWaitInMemoryWhileTheDiskFails(t *testing.T) {
	t.Parallel()
	config := Config{Dir: t.TempDir(), Epoch: "one"}
	n := open(t, config)
	n.add("web", 1, "")
	n.log.file.Close() // Writes fail until it is opened again.
	n.add("web", 2, "")
	if _, err := os.Stat(filepath.Join(config.Dir, epochsFile)); err == nil || n.log.Trouble() == "" || summary(n.after(0)) != "1 2 3" {
		t.Errorf("the trouble is %q, the events are %s, and the epochs gave %v", n.log.Trouble(), summary(n.after(0)), err)
	}
	testenv.Poll(func() bool { return n.log.Trouble() == "" })
	n.stop(t)
	if n = open(t, config); summary(n.after(0)) != "1 2 3" || !n.log.Continues("one", 3) {
		t.Errorf("the events are %s, after %+v", summary(n.after(0)), n.log.epochs)
	}
}

func TestAStalledDiskHoldsUpReadersOnceAndTheLoopNever(t *testing.T) {
	t.Parallel()
	config := Config{Dir: filepath.Join(t.TempDir(), DirName)}
	testenv.Check(t, os.WriteFile(config.Dir, nil, 0o600))
	n := open(t, config)
	n.log.fileMu.Lock() // The writer needs it to recover.
	testenv.Check(t, os.Remove(config.Dir))
	n.log.mu.Lock()
	n.log.trouble = nil
	n.log.mu.Unlock()
	for range 1000 {
		n.Apply(0, []effect.Notice{messages.Event{}})
	}
	began := time.Now()
	if events := n.after(0); len(events) != 1000 || time.Since(began) > 30*patience || n.log.Trouble() != errSlowDisk.Error() {
		t.Errorf("%d events took %s, and the trouble is %q", len(events), time.Since(began), n.log.Trouble())
	}
	n.log.fileMu.Unlock()
	if !testenv.Poll(func() bool { return n.log.Trouble() == "" }) {
		t.Error(n.log.Trouble())
	}
}

type badBlock struct{ *bytes.Reader }

func (b badBlock) ReadAt(data []byte, offset int64) (int, error) {
	const from, to = 2 * 4096, 3 * 4096
	if offset >= to || offset+int64(len(data)) <= from {
		return b.Reader.ReadAt(data, offset)
	}
	n, _ := b.Reader.ReadAt(data[:max(from-offset, 0)], offset)
	return n, syscall.EIO
}

func TestReadingGoesOnAfterABadBlock(t *testing.T) {
	var data []byte
	for seq := range uint64(1000) {
		data = appendLine(data, &view.Event{Seq: seq + 1})
	}
	var count int
	whole := lines(badBlock{bytes.NewReader(data)}, 0, int64(len(data)), func(*line) bool {
		count++
		return true
	})
	if lost := 1000 - count; !whole || lost == 0 || lost > 4096*1000/len(data)+5 {
		t.Errorf("%d events are lost", lost)
	}
}
