package journal

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/rs/zerolog"

	"github.com/troupe/troupe/internal/engine/loop"
	"github.com/troupe/troupe/internal/test/testenv"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/command"
	"github.com/troupe/troupe/messages/effect"
	"github.com/troupe/troupe/messages/peer"
)

// The toy tree: a root that passes each command to a counter for its job.
type (
	root    struct{ job loop.Kind }
	counter struct {
		Count int
		bugAt int
	}
)

func (r *root) Receive(c *loop.Context, m peer.Message) {
	if command, ok := m.(command.Command); ok {
		c.Send(c.Spawn(r.job, "default:"+command.Target().ID), m)
	}
}

func (k *counter) Receive(c *loop.Context, m peer.Message) {
	if _, ok := m.(command.Command); ok {
		k.Count++
		saved := k.Count
		if k.Count == k.bugAt {
			saved++
		}
		loop.Save(c, "count", &saved)
		c.Notify(messages.Event{Type: messages.EventJob, Text: "drew; " + c.UUID(), Index: k.Count})
		c.ReplyNow()
	}
}

func (*root) Settle(*loop.Context)    {}
func (*counter) Settle(*loop.Context) {}

func kinds(bugAt int) []loop.Kind {
	job := loop.Kind{Name: "job", New: func() loop.Actor { return &counter{bugAt: bugAt} }}
	return []loop.Kind{{Name: "node", New: func() loop.Actor { return &root{job} }}, job}
}

// agent writes a journal. Its Boot is one message, and each command is two.
type agent struct {
	*Writer
	t    testing.TB
	loop *loop.Loop
	now  messages.Time
}

func newAgent(t testing.TB, dir string, limit int64) *agent {
	return &agent{Writer: Open(dir, limit, zerolog.Nop()), t: t, loop: loop.New(loop.Options{Kinds: kinds(0)}), now: 1}
}

func (a *agent) step(in loop.Input) {
	in.At = a.now
	a.Input(in, a.loop.Snapshot)
	outputs := a.loop.Step(in)
	a.Outputs(outputs)
	for _, out := range outputs {
		if _, ok := out.Value.(effect.Commit); ok {
			a.step(out.Answer(0, effect.Done{}))
			return
		}
	}
}

func (a *agent) boot() *agent {
	a.step(loop.Input{Message: peer.Boot{Seed: 42}})
	return a
}

func (a *agent) send(jobs ...string) *agent {
	for _, job := range jobs {
		a.step(loop.Input{Request: 1, Message: command.Revert{ForJob: command.ForJob{Job: messages.JobKey{Namespace: "default", ID: job}}}})
	}
	return a
}

func (a *agent) written() {
	testenv.Eventually(a.t, "the journal's backlog to be written", func() bool {
		a.mu.Lock()
		defer a.mu.Unlock()
		return a.backlog == 0
	})
}

func (a *agent) close() {
	a.loop.Close()
	if err := a.Close(a.t.Context()); err != nil {
		a.t.Fatal(err)
	}
}

func record(t testing.TB, jobs ...string) (dir string) {
	dir = filepath.Join(t.TempDir(), DirName)
	newAgent(t, dir, 1<<20).boot().send(jobs...).close()
	return dir
}

func replay(t *testing.T, path string, options Options) Report {
	t.Helper()
	if options.Kinds == nil {
		options.Kinds = kinds(0)
	}
	report, err := Replay(t.Context(), path, options)
	if err != nil {
		t.Fatal(err)
	}
	return report
}

func playBytes(t testing.TB, data []byte, options Options) (Report, error) {
	options.Kinds = kinds(0)
	p := newPlayer(options)
	defer p.setLoop(nil)
	err := p.play(t.Context(), newReader("segment", bytes.NewReader(data), int64(len(data))))
	return p.report, err
}

func firstSegment(t testing.TB, dir string) []byte {
	data, err := os.ReadFile(segmentPath(dir, 1))
	if err != nil {
		t.Fatal(err)
	}
	return data
}

func TestAJournalReplaysAcrossRestartsAndIsPrivate(t *testing.T) {
	dir := record(t, "a", "b")
	newAgent(t, dir, 1<<20).boot().send("a").close()
	report := replay(t, filepath.Dir(dir), Options{})
	if report.Difference != nil || report.Segments != 2 || report.Checked != 8 || report.Last != 8 || len(report.Notes) != 0 {
		t.Errorf("%+v", report)
	}
	if info, err := os.Stat(segmentPath(dir, 6)); err != nil || info.Mode() != 0o600 {
		t.Errorf("the second segment: %v, %v", info, err)
	}
}

func TestWhatIsLeftAfterRotationFitsTheLimitAndReplays(t *testing.T) {
	const limit = 32 << 10
	dir := t.TempDir()
	a := newAgent(t, dir, limit).boot()
	for range 300 {
		a.send("a", "b")
	}
	a.close()
	segments, _ := listSegments(dir)
	var total int64
	for _, s := range segments {
		total += s.size
		if report := replay(t, s.path, Options{}); report.Difference != nil || report.First != s.first {
			t.Errorf("%s alone: %+v", s.path, report)
		}
	}
	report := replay(t, dir, Options{})
	if total > limit || total < limit/2 || report.First == 1 || report.Last != 1201 || report.Gaps != 0 || report.Difference != nil {
		t.Errorf("%d bytes: %+v", total, report)
	}
}

func TestTheFirstDifferenceIsShownEvenInsideACommit(t *testing.T) {
	d := replay(t, record(t, "a", "a", "a"), Options{Kinds: kinds(2)}).Difference
	if d == nil || d.Message != 4 || d.Recorded == d.Replayed || !strings.Contains(d.String(), "node/job:default:a#count") {
		t.Errorf("%v", d)
	}
}

func TestAJournalCutAnywhereReplaysWhatIsWhole(t *testing.T) {
	data := firstSegment(t, record(t, "a", "b"))
	last := 0
	for size := range len(data) + 1 {
		for _, zeros := range []int{0, 64} {
			report, err := playBytes(t, append(data[:size:size], make([]byte, zeros)...), Options{})
			if size < len(magic) && size > 0 && zeros > 0 {
				continue // too little to tell from another kind of file
			}
			if err != nil || report.Difference != nil || report.Checked < last {
				t.Fatalf("cut at %d, with %d zeros: %+v, %v", size, zeros, report, err)
			}
			if zeros == 0 {
				last = report.Checked
			}
		}
	}
	if report, _ := playBytes(t, data[:len(data)-1], Options{}); last != 5 || len(report.Notes) != 1 || !strings.Contains(report.Notes[0], "torn") {
		t.Errorf("%d checked; %q", last, report.Notes)
	}
}

func TestAChangedByteBeforeTheLastRecordIsDamage(t *testing.T) {
	data := firstSegment(t, record(t, "a", "b"))
	for i := len(magic); i < len(data)-frameSize-1; i++ {
		damaged := bytes.Clone(data)
		damaged[i] ^= 0x10
		if _, err := playBytes(t, damaged, Options{}); !errors.Is(err, ErrDamaged) {
			t.Fatalf("byte %d of %d: %v", i, len(data), err)
		}
	}
}

func TestWhatIsNoJournalIsRefusedByName(t *testing.T) {
	dir := t.TempDir()
	other := filepath.Join(dir, "job.hcl")
	if err := os.WriteFile(other, []byte(`job "web" {}`), 0o600); err != nil {
		t.Fatal(err)
	}
	for path, want := range map[string]string{dir: "holds no journal", other: "is not a Troupe journal", dir + "/nope": "there is no journal"} {
		if _, err := Replay(t.Context(), path, Options{}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: %v", path, err)
		}
	}
}

func TestAJournalThatCannotBeWrittenMarksTheGapAndGoesOnFromASnapshot(t *testing.T) {
	dir := filepath.Join(t.TempDir(), DirName)
	if err := os.WriteFile(dir, nil, 0o600); err != nil {
		t.Fatal(err)
	}
	a := newAgent(t, dir, 1<<20).boot()
	a.written()
	if a.send("a").Trouble() == "" {
		t.Error("no trouble is shown")
	}
	if err := os.Remove(dir); err != nil {
		t.Fatal(err)
	}
	a.room = 0 // as if the dropped segment were full
	a.send("a").written()
	if trouble := a.Trouble(); trouble != "" {
		t.Errorf("the trouble stays: %s", trouble)
	}
	a.close()
	report := replay(t, dir, Options{})
	if report.Gaps != 1 || report.First != 4 || report.Checked != 2 || report.Difference != nil || !strings.Contains(report.Notes[0], "not a directory") {
		t.Errorf("%+v", report)
	}
}

func TestABadDiskCostsNoMoreSnapshotsThanAGoodOne(t *testing.T) {
	snapshots := func(dir string) (count int) {
		a := newAgent(t, dir, 32<<10)
		a.probeEvery = time.Hour
		defer a.boot().close()
		for range 500 {
			a.written()
			a.Input(loop.Input{Message: peer.Timer{Slot: "tick"}}, func() []byte { count++; return nil })
			a.Outputs(nil)
		}
		return count
	}
	blocked := filepath.Join(t.TempDir(), DirName)
	if err := os.WriteFile(blocked, nil, 0o600); err != nil {
		t.Fatal(err)
	}
	// With none at all, the journal would never resume after a state that was too large for it.
	if good, bad := snapshots(t.TempDir()), snapshots(blocked); bad == 0 || bad > good {
		t.Errorf("%d snapshots on a bad disk, and %d on a good one", bad, good)
	}
}

func TestTroubleEndsWithoutAnInput(t *testing.T) {
	for jobs, checked := range map[string]int{"": 0, "a": 2} {
		t.Run("then "+jobs, func(t *testing.T) {
			t.Parallel()
			dir := filepath.Join(t.TempDir(), DirName)
			if err := os.WriteFile(dir, nil, 0o600); err != nil {
				t.Fatal(err)
			}
			a := newAgent(t, dir, 1<<20)
			a.probeEvery = time.Millisecond
			a.boot().written()
			if a.Trouble() == "" {
				t.Error("no trouble is shown")
			}
			if err := os.Remove(dir); err != nil {
				t.Fatal(err)
			}
			testenv.Eventually(t, "the trouble ends", func() bool { return a.Trouble() == "" })
			a.send(strings.Fields(jobs)...).close()
			if report := replay(t, dir, Options{}); report.Gaps != 1 || report.Checked != checked || report.Difference != nil {
				t.Errorf("%+v", report)
			}
		})
	}
}

func TestASlowDiskGivesAGapAndNeverBlocks(t *testing.T) {
	dir := t.TempDir()
	a := newAgent(t, dir, 1<<20).boot()
	a.written()
	a.mu.Lock()
	a.backlog = maxBacklog + 1 // as if a write had hung
	a.mu.Unlock()
	a.send("a", "a").close()
	report := replay(t, dir, Options{})
	if len(report.Notes) != 1 || report.Notes[0] != "the journal lacks messages 2 to 5; it could not be written: the disk is too slow" {
		t.Errorf("%+v", report)
	}
}

func TestTheTimelineIsNarrowedAndStopsAtAMessage(t *testing.T) {
	var lines, diagram strings.Builder
	report := replay(t, record(t, "a", "b", "b/dispatch-1-x", "b", "b"), Options{Timeline: &lines, Verbose: true, Mermaid: &diagram, Job: "b", Until: 8, Actor: "b"})
	if text := lines.String(); strings.Count(text, "<- Revert") != 3 || !strings.HasPrefix(text, "#4 ") || strings.Contains(text, " a ->") {
		t.Errorf("the timeline:\n%s", text)
	}
	if len(report.States) != 1 || !strings.Contains(string(report.States[0].State), `"Count": 2`) {
		t.Errorf("states: %s", report.States)
	}
	for _, want := range []string{"sequenceDiagram\n", "participant p2 as b\n", "p0->>p1: (4) Revert", "p1->>p2: Revert", "drew#59; "} {
		if !strings.Contains(diagram.String(), want) {
			t.Errorf("the diagram lacks %q:\n%s", want, &diagram)
		}
	}
}

func TestADifferenceDoesNotCutTheEventsShort(t *testing.T) {
	dir := record(t, "a", "a", "a")
	var lines strings.Builder
	report := replay(t, dir, Options{Kinds: kinds(1), Timeline: &lines})
	if report.Difference == nil || report.Difference.Message != 2 || report.CutShort || strings.Count(lines.String(), "Job: drew") != 3 {
		t.Errorf("%+v\n%s", report, &lines)
	}
	if report = replay(t, dir, Options{Kinds: kinds(1), Timeline: &lines, Verbose: true}); !report.CutShort || report.Last != 2 {
		t.Errorf("%+v", report)
	}
}

func TestEventsBeforeSinceAreOnlyPassedOn(t *testing.T) {
	dir := t.TempDir()
	a := newAgent(t, dir, 1<<20).boot()
	for range 3 {
		a.now, a.room = a.now.Add(time.Hour), 0 // each in a segment of its own
		a.send("a")
	}
	a.close()
	end, err := End(t.Context(), dir, 0)
	if earlier, _ := End(t.Context(), dir, 5); err != nil || !end.Equal(a.now.Std()) || end.Sub(earlier) != time.Hour {
		t.Fatalf("the journal ends at %v, and its message 5 is at %v: %v", end, earlier, err)
	}
	var lines strings.Builder
	var early []bool
	since := end.Add(-90 * time.Minute)
	report := replay(t, dir, Options{Timeline: &lines, Since: since, OnEvent: func(e Event) { early = append(early, e.Early) }})
	if !slices.Equal(early, []bool{true, false, false}) || strings.Count(lines.String(), "Job: drew") != 2 || !report.Began.Equal(since) || report.Checked != 7 {
		t.Errorf("early: %v, %+v\n%s", early, report, &lines)
	}
}

func TestAMissingMessageOrActorIsAnError(t *testing.T) {
	dir := record(t, "a")
	for want, options := range map[string]Options{"ends with 3": {Until: 9}, "there are: node, a": {Actor: "z"}} {
		options.Kinds = kinds(0)
		if _, err := Replay(t.Context(), dir, options); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("want %q, got %v", want, err)
		}
	}
}

type FutureCommand struct {
	command.ForJob
	Flavour string
}

func TestAnotherReleasesJournalIsShownAndNotChecked(t *testing.T) {
	dir := t.TempDir()
	a := newAgent(t, dir, 1<<20)
	a.release = "v99.0.0"
	a.boot().step(loop.Input{Request: 1, Message: FutureCommand{Flavour: "mint\x1b"}})
	a.close()
	var lines strings.Builder
	report := replay(t, dir, Options{Timeline: &lines, Verbose: true})
	if report.Checked != 0 || report.Messages != 3 || len(report.Notes) != 1 || !strings.Contains(report.Notes[0], "not checked: Troupe v99.0.0") {
		t.Errorf("%+v", report)
	}
	if text := lines.String(); !strings.Contains(text, "FutureCommand") || !strings.Contains(text, `"Flavour": "mint`) || strings.Contains(text, "\x1b") {
		t.Errorf("the timeline:\n%s", text)
	}
}

// FuzzReplay takes the bytes as a whole segment, and as each kind of record with a
// good checksum, which is the only way for a fuzzer to reach the decoders.
func FuzzReplay(f *testing.F) {
	dir := f.TempDir()
	a := newAgent(f, dir, 1<<20).boot().send("a")
	a.room = 0
	a.send("a").close()
	data, err := os.ReadFile(segmentPath(dir, 4))
	if err != nil {
		f.Fatal(err)
	}
	f.Add(data)
	type piece struct {
		kind kind
		body []byte
	}
	var pieces []piece
	r := newReader("seed", bytes.NewReader(data[len(magic):]), int64(len(data)-len(magic)))
	for k, body, err := r.next(); err == nil && len(pieces) < 4; k, body, err = r.next() {
		pieces = append(pieces, piece{k, bytes.Clone(body)})
		f.Add(bytes.Clone(body))
	}
	f.Fuzz(func(t *testing.T, input []byte) {
		segments := [][]byte{input}
		for replaced := range pieces {
			segment := []byte(magic)
			for i, p := range pieces {
				if i == replaced {
					p.body = input
				}
				segment = appendRecord(segment, p.kind, p.body)
			}
			segments = append(segments, segment)
		}
		for _, segment := range segments {
			var out bytes.Buffer
			for _, verbose := range []bool{false, true} {
				if report, _ := playBytes(t, segment, Options{Timeline: &out, Verbose: verbose, Mermaid: &out}); report.Checked > report.Messages {
					t.Errorf("%+v", report)
				}
			}
		}
	})
}
