package journal

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/troupe/troupe/internal/engine/loop"
	"github.com/troupe/troupe/internal/engine/timeline"
	"github.com/troupe/troupe/internal/version"
	"github.com/troupe/troupe/messages/peer"
)

// Options control a replay. If only Kinds is set, the replay compares outputs and prints nothing.
type Options struct {
	// Kinds are the actors to run: actors.Kinds().
	Kinds []loop.Kind
	// Force checks a journal of another release too.
	Force bool

	// Timeline receives the events with their causes, in local time, and Mermaid a sequence diagram. Each may be nil.
	Timeline, Mermaid io.Writer
	// Verbose gives Timeline each message and its outputs instead.
	Verbose bool
	// OnEvent is called with each event, also with those before From and Since. It may be nil.
	OnEvent func(Event)
	// Job, as ID or ID@NAMESPACE, and Task filter all three. A job's children count as the job.
	Job, Task string
	// From is the number of the first message to show, and Until that of the last to run. 0 means no limit.
	From, Until uint64
	// Since is the time of the first message to show.
	Since time.Time

	// Actor selects actors whose state is reported when the replay stops. It is an
	// address, a name as the timeline prints it, or the last part of such a name.
	Actor string
}

// Report is the outcome of a replay.
type Report struct {
	Segments int
	// First and Last are the numbers of the messages that were read.
	First, Last uint64
	// Began is the time of the first that From and Since allow, or Since if there are earlier ones. Ended is that of the last.
	Began, Ended time.Time
	// Messages counts those that were read, and Checked the ones whose outputs were compared.
	Messages, Checked int
	// NoMatch says that Job, Task, From and Since have left no message to show.
	NoMatch bool
	// Gaps counts the places at which messages are missing.
	Gaps int
	// Notes describe gaps, torn records and messages that were not checked.
	Notes []string
	// Difference is the first one, or nil. The replay is CutShort there, unless it shows events and no messages.
	Difference *Difference
	CutShort   bool
	States     []State
}

// Replay runs the actors on a journal, with no side effects, and compares their
// outputs with those recorded. The path is a data directory, its journal
// directory or one segment. With an error, the report covers what came before it.
func Replay(ctx context.Context, path string, options Options) (Report, error) {
	paths, err := findSegments(path)
	if err != nil {
		return Report{}, err
	}
	p := newPlayer(options)
	defer p.setLoop(nil)
	for _, path := range paths {
		if err = p.playFile(ctx, path); err != nil || p.stopped() {
			break
		}
	}
	if err == nil {
		err = p.finish()
	}
	p.report.NoMatch = p.printer.filtered() && p.printer.matches == 0
	return p.report, cmp.Or(err, p.printer.err)
}

func findSegments(path string) (paths []string, err error) {
	info, err := os.Stat(path)
	if err != nil {
		return nil, fmt.Errorf("there is no journal: %w", err)
	}
	if info.Mode().IsRegular() {
		return []string{path}, nil
	}
	segments, err := listSegments(path)
	if err == nil && len(segments) == 0 {
		if segments, err = listSegments(filepath.Join(path, DirName)); errors.Is(err, fs.ErrNotExist) {
			err = nil
		}
	}
	if err == nil && len(segments) == 0 {
		err = fmt.Errorf("%s holds no journal; give a data directory, its %s folder or one %s file", path, DirName, suffix)
	}
	for _, s := range segments {
		paths = append(paths, s.path)
	}
	return paths, err
}

type player struct {
	options      Options
	printer      *printer
	report       Report
	loop         *loop.Loop // nil while messages are not checked
	otherRelease string     // the last different release that a note mentioned
	readOnly     bool       // no message is checked
}

func newPlayer(options Options) *player {
	return &player{options: options, printer: newPrinter(options)}
}

func (p *player) stopped() bool {
	return p.report.CutShort || p.options.Until != 0 && p.report.Last >= p.options.Until
}

func (p *player) setLoop(l *loop.Loop) {
	if p.loop != nil {
		p.loop.Close()
	}
	p.loop = l
}

func (p *player) note(format string, args ...any) {
	text := timeline.Clean(fmt.Sprintf(format, args...))
	p.report.Notes = append(p.report.Notes, text)
	p.printer.note(text)
}

func (p *player) playFile(ctx context.Context, path string) error {
	err := readSegment(path, func(r *reader) error { return p.play(ctx, r) })
	if errors.Is(err, fs.ErrNotExist) {
		p.note("%s was rotated away during the replay", filepath.Base(path))
		return nil
	}
	return err
}

func (p *player) play(ctx context.Context, r *reader) (err error) {
	defer func() {
		// Only a record that has a valid checksum but was not written by Troupe can cause this.
		if cause := recover(); cause != nil {
			p.loop, err = nil, r.damage("the actors cannot run on it: %.200v", cause)
		}
	}()
	if err = p.playSegment(ctx, r); !errors.Is(err, io.EOF) {
		return err
	}
	if r.torn {
		p.note("%s ends in a torn record, as is normal after a crash", filepath.Base(r.name))
	}
	return nil
}

func (p *player) playSegment(ctx context.Context, r *reader) error {
	h, err := r.header()
	if err != nil {
		return err
	}
	if until := p.options.Until; until != 0 && until < h.First {
		return fmt.Errorf("message %d is not in the journal; the next that is there is %d", until, h.First)
	}
	p.report.Segments++
	p.noteGap(h)
	check := p.canCheck(h)
	fresh := r.peek() != snapshotRecord
	if !fresh {
		if err := p.restore(r, check); err != nil {
			return err
		}
	}
	for number := h.First; !p.stopped(); number++ {
		s := step{number: number}
		if err := errors.Join(ctx.Err(), p.printer.err); err != nil {
			return err
		}
		if err := decodeNext(r, inputRecord, &s.input); err != nil {
			return err
		}
		if boot := s.input.Message.Type == "Boot"; boot != (fresh && number == h.First) {
			return r.damage("a segment must open with a Boot or a snapshot, and has no Boot after that")
		} else if boot {
			p.boot(check)
		}
		err := decodeNext(r, outputsRecord, &s.outputs)
		if err != nil && !errors.Is(err, io.EOF) {
			return err
		}
		s.complete = err == nil
		if err := p.step(s); err != nil {
			return r.damage("message %d: %v", number, err)
		}
	}
	return nil
}

func (p *player) noteGap(h header) {
	why := "it could not be written: " + h.Gap
	missing := p.report.Messages > 0 && h.First > p.report.Last+1
	switch {
	case missing && h.Gap == "":
		why = "a segment is missing or was cut short"
		fallthrough
	case missing:
		p.note("the journal lacks messages %d to %d; %s", p.report.Last+1, h.First-1, why)
	case h.Gap != "":
		p.note("the journal has a gap before message %d; %s", h.First, why)
	default:
		return
	}
	p.report.Gaps++
}

// canCheck reports whether a segment's outputs can be compared, which needs the release that wrote it.
func (p *player) canCheck(h header) bool {
	if p.readOnly {
		return false
	}
	own := version.String()
	if p.options.Force || h.Release == own || h.Release == version.Unreleased {
		return true
	}
	if p.otherRelease != h.Release {
		p.otherRelease = h.Release
		p.note("messages from %d on were not checked: Troupe %.60s wrote them, and this is %s", h.First, h.Release, own)
	}
	return false
}

func (p *player) loopOptions() loop.Options {
	return loop.Options{Kinds: p.options.Kinds, Trace: p.printer.trace}
}

func (p *player) boot(check bool) {
	if p.setLoop(nil); check {
		p.setLoop(loop.New(p.loopOptions()))
	}
}

func (p *player) restore(r *reader, check bool) error {
	_, snapshot, err := r.next()
	if err != nil {
		return err
	}
	if p.setLoop(nil); !check {
		return nil
	}
	if p.loop, err = loop.Restore(p.loopOptions(), snapshot); err != nil {
		return r.damage("%v", err)
	}
	return nil
}

// step is one message as it was recorded.
type step struct {
	number   uint64
	input    input
	outputs  []output
	complete bool // false if the agent ended before the outputs were written
}

func (p *player) step(s step) error {
	if p.report.Messages++; p.report.Messages == 1 {
		p.report.First = s.number
	}
	p.printer.begin(s)
	p.report.Last, p.report.Ended = s.number, s.input.At.Std()
	if p.report.Began.IsZero() && !p.printer.early() {
		if p.report.Began = p.report.Ended; p.report.Messages > 1 && s.number > p.options.From && !p.options.Since.IsZero() {
			p.report.Began = p.options.Since
		}
	}
	if err := p.printer.events(s); err != nil {
		return err
	}
	if p.loop == nil {
		p.printer.unchecked(s)
		return nil
	}
	in, err := s.input.open()
	if err != nil {
		return err
	}
	outputs := p.loop.Step(in)
	p.printer.step(in, outputs)
	if s.complete {
		p.report.Checked++
		p.report.Difference = compare(s, in, packOutputs(outputs))
	}
	if p.report.Difference == nil {
		return nil
	}
	// Events are what has happened, whatever the actors would do now.
	if p.report.CutShort = !p.printer.onlyEvents() || p.options.Actor != ""; !p.report.CutShort {
		p.readOnly = true
		p.setLoop(nil)
		p.note("message %d differs, and later ones were not checked", s.number)
	}
	return nil
}

func (p *player) finish() (err error) {
	if until := p.options.Until; until > p.report.Last && !p.report.CutShort {
		return fmt.Errorf("message %d is not in the journal, which ends with %d", until, p.report.Last)
	}
	if p.options.Actor == "" {
		return nil
	}
	if p.loop == nil {
		return errors.New("no actor's state can be shown, as the actors were not run on these messages")
	}
	p.report.States, err = states(p.loop, peer.Addr(p.options.Actor))
	return err
}
