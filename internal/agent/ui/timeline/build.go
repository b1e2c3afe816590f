package timeline

import (
	"cmp"
	"slices"

	"github.com/troupe/troupe/messages"
)

// builder sorts events into lanes, in time that is linear in their number.
type builder struct {
	data  *lane
	lanes []*lane
	rows  map[Lane][]*lane

	lives   map[Lane]*life
	ordered []*life
	tasks   map[messages.AllocID][]*life
	ofJob   map[messages.JobKey][]*life

	count   int // of marks
	changes map[moment][]*mark
	reached map[reach]bool
}

func whose(e *messages.Event) Lane {
	return Lane{Job: e.Job, Group: e.Group, Index: e.Index, Task: e.Task, Alloc: e.Alloc}
}

// rowOf returns what a task shares with its replacements. The children of a job share its rows.
func rowOf(who Lane) Lane {
	who.Job, who.Alloc = who.Job.Family(), ""
	return who
}

// build returns the lane of the data, and all others.
func build(events []messages.Event, present []Task) (data *lane, lanes []*lane) {
	b := &builder{
		data: &lane{}, rows: map[Lane][]*lane{}, lives: map[Lane]*life{}, tasks: map[messages.AllocID][]*life{},
		ofJob: map[messages.JobKey][]*life{}, changes: map[moment][]*mark{}, reached: map[reach]bool{},
	}
	for i := range events {
		if e := &events[i]; e.Task != "" {
			b.life(whose(e)).survey(e)
		}
	}
	for _, task := range present {
		b.life(task.Lane).decide(task.Runs)
	}
	// A life that ran before the first event gets its lane before those that may follow it.
	for _, ranBefore := range []bool{true, false} {
		for _, l := range b.ordered {
			if l.ranBefore == ranBefore {
				b.place(l)
			}
		}
	}
	for i := range events {
		b.add(&events[i])
	}
	for _, task := range present {
		if l := b.lives[task.Lane]; task.state().trouble() && cmp.Or(l.lane.current, l) == l {
			l.lane.enter(task.Since, task.state())
		}
	}
	for _, l := range append(b.lanes, b.data) {
		slices.SortStableFunc(l.marks, byTime)
	}
	return b.data, b.lanes
}

func (b *builder) life(who Lane) *life {
	l := b.lives[who]
	if l == nil {
		l = &life{Lane: who}
		b.lives[who], b.ordered = l, append(b.ordered, l)
		b.tasks[who.Alloc], b.ofJob[who.Job] = append(b.tasks[who.Alloc], l), append(b.ofJob[who.Job], l)
	}
	return l
}

// place lets a life continue the lane of its row that was last in use, of those that are free.
func (b *builder) place(l *life) {
	row := b.rows[rowOf(l.Lane)]
	for _, other := range row[max(len(row)-lookBack, 0):] {
		if l.follows(other.last) && (l.lane == nil || other.last.lastEnd > l.lane.last.lastEnd) {
			l.lane = other
		}
	}
	if l.lane == nil {
		l.lane = b.newLane(l.Lane)
	}
	// One that never ran does not free the lane of one that still does.
	if l.lane.last == nil || !l.lane.last.runs {
		l.lane.last, l.lane.Lane = l, l.Lane
	}
	b.count++
	l.number = b.count
	if l.ranBefore {
		l.lane.current = l
		l.lane.enter(0, running)
	}
}

func (b *builder) newLane(who Lane) *lane {
	row := rowOf(who)
	l := &lane{Lane: who, row: row, twin: len(b.rows[row])}
	b.lanes, b.rows[row] = append(b.lanes, l), append(b.rows[row], l)
	return l
}

func (b *builder) add(e *messages.Event) {
	lives := b.tasks[e.Alloc]
	switch {
	case e.Task != "":
		lives = []*life{b.lives[whose(e)]}
	case e.Alloc == "" || len(lives) == 0:
		b.addWithoutTask(e)
		return
	}
	// What happens to an allocation shows in the lane of each task that has not finished.
	busy := slices.ContainsFunc(lives, func(l *life) bool { return !l.finished })
	for _, l := range lives {
		if !l.finished || !busy {
			m := b.mark(e)
			l.lane.add(l, e, m)
			b.link(l.lane, e, m)
		}
	}
}

// addWithoutTask adds an event of the node, of a job, or of an allocation that has not got as far as its tasks.
func (b *builder) addWithoutTask(e *messages.Event) {
	row := rowOf(whose(e))
	if len(b.rows[row]) == 0 {
		b.newLane(row)
	}
	l := b.rows[row][0]
	l.marks = append(l.marks, b.mark(e))
	if e.Type != messages.EventJob || e.Text != "stopping" {
		return
	}
	// A task that has failed has no event when its job is stopped, and is no longer missed.
	for _, of := range b.ofJob[e.Job] {
		if of.lane.current == of && of.lane.state() == down {
			of.lane.enter(e.At, "")
			of.lane.open = nil
		}
	}
	b.ofJob[e.Job] = slices.DeleteFunc(b.ofJob[e.Job], func(of *life) bool { return of.lane.current != nil && of.number < of.lane.current.number })
}

func (b *builder) mark(e *messages.Event) *mark {
	b.count++
	m := &mark{at: e.At, kind: kindOf(e), title: string(e.Type), text: e.Text, alloc: e.Alloc, order: 2 * b.count}
	if parent := e.Job.Family(); parent != e.Job {
		m.text += " (" + e.Job.ID[len(parent.ID)+1:] + ")"
	}
	return m
}
