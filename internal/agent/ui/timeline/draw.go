package timeline

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	words "github.com/troupe/troupe/internal/engine/timeline"
	"github.com/troupe/troupe/messages"
)

// drawing is what the template shows. Times for the script are in Unix milliseconds.
type drawing struct {
	From, To string
	Offset   int // of the zone that all times are shown in, in seconds
	Range    string
	Lanes    []drawnLane
	Chains   string // the ids of each chain's marks
	Notes    []string
	Kinds    []legendEntry
	States   []state
}

type legendEntry struct {
	Kind kind
	Name string
}

type drawnLane struct {
	ID, Class, Name, Link string
	State                 state // at the end, if that is trouble
	Bars                  []drawnBar
	Marks                 []drawnMark
}

type drawnBar struct {
	State            state
	From, To, X1, X2 string
}

type drawnMark struct {
	ID, At, X, Label string
	Kind             kind
	Reach            int
}

// leftOut is the state of a lane before the first mark that there is room for.
const leftOut state = "left out"

// Class returns the state as one word.
func (s state) Class() string { return strings.Fields(string(s))[0] }

// axis places times.
type axis struct {
	from, to messages.Time
	zone     *time.Location
}

func newAxis(events []messages.Event, options Options) axis {
	var a axis
	for i := range events {
		a.from, a.to = min(cmp.Or(a.from, events[i].At), events[i].At), max(a.to, events[i].At)
	}
	if !options.To.IsZero() {
		a.to = messages.Time(options.To.UnixNano())
	}
	if !options.From.IsZero() {
		a.from = messages.Time(options.From.UnixNano())
	}
	a.from = min(cmp.Or(a.from, a.to), a.to.Add(-time.Second))
	// One offset holds for the whole axis, so that it has no jump.
	a.zone = time.FixedZone(a.to.Std().Local().Zone())
	return a
}

func (a axis) x(at messages.Time) string {
	return strconv.FormatFloat(100*float64(min(max(at, a.from), a.to)-a.from)/float64(a.to-a.from), 'f', 2, 64) + "%"
}

func (a axis) format(at messages.Time, layout string) string {
	return at.Std().In(a.zone).Format(layout)
}

func (a axis) String() string {
	to := time.DateTime
	if a.format(a.from, time.DateOnly) == a.format(a.to, time.DateOnly) {
		to = time.TimeOnly
	}
	return a.format(a.from, time.DateTime) + " to " + a.format(a.to, to+" MST")
}

func millis(at messages.Time) string {
	return strconv.FormatFloat(float64(at/1e3)/1e3, 'f', 3, 64)
}

// shown is the part of a lane that is on the axis.
type shown struct {
	*lane
	name  string
	marks []*mark
	end   state
	// concern is 0 for a quiet lane, 1 for one with events, 2 if it had trouble, and 3 if it ends in trouble.
	concern int
	since   messages.Time // what is earlier is left out
}

// warmUp is how long checks may fail or have no result, as after any start, before that moves their lane up.
const warmUp = 10 * time.Second

// until returns the end of one of a lane's spans.
func (a axis) until(l *lane, span int) messages.Time {
	if span+1 < len(l.spans) {
		return min(l.spans[span+1].since, a.to)
	}
	return a.to
}

func (a axis) clip(l *lane) (s *shown, visible bool) {
	s = &shown{lane: l, name: words.Label(l.row.Job, l.Group, l.Index, l.Task), since: a.from}
	for _, m := range l.marks {
		if m.at >= a.from && m.at <= a.to {
			s.marks, s.concern = append(s.marks, m), max(s.concern, 1)
			if m.kind.trouble() {
				s.concern = 2
			}
		}
	}
	for i, span := range l.spans {
		if span.since > a.to {
			break
		}
		s.end = span.state
		if until := a.until(l, i); span.state == down && until >= a.from || span.state.trouble() && until.Sub(max(span.since, a.from)) > warmUp {
			if s.concern = 2; until == a.to {
				s.concern = 3
			}
		}
	}
	if s.end.trouble() && len(s.marks) == 0 { // No start excuses it.
		s.concern = 3
	}
	return s, len(s.marks) > 0 || s.end != ""
}

func (s *shown) lastAt() messages.Time {
	if len(s.marks) == 0 {
		return 0
	}
	return s.marks[len(s.marks)-1].at
}

func draw(events []messages.Event, options Options, limit limits) drawing {
	a := newAxis(events, options)
	_, offset := a.to.Std().In(a.zone).Zone()
	d := drawing{From: millis(a.from), To: millis(a.to), Offset: offset, Range: a.String(), States: []state{running, failing, unknown, stopping, starting, down}}
	d.Kinds = []legendEntry{
		{kindData, "data changed"}, {kindRender, "rendered"}, {kindRestart, "restart"}, {kindSignal, "signal"}, {kindScript, "script"},
		{kindStop, "stop"}, {kindStart, "start"}, {kindCrash, "crash"}, {kindFailure, "failure"}, {kindWarning, "warning"},
		{kindFailing, "check fails"}, {kindPassing, "check passes"}, {kindJob, "job"},
	}
	for _, note := range options.Notes {
		d.Notes = append(d.Notes, printable(note))
	}

	data, all := build(events, options.Present)
	var lanes []*shown
	for _, l := range all {
		for _, m := range l.marks {
			if limit.noQuotes {
				m.text = withoutQuotes(m.text)
			}
		}
		if s, visible := a.clip(l); visible {
			lanes = append(lanes, s)
		}
	}
	lanes = d.chooseLanes(lanes, limit.lanes)
	changes, _ := a.clip(data)
	changes.name = "Data"
	lanes = slices.Insert(lanes, 0, changes)
	d.chooseMarks(lanes, limit.marks)

	ids := idSet{}
	for _, s := range lanes {
		for _, m := range s.marks {
			m.id = ids.of(s, m)
		}
	}
	d.drawChains(lanes, ids, limit.marks)
	for i, s := range lanes {
		if drawn := a.drawLane(s, i == 0, options.Link); len(drawn.Marks)+len(drawn.Bars) > 0 {
			d.Lanes = append(d.Lanes, drawn)
		}
	}
	return d
}

// chooseLanes keeps the lanes of most concern. It puts the node's first, and then the jobs with trouble.
func (d *drawing) chooseLanes(lanes []*shown, limit int) []*shown {
	isNode := func(s *shown) int { return min(len(s.Job.ID), 1) }
	if len(lanes) > limit {
		slices.SortStableFunc(lanes, func(a, b *shown) int {
			return cmp.Or(isNode(a)-isNode(b), b.concern-a.concern, cmp.Compare(b.lastAt(), a.lastAt()))
		})
		rest, troubled := lanes[limit:], 0
		for _, s := range rest {
			troubled += s.concern / 2
		}
		d.Notes = append(d.Notes, fmt.Sprintf("%d of %d lanes are left out, %s of them with trouble. Choose one job or a shorter time to see them.",
			len(rest), len(lanes), cmp.Or(strings.TrimLeft(strconv.Itoa(troubled), "0"), "none")))
		lanes = lanes[:limit]
	}
	ofJob := map[messages.JobKey]int{}
	for _, s := range lanes {
		ofJob[s.row.Job] = max(ofJob[s.row.Job], s.concern, 1)
	}
	// Within a job, lanes of any trouble rank alike, so that they keep their places during a crash loop.
	slices.SortFunc(lanes, func(a, b *shown) int {
		return cmp.Or(
			isNode(a)-isNode(b), ofJob[b.row.Job]-ofJob[a.row.Job], cmp.Compare(a.row.Job.String(), b.row.Job.String()),
			min(len(a.Group), 1)-min(len(b.Group), 1), b.concern/2-a.concern/2,
			cmp.Compare(a.Group, b.Group), cmp.Compare(a.Index, b.Index), cmp.Compare(a.Task, b.Task), a.twin-b.twin,
		)
	})
	return lanes
}

// chooseMarks shares the limit out evenly. A lane that has more than its share keeps its latest marks.
func (d *drawing) chooseMarks(lanes []*shown, limit int) {
	dropped := 0
	bySize := slices.SortedStableFunc(slices.Values(lanes), func(a, b *shown) int { return len(a.marks) - len(b.marks) })
	for i, s := range bySize {
		if over := len(s.marks) - limit/(len(bySize)-i); over > 0 {
			s.marks, s.since = s.marks[over:], s.marks[over].at
			dropped += over
		}
		limit -= len(s.marks)
	}
	if dropped > 0 {
		d.Notes = append(d.Notes, fmt.Sprintf("%d earlier events of the busiest lanes are left out. Choose one job or a shorter time to see them.", dropped))
	}
}

// drawChains lists the chains that have a mark on the chart. It adds the first steps of each, however early, so that none lacks its root.
func (d *drawing) drawChains(lanes []*shown, ids idSet, spare int) {
	const firstSteps = 3
	var chains []string
	for _, s := range lanes {
		for _, c := range s.all {
			if !slices.ContainsFunc(c.marks, func(m *mark) bool { return m.id != "" && m.kind != kindData }) {
				continue
			}
			slices.SortStableFunc(c.marks, byTime)
			var steps []string
			for i, m := range c.marks {
				if home := s; m.id == "" && (i < firstSteps || m.cause) && spare > 0 {
					if m.kind == kindData {
						home = lanes[0]
					}
					m.id, home.marks = ids.of(home, m), append(home.marks, m)
					spare--
				}
				if m.id != "" {
					steps = append(steps, strings.TrimPrefix(m.id, idPrefix))
				}
			}
			chains = append(chains, strings.Join(steps, " "))
		}
	}
	d.Chains = strings.Join(chains, ",")
}

func (a axis) drawLane(s *shown, isData bool, link func(Lane) string) drawnLane {
	d := drawnLane{ID: hashID(fmt.Sprint(s.row, s.twin, isData)), Name: printable(s.name), Class: "task"}
	switch {
	case isData:
		d.Class = "data"
	case s.Job.ID == "":
		d.Class = "node"
	case s.Group == "":
		d.Class = "job"
	case s.twin > 0:
		d.Name += " " + printable(s.Alloc.Short())
	}
	if link != nil && !isData {
		d.Link = link(s.Lane)
	}
	if s.end.trouble() {
		d.State = s.end
	}
	bar := func(state state, from, to messages.Time) {
		if state != "" && from < to {
			d.Bars = append(d.Bars, drawnBar{state, millis(from), millis(to), a.x(from), a.x(to)})
		}
	}
	bar(leftOut, a.from, s.since)
	for i, span := range s.spans {
		bar(span.state, max(span.since, s.since), a.until(s.lane, i))
	}
	slices.SortStableFunc(s.marks, byTime)
	for _, m := range s.marks {
		label := printable(strings.Trim(m.title+": "+m.text, ": "))
		d.Marks = append(d.Marks, drawnMark{ID: m.id, At: millis(m.at), X: a.x(m.at), Kind: m.kind, Reach: m.reach, Label: a.format(m.at, "15:04:05.000 ") + label})
	}
	return d
}

const idPrefix = "tl-"

// idSet gives each mark an id that is the same in the next chart of the same events.
type idSet map[string]int

func (ids idSet) of(s *shown, m *mark) string {
	id := hashID(fmt.Sprint(s.row, m.alloc, m.at, m.title, m.text))
	if ids[id]++; ids[id] > 1 {
		id += "-" + strconv.Itoa(ids[id])
	}
	return id
}

func hashID(key string) string {
	sum := sha256.Sum256([]byte(key))
	return idPrefix + hex.EncodeToString(sum[:5])
}
