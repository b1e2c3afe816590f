package templatemgr

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/troupe/troupe/internal/engine/loop"
	"github.com/troupe/troupe/messages/effect"
	"github.com/troupe/troupe/messages/peer"
)

const localWait = 5 * time.Minute

var (
	localBackoff  = loop.Backoff{First: 100 * time.Millisecond, Max: 2 * time.Second}
	remoteBackoff = loop.Backoff{First: 500 * time.Millisecond, Max: 15 * time.Second}
)

// localWatch follows a file, a variable or a built-in service.
type localWatch struct {
	Remote bool
	Index  uint64
	Retry  loop.Retry
	Pace   loop.Pace
}

// subscribe watches exactly what the last renders read.
func (m *manager) subscribe(c *loop.Context) {
	deps := map[effect.Source][]effect.Dep{}
	var lacking []effect.DepID
	for _, t := range m.Templates {
		for _, read := range t.Reads {
			if m.Failure != "" {
				break
			}
			if deps[read.Source] = append(deps[read.Source], read.Dep); read.Absent && read.Source == effect.FromVault {
				lacking = appendNew(lacking, read.ID)
			}
		}
	}
	if m.watchingData() && m.Correction.Discovered {
		for _, read := range m.Record.Settings {
			deps[read.Source] = append(deps[read.Source], read.Dep)
		}
	}
	distinct := func(source effect.Source) []effect.Dep {
		slices.SortFunc(deps[source], func(a, b effect.Dep) int { return cmp.Compare(a.ID, b.ID) })
		return slices.CompactFunc(deps[source], func(a, b effect.Dep) bool { return a.ID == b.ID })
	}
	c.Declare(peer.ConsulAddr, peer.WantData{Deps: distinct(effect.FromConsul), Running: m.Order.Running != 0})
	if m.scope(c).Task.Vault != nil {
		c.Declare(peer.VaultAddr, peer.WantData{Deps: distinct(effect.FromVault), OneStart: c.Name() == Secrets, Lacking: lacking})
	}
	m.watchLocal(c, distinct(effect.FromNode))
}

func (m *manager) watchLocal(c *loop.Context, deps []effect.Dep) {
	for _, id := range slices.Sorted(maps.Keys(m.Local)) {
		if _, wanted := slices.BinarySearchFunc(deps, id, func(d effect.Dep, id effect.DepID) int { return cmp.Compare(d.ID, id) }); !wanted {
			c.Cancel(fetchSlot.For(string(id)))
			delete(m.Local, id)
			delete(m.Answers[effect.FromNode], id)
		}
	}
	for _, dep := range deps {
		if m.Local[dep.ID] == nil {
			m.Local[dep.ID] = &localWatch{Remote: dep.Remote}
		}
		if w, slot := m.Local[dep.ID], fetchSlot.For(string(dep.ID)); w.Retry.Due(c, slot) {
			c.Do(slot, effect.Fetch{Dep: dep.ID, Index: w.Index, Wait: localWait})
		}
	}
}

func (m *manager) onFetched(c *loop.Context, result effect.Fetched) {
	_, key := c.Slot()
	id := effect.DepID(key)
	w, answers := m.Local[id], map[effect.DepID]peer.Answer{}
	maps.Copy(answers, m.Answers[effect.FromNode])
	answers[id] = answers[id].After(result)
	if w.Index = result.Index; result.OK() {
		w.Retry = loop.Retry{At: w.Pace.Next(c.Now())}
	} else if w.Remote {
		w.Retry.Fail(c, remoteBackoff)
	} else {
		w.Retry.Fail(c, localBackoff)
	}
	m.onAnswers(c, effect.FromNode, answers)
}

// onAnswers notes which templates the new answers touch, for wait and for the record.
func (m *manager) onAnswers(c *loop.Context, source effect.Source, answers map[effect.DepID]peer.Answer) {
	old := m.Answers[source]
	m.Answers[source], m.WatchMoved = answers, true
	for i := range m.Templates {
		t := &m.Templates[i]
		for _, read := range t.Reads {
			answer := answers[read.ID]
			if answer.Fault.Kind == effect.Fatal {
				m.Failure = cmp.Or(m.Failure, m.title(c, i)+" cannot read "+read.Label+": "+answer.Fault.Text)
			}
			if answer.Rev == "" || answer.Rev == old[read.ID].Rev || read.Rev == "" || answer.Rev == read.Rev {
				continue
			}
			t.ChangedAt, t.LatestAt = cmp.Or(t.ChangedAt, c.Now()), c.Now()
			t.Changed, t.DataAt = appendNew(t.Changed, read.Label), c.Now()
			if source == effect.FromVault && read.Setting && answer.UseBy == 0 {
				m.SecretChanges++
			}
		}
		if !m.outdated(t) && !c.Busy(renderSlot) { // it changed back
			t.ChangedAt, t.LatestAt = 0, 0
		}
	}
}
