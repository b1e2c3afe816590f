package journal

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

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
	lines, diagram *bufio.Writer // nil if not wanted
	participants   map[peer.Addr]string
	// filtered is set if a filter is in use. Matches are then counted even if nothing is printed.
	filtered bool
	matches  int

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
		filter: filter{options.Job, options.Task}, from: options.From, filtered: options.Job != "" || options.Task != "" || options.From != 0,
		participants: map[peer.Addr]string{},
	}
	if options.Timeline != nil {
		s.lines = bufio.NewWriter(options.Timeline)
	}
	if options.Mermaid != nil {
		s.diagram = bufio.NewWriter(options.Mermaid)
		fmt.Fprintln(s.diagram, "sequenceDiagram")
		s.participant("")
	}
	return s
}

// err returns the first failed write, which a bufio.Writer remembers.
func (s *printer) err() error {
	for _, w := range []*bufio.Writer{s.lines, s.diagram} {
		if w != nil {
			if _, err := w.Write(nil); err != nil {
				return err
			}
		}
	}
	return nil
}

func (s *printer) flush() (err error) {
	if s.err() != nil {
		return nil // reported already
	}
	for _, w := range []*bufio.Writer{s.lines, s.diagram} {
		if w != nil {
			err = errors.Join(err, w.Flush())
		}
	}
	return err
}

func (s *printer) note(text string) (clean string) {
	clean = timeline.Clean(text)
	if s.lines != nil {
		fmt.Fprintf(s.lines, "-- %s\n", clean)
	}
	if s.diagram != nil {
		fmt.Fprintf(s.diagram, "    Note over %s: %s\n", s.participant(""), mermaidText(clean))
	}
	return clean
}

func (s *printer) begin(st step) { s.number, s.at, s.traced = st.number, st.input.At, s.traced[:0] }

func (s *printer) hidden() bool {
	return s.number < s.from || s.lines == nil && s.diagram == nil && !s.filtered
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
		fmt.Fprintf(s.lines, "#%d %s %s <- %s\n", s.number, s.at.Std().UTC().Format("2006-01-02 15:04:05.000"), timeline.ActorName(in.to), in.text)
		for _, out := range outputs {
			fmt.Fprintf(s.lines, "    %s -> %s\n", timeline.ActorName(out.from), out.text)
		}
	}
	if s.diagram != nil {
		in.text = fmt.Sprintf("(%d) %s", s.number, in.text)
		for _, a := range slices.Concat([]arrow{in}, s.traced, outputs) {
			from, to := s.participant(a.from), s.participant(a.to)
			fmt.Fprintf(s.diagram, "    %s->>%s: %s\n", from, to, mermaidText(a.text))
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
		fmt.Fprintf(s.diagram, "    participant %s as %s\n", s.participants[addr], mermaidText(name))
	}
	return s.participants[addr]
}

// mermaidText shortens a label, and writes as entities what Mermaid would take for syntax.
func mermaidText(text string) string {
	const maxLen = 90
	var out strings.Builder
	for i, r := range []rune(text) {
		switch {
		case i == maxLen:
			return out.String() + "..."
		case strings.ContainsRune("#;<>%&$`@", r):
			fmt.Fprintf(&out, "#%d;", r)
		default:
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
	task, _ := ancestor(addr, "task")
	return f.task == "" || f.task == task
}

func (f filter) hasJob(key messages.JobKey) bool {
	if f.job == "" || f.job == key.ID || f.job == key.ID+"@"+key.Namespace {
		return true
	}
	cut := max(strings.LastIndex(key.ID, "/periodic-"), strings.LastIndex(key.ID, "/dispatch-"))
	return cut > 0 && f.hasJob(messages.JobKey{Namespace: key.Namespace, ID: key.ID[:cut]})
}

func jobAt(addr peer.Addr) (key messages.JobKey, ok bool) {
	name, ok := ancestor(addr, "job")
	key.Namespace, key.ID, _ = strings.Cut(name, ":")
	return key, ok
}

// ancestor returns the name of the actor of a kind at or above addr.
func ancestor(addr peer.Addr, kind string) (string, bool) {
	for segment := range strings.SplitSeq(string(addr), "/") {
		if strings.HasPrefix(segment, kind+":") {
			return loop.NameOf(peer.Addr(segment)), true
		}
	}
	return "", false
}
