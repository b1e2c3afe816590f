// Package templatemgr is the actor that keeps one task's templates rendered, and
// decides how the task learns of a change.
//
// It compares three things, and so needs no queue of changes that could be lost:
// the data that each render read with the data that the watches have now, and the
// files on disk with the files that the running task has seen.
package templatemgr

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"maps"
	"slices"

	"github.com/troupe/troupe/internal/engine/loop"
	"github.com/troupe/troupe/internal/job/taskenv"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/effect"
	"github.com/troupe/troupe/messages/peer"
)

// Kind makes template managers. A task has at most two: one with no name, and one called [Secrets].
var Kind = loop.Kind{Name: "templates", New: func() loop.Actor { return new(manager) }}

const (
	renderSlot   loop.Slot = "render"
	discoverSlot loop.Slot = "discover" // a render that only finds out what an ended task's templates read
	fetchSlot    loop.Slot = "fetch"    // for each dep that the node itself answers
)

// record is what outlives an incarnation.
type record struct {
	Boot  string // the boot in which the files were last known to be there
	Files []file
	// DirsLost is the order's, as of the last time that Files took it into account.
	DirsLost int `json:",omitempty"`
	// Edition is the last run for which render_templates has had the secrets fetched anew.
	Edition int `json:",omitempty"`
	// Nested is set by a start. A run that began without it is taskenv.Scope.Flat. Its
	// templates must see what they saw then, or the difference would restart it.
	Nested bool `json:",omitempty"`
	// Settings are those that a task which has failed last ran with.
	Settings []effect.Read `json:",omitempty"`
}

// file is the last complete render of a template.
type file struct {
	effect.File
	Text  string // a hash of the template that it came from
	Cause string // what made it differ from the one before
	// ChangedAt is when that happened, and is 0 for the first file. RenderedAt is when the file followed.
	ChangedAt  messages.Time `json:",omitempty"`
	RenderedAt messages.Time `json:",omitempty"`
	// Edited is set from a change of the text until the task has seen its render.
	Edited bool
	// MaybeMissing is set after a reboot or the loss of the task's directories.
	MaybeMissing bool `json:"Doubtful"`
	// Withheld names a newer render, or a failure to render, that waits for the task's turn.
	Withheld effect.Rev `json:",omitempty"`

	// Leases are the credentials in the newest render. UseBy is when the first of those
	// that they have replaced is about to expire, for as long as the task may have it.
	Leases []lease       `json:",omitempty"`
	UseBy  messages.Time `json:",omitempty"`
}

// template is the state of one template in this incarnation.
type template struct {
	Text  string // a hash of its spec
	Reads []effect.Read
	// Complete says that the last render made a file, and Watched that all its reads
	// were being watched by then.
	Complete, Watched bool
	// Force renders it whatever its data says. IgnoreLast also ignores the last render.
	Force, IgnoreLast bool
	Fault             effect.Fault
	Retry             loop.Retry

	// ChangedAt and LatestAt are the first and the last change since the last render.
	ChangedAt, LatestAt messages.Time
	Changed             []string      // labels of what they were changes of
	DataAt              messages.Time // the latest of those that were changes of data

	Token effect.Rev // that the last render was made with
	// Expiring says that its file's UseBy has passed.
	Expiring bool
	// Tried is what went into TriedRev, the last file that a run has had.
	Tried    []effect.Read
	TriedRev effect.Rev
	// StartedBehind says that the last run began while a newer render was withheld.
	StartedBehind bool
}

// rendering is a template in the render that is in flight.
type rendering struct {
	Index   int
	Text    string
	Watched bool
	Token   effect.Rev
}

type manager struct {
	Record    record
	Order     peer.TemplateOrder
	Templates []template
	Answers   map[effect.Source]map[effect.DepID]peer.Answer
	Local     map[effect.DepID]*localWatch

	Rendering   []rendering
	WatchMoved  bool // a watch has moved since that render was asked for
	Failure     string
	FailedAfter messages.Cause
	Executed    bool // as in the report
	// Addresses are those of the node and of the ports, which templates can read from the environment.
	Addresses []string
	Meta      map[string]string // the node's, likewise
	// Identities is the latest that an order has named.
	Identities effect.Rev

	Flushed  bool // a render has been asked for since the order named the run that is starting
	ReadyFor int
	Decision *decision
	// WithheldAt is when a start first found a render withheld.
	WithheldAt messages.Time

	Correction    correction
	SecretChanges int
}

func (m *manager) Receive(c *loop.Context, msg peer.Message) {
	switch msg := msg.(type) {
	case peer.Started:
		m.recover(c)
	case peer.TemplateOrder:
		m.onOrder(c, msg)
	case peer.DataState:
		m.onAnswers(c, msg.Source, msg.Answers)
	case effect.Fetched:
		m.onFetched(c, msg)
	case effect.Rendered:
		if slot, _ := c.Slot(); slot == discoverSlot {
			m.onDiscovered(c, msg)
		} else {
			m.onRendered(c, msg)
		}
	}
}

func (m *manager) recover(c *loop.Context) {
	m.Answers = map[effect.Source]map[effect.DepID]peer.Answer{}
	m.Local = map[effect.DepID]*localWatch{}
	loop.Load(c, "files", &m.Record)
}

func (m *manager) onOrder(c *loop.Context, order peer.TemplateOrder) {
	old := m.Order
	m.Order = order
	scope := m.scope(c)
	specs := scope.Task.Templates
	if m.Templates == nil {
		m.Templates = make([]template, len(specs))
		m.Record.Files = append(m.Record.Files, make([]file, len(specs)-len(m.Record.Files))...)
	}
	lost := m.Record.Boot != c.Node().BootID || m.Record.DirsLost != order.DirsLost
	m.Record.Boot, m.Record.DirsLost = c.Node().BootID, order.DirsLost
	newStart := order.Starting != old.Starting && order.Starting != 0
	if newStart || order.Starting == 0 {
		m.Flushed, m.ReadyFor, m.WithheldAt = false, 0, 0
	}
	newEnv := newStart && !m.Record.Nested
	m.Record.Nested = m.Record.Nested || newStart
	anew := newStart && scope.Task.Restart.RenderTemplates && order.Starting > 1
	if anew {
		m.Record.Edition = order.Starting
	}
	renewed := order.Identities != "" && order.Identities != m.Identities
	m.Identities = cmp.Or(order.Identities, m.Identities)
	if old.Active && !order.Active {
		m.Correction = correction{Settings: m.triedSettings()}
	}
	for i, spec := range specs {
		t, f := &m.Templates[i], &m.Record.Files[i]
		f.MaybeMissing = f.MaybeMissing || lost && f.Rev != ""
		before := t.Text
		if order.Spec != old.Spec {
			sum := sha256.Sum256([]byte(spec.Data))
			t.Text = hex.EncodeToString(sum[:8])
		}
		switch {
		case !order.Active:
			*t = template{Text: t.Text}
		case old.Active && t.Text != before, !old.Active && f.Rev != "" && t.Text != f.Text:
			t.Force, t.Changed = true, appendNew(t.Changed, "the template's text")
		case anew:
			t.Force, t.IgnoreLast = true, f.Withheld == "" || !order.Withhold
		case spec.Once && m.present(i) && t.Text == f.Text && t.Reads == nil:
		case !old.Active, lost, order.Repair > old.Repair:
			t.Force = true
		case order.Token != old.Token:
			if t.Force = true; old.Token != "" {
				t.Changed = appendNew(t.Changed, "the Vault token")
			}
		case renewed:
			if t.Force = true; old.Identities != "" {
				t.Changed = appendNew(t.Changed, "the task's identity")
			}
		}
		// The environment may have new values of the task's secrets.
		t.Force = t.Force || newStart && len(scope.Task.Secrets) > 0 && !spec.Once
		t.Force = t.Force || newEnv && f.Rev != "" || order.Active && old.Withhold && !order.Withhold && f.Withheld != ""
	}
	if !order.Active {
		m.Failure, m.FailedAfter = "", messages.Cause{}
	}
}

func (m *manager) Settle(c *loop.Context) {
	if m.Templates == nil {
		return
	}
	var report peer.TemplateReport
	m.followNode(c)
	m.applyOutcomes(c)
	if m.Order.Active && m.Failure == "" {
		report.Expiring = m.expiring(c)
		// The decision comes first, so that data that keeps changing cannot delay it.
		report.Change, report.Behind = m.decide(c), m.behind(c)
		m.render(c)
		report.Waiting, report.Stale, report.Unwritable = m.explain(c)
		report.Held = m.held(c)
		report.Withheld, report.Splay = m.withheld(c)
		report.Corrected = m.corrected(c)
	} else if m.watchingData() {
		if report.Corrected = m.awaitCorrection(c); report.Corrected {
			report.Correction = m.Correction.By
		}
	}
	m.Executed = m.Executed || m.readAllOfRun()
	report.FailedAfter = m.FailedAfter
	report.SecretChanges, report.Executed, report.Statuses = m.SecretChanges, m.Executed, m.statuses(c)
	if report.ReadyFor, report.Failure = m.ReadyFor, m.Failure; m.ReadyFor != 0 {
		report.Files = m.revs()
	}
	if c.Name() == Secrets {
		report = m.keepSecrets(c, report)
	}
	m.subscribe(c)
	loop.Save(c, "files", &m.Record)
	c.Declare(c.Parent(), report)
}

// readAllOfRun reports whether the latest renders have read all the data that the task has in its files.
func (m *manager) readAllOfRun() bool {
	for i, f := range m.Record.Files {
		if !m.Templates[i].Complete || f.Withheld != "" || m.Order.Running != 0 && m.Order.Seen[i] != f.Rev {
			return false
		}
	}
	return true
}

func (m *manager) statuses(c *loop.Context) []messages.TemplateStatus {
	scope, statuses := m.scope(c), make([]messages.TemplateStatus, len(m.Templates))
	for i, f := range m.Record.Files {
		s, reads := &statuses[i], m.Templates[i].Reads
		s.Destination, s.RenderedAt = scope.Resolve(scope.Task.Templates[i].Destination), f.RenderedAt
		if f.ChangedAt != 0 {
			s.Cause, s.ChangedAt = f.Cause, f.ChangedAt
		}
		for _, read := range reads[:min(len(reads), messages.MaxWatchesShown)] {
			s.Watches = append(s.Watches, read.Label)
		}
		slices.Sort(s.Watches)
		s.MoreWatches = len(reads) - len(s.Watches)
	}
	return statuses
}

func (m *manager) followNode(c *loop.Context) {
	addresses := []string{c.Node().Address}
	for _, port := range m.Order.Placement.Ports {
		addresses = append(addresses, port.IP)
	}
	changed := func(what string) {
		for i, spec := range m.scope(c).Task.Templates {
			if t := &m.Templates[i]; m.Order.Active && m.Addresses != nil && !spec.Once {
				t.Force, t.Changed = true, appendNew(t.Changed, what)
			}
		}
	}
	if !slices.Equal(addresses, m.Addresses) {
		changed("the node's address")
	}
	if !maps.Equal(c.Node().Meta, m.Meta) {
		changed("the node's meta")
	}
	m.Addresses, m.Meta = addresses, c.Node().Meta
}

func (m *manager) scope(c *loop.Context) taskenv.Scope {
	flat := !m.Record.Nested
	scope := taskenv.NewScope(taskenv.NodeOfRun(c.Node(), flat), c.Spec(m.Order.Spec), m.Order.Placement, m.Order.Task)
	if scope.Flat = flat; c.Name() == Secrets {
		return scope.OfSecrets()
	}
	return scope
}

// present reports whether a template's file is known to be on disk.
func (m *manager) present(i int) bool {
	f := m.Record.Files[i]
	return f.Rev != "" && !f.MaybeMissing
}

func (m *manager) revs() []effect.Rev {
	revs := make([]effect.Rev, len(m.Record.Files))
	for i, f := range m.Record.Files {
		revs[i] = f.Rev
	}
	return revs
}

func (m *manager) answer(read effect.Read) peer.Answer {
	return m.Answers[read.Source][read.ID]
}

// outdated reports whether a watch has other data than the template last read.
func (m *manager) outdated(t *template) bool {
	return slices.ContainsFunc(t.Reads, func(read effect.Read) bool {
		answer := m.answer(read)
		// NotFound: the world has lost the request, and only a render can give it again.
		return answer.Rev != "" && answer.Rev != read.Rev || answer.Fault.Kind == effect.NotFound
	})
}

// awaitsFirstAnswer reports whether a watch of the template has yet to answer.
func (m *manager) awaitsFirstAnswer(t *template) bool {
	return slices.ContainsFunc(t.Reads, func(read effect.Read) bool { return m.answer(read) == peer.Answer{} })
}

// catchingUp reports whether the last render may still be out of date.
// The world may hold an old answer that nobody was watching, so a render counts
// only once the watches agree with it, or if they were running when it was made.
func (m *manager) catchingUp(t *template) bool {
	return t.Retry.Failures == 0 && slices.ContainsFunc(t.Reads, func(read effect.Read) bool {
		answer := m.answer(read)
		return answer.Fault.OK() && (read.Rev == "" || answer.Rev == "" || answer.Rev != read.Rev && !t.Watched)
	})
}

// matchesWatches reports whether every watch has the same data that the template last read.
func (m *manager) matchesWatches(t *template) bool {
	return !slices.ContainsFunc(t.Reads, func(read effect.Read) bool { return read.Rev != "" && m.answer(read).Rev != read.Rev })
}

// applyOutcomes acts on renders whose data the watches have confirmed. A template that
// cannot be executed fails the task in its turn, and one with once = true stops watching.
func (m *manager) applyOutcomes(c *loop.Context) {
	for i, spec := range m.scope(c).Task.Templates {
		switch t := &m.Templates[i]; {
		case t.Force || c.Busy(renderSlot):
		case t.Fault.Kind == effect.Fatal && m.matchesWatches(t) && m.keepsFile(i) && m.present(i):
			m.Record.Files[i].Withheld = fingerprint(t.Reads)
		case t.Fault.Kind == effect.Fatal && m.matchesWatches(t):
			t.Tried = t.Reads
			if m.Failure == "" && len(t.Changed) > 0 {
				m.FailedAfter = messages.Cause{At: cmp.Or(t.DataAt, c.Now()), Kind: messages.CauseData, Text: whatChanged(t.Changed, nil)}
				m.Failure = m.FailedAfter.Text + ", and then " + t.Fault.Text
			}
			m.Failure = cmp.Or(m.Failure, t.Fault.Text)
		case spec.Once && t.Complete && (t.Watched || m.matchesWatches(t)):
			t.Reads = nil
		}
	}
}
