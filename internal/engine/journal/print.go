package journal

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/troupe/troupe/internal/engine/codec"
	"github.com/troupe/troupe/internal/engine/loop"
	"github.com/troupe/troupe/internal/engine/timeline"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/command"
	"github.com/troupe/troupe/messages/peer"
)

// printer writes a replay's timeline and diagram.
type printer struct {
	filter         filter
	from           uint64
	since          time.Time
	lines, diagram io.Writer // of every message; nil if not wanted
	story          io.Writer // of the events; likewise
	onEvent        func(Event)
	err            error // of the first write that failed
	participants   map[peer.Addr]string
	matches        int
	day            string // of the last event that was printed
	told           map[string]told

	// These describe the present step.
	number uint64
	at     messages.Time
	traced []arrow
}

// arrow is one message. An empty address is the world.
type arrow struct {
	from, to peer.Addr
	text     string
}

func newPrinter(options Options) *printer {
	s := &printer{
		filter: filter{options.Job, options.Task}, from: options.From, since: options.Since,
		diagram: options.Mermaid, onEvent: options.OnEvent, participants: map[peer.Addr]string{}, told: map[string]told{},
	}
	if options.Verbose {
		s.lines = options.Timeline
	} else {
		s.story = options.Timeline
	}
	s.printf(s.diagram, "sequenceDiagram\n")
	s.participant("")
	return s
}

func (s *printer) printf(w io.Writer, format string, args ...any) {
	if w != nil && s.err == nil {
		_, s.err = fmt.Fprintf(w, format, args...)
	}
}

// filtered reports whether a filter is in use. Matches are then counted even if nothing is printed.
func (s *printer) filtered() bool { return s.filter != filter{} || s.from != 0 || !s.since.IsZero() }

func (s *printer) note(text string) {
	s.printf(cmp.Or(s.lines, s.story), "-- %s\n", text)
	s.printf(s.diagram, "    Note over %s: %s\n", s.participant(""), mermaidText(text))
}

func (s *printer) begin(st step) { s.number, s.at, s.traced = st.number, st.input.At, s.traced[:0] }

func (s *printer) early() bool { return s.number < s.from || s.at.Std().Before(s.since) }

// hidden reports whether the present step's messages need not be described: they are not printed, and no match is still to be found.
func (s *printer) hidden() bool {
	return s.early() || s.lines == nil && s.diagram == nil && (!s.filtered() || s.matches > 0)
}

// trace notes the messages between actors. The step's input is drawn from the record.
func (s *printer) trace(from, to peer.Addr, m peer.Message) {
	if s.diagram != nil && !s.hidden() && from != "" && (s.filter.has(from) || s.filter.has(to)) {
		s.traced = append(s.traced, arrow{from, to, timeline.Describe(m)})
	}
}

func (s *printer) step(in loop.Input, outputs []loop.Output) {
	if s.hidden() {
		return
	}
	relevant := s.filter.has(in.To)
	if command, ok := in.Message.(command.Command); ok && s.filter.task == "" {
		relevant = relevant || s.filter.hasJob(command.Target())
	}
	sent := make([]arrow, len(outputs))
	for i, out := range outputs {
		sent[i] = arrow{from: out.From, text: timeline.Describe(out.Value)}
	}
	s.write(arrow{to: in.To, text: timeline.Describe(in.Message)}, sent, relevant)
}

// unchecked prints a step that was not replayed, from its encoding alone.
func (s *printer) unchecked(st step) {
	if s.hidden() {
		return
	}
	sent := make([]arrow, len(st.outputs))
	for i, out := range st.outputs {
		sent[i] = arrow{from: out.From, text: describeBox(out.Value)}
	}
	s.write(arrow{to: st.input.To, text: describeInput(st.input.Message)}, sent, s.filter.has(st.input.To))
}

func describeInput(box codec.Box) string {
	if box.Type == "Boot" { // it holds the whole store
		return box.Type
	}
	return describeBox(box)
}

func (s *printer) write(in arrow, outputs []arrow, relevant bool) {
	if !relevant && !slices.ContainsFunc(outputs, func(out arrow) bool { return s.filter.has(out.from) }) && len(s.traced) == 0 {
		return
	}
	s.matches++
	// Hide the outputs of other jobs. Keep those of the shared actors, which most likely act for this job.
	outputs = slices.DeleteFunc(outputs, func(out arrow) bool {
		_, ofJob := jobAt(out.from)
		return ofJob && !s.filter.has(out.from)
	})
	in.to = cmp.Or(in.to, peer.NodeAddr)
	if s.lines != nil {
		s.printf(s.lines, "#%d %s %s <- %s\n", s.number, s.at.Std().UTC().Format("2006-01-02 15:04:05.000"), timeline.ActorName(in.to), in.text)
		for _, out := range outputs {
			s.printf(s.lines, "    %s -> %s\n", timeline.ActorName(out.from), out.text)
		}
	}
	if s.diagram != nil {
		in.text = fmt.Sprintf("(%d) %s", s.number, in.text)
		for _, a := range slices.Concat([]arrow{in}, s.traced, outputs) {
			from, to := s.participant(a.from), s.participant(a.to)
			s.printf(s.diagram, "    %s->>%s: %s\n", from, to, mermaidText(a.text))
		}
	}
}

// participant declares an actor when it first appears, and returns its name in the diagram.
func (s *printer) participant(addr peer.Addr) string {
	if s.participants[addr] == "" {
		name := "world"
		if addr != "" {
			name = timeline.ActorName(addr)
		}
		s.participants[addr] = fmt.Sprintf("p%d", len(s.participants))
		s.printf(s.diagram, "    participant %s as %s\n", s.participants[addr], mermaidText(name))
	}
	return s.participants[addr]
}

// mermaidText shortens a label, and writes as entities what Mermaid would take for syntax.
func mermaidText(text string) string {
	const maxLen = 90
	var out strings.Builder
	for _, r := range timeline.Shorten(text, maxLen) {
		if strings.ContainsRune("#;<>%&$`@", r) {
			fmt.Fprintf(&out, "#%d;", r)
		} else {
			out.WriteRune(r)
		}
	}
	return out.String()
}

// filter selects actors. The zero value selects all.
type filter struct{ job, task string }

func (f filter) has(addr peer.Addr) bool {
	if f == (filter{}) {
		return true
	}
	job, ok := jobAt(addr)
	if !ok || !f.hasJob(job) {
		return false
	}
	return f.task == "" || f.task == loop.NameIn(addr, loop.Kind{Name: "task"})
}

func (f filter) hasJob(key messages.JobKey) bool {
	named := messages.JobKey{Namespace: key.Namespace, ID: strings.TrimSuffix(f.job, "@"+key.Namespace)}
	return f.job == "" || f.job == key.ID || named == key || key.DescendsFrom(named)
}

func jobAt(addr peer.Addr) (key messages.JobKey, ok bool) {
	key.Namespace, key.ID, ok = strings.Cut(loop.NameIn(addr, loop.Kind{Name: "job"}), ":")
	return key, ok
}
