package templatemgr

import (
	"cmp"
	"slices"
	"time"

	"github.com/troupe/troupe/internal/engine/loop"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/effect"
)

// A task that a bad value has crashed should not wait out a delay once the value
// is corrected. Only settings count: a list of services changes because of the failure
// itself, and would cancel every delay.

var discoverBackoff = loop.Backoff{First: 250 * time.Millisecond, Max: time.Minute}

// correction is the wait of a task that has ended for a setting to change.
type correction struct {
	Settings   []effect.Read // that it last ran with, until they are saved
	Discovered bool          // the world knows their requests
	Retry      loop.Retry
	By         messages.Cause // the first change that was seen
}

// corrected reports whether a file has been rendered from other settings than the last run had.
func (m *manager) corrected(c *loop.Context) (corrected bool) {
	for i, spec := range m.scope(c).Task.Templates {
		t, f := &m.Templates[i], &m.Record.Files[i]
		if m.ReadyFor != 0 {
			t.StartedBehind = f.Withheld != ""
		}
		if f.Withheld != "" || !t.Complete {
			continue
		}
		if m.ReadyFor != 0 || m.Order.Running != 0 && !m.Order.Unproven && (m.Order.Seen[i] == f.Rev || spec.ChangeMode == messages.ChangeNoop) {
			t.Tried, t.TriedRev = t.Reads, f.Rev
		}
		corrected = corrected || f.Rev != t.TriedRev && slices.ContainsFunc(t.Tried, func(old effect.Read) bool {
			return old.Setting && slices.ContainsFunc(t.Reads, func(read effect.Read) bool { return read.ID == old.ID && read.Rev != old.Rev })
		})
	}
	return corrected
}

// triedSettings leaves out Vault's, which cannot be read once the task's token is revoked.
func (m *manager) triedSettings() (settings []effect.Read) {
	for i, t := range m.Templates {
		if t.Tried == nil || t.StartedBehind && m.Record.Files[i].Withheld != "" { // what was kept from its start is no correction
			t.Tried = t.Reads
		}
		settings = appendSettings(settings, t.Tried)
	}
	return settings
}

func appendSettings(settings, reads []effect.Read) []effect.Read {
	for _, read := range reads {
		if read.Setting && read.Source != effect.FromVault {
			settings = append(settings, read)
		}
	}
	return settings
}

func (m *manager) watchingData() bool { return m.Order.WatchData && !m.Order.Active }

// awaitCorrection reports whether a setting differs from what the task last ran with.
func (m *manager) awaitCorrection(c *loop.Context) (corrected bool) {
	w := &m.Correction
	if w.Settings != nil {
		m.Record.Settings, w.Settings = w.Settings, nil
	}
	unknown := !w.Discovered
	for i := range m.Record.Settings {
		read := &m.Record.Settings[i]
		answer := m.answer(*read)
		if read.Rev == "" {
			read.Rev = answer.Rev
		}
		if answer.Rev != "" && answer.Rev != read.Rev {
			corrected, w.By = true, cmp.Or(w.By, messages.Cause{At: c.Now(), Kind: messages.CauseData, Text: read.Label + " changed"})
		}
		unknown = unknown || answer.Fault.Kind == effect.NotFound
	}
	if unknown && w.Retry.Due(c, discoverSlot) {
		eff := m.scope(c).Render()
		for i := range eff.Templates {
			eff.Templates[i].Have, eff.Templates[i].Write = m.Record.Files[i].File, effect.WriteNever
		}
		c.Do(discoverSlot, eff)
	}
	return corrected
}

func (m *manager) onDiscovered(c *loop.Context, result effect.Rendered) {
	w := &m.Correction
	w.Retry.Fail(c, discoverBackoff) // should another be needed
	if w.Discovered = w.Discovered || result.OK(); m.Record.Settings == nil && result.OK() {
		// The agent that knew them is gone, so the settings count as they are now.
		for _, template := range result.Templates {
			m.Record.Settings = appendSettings(m.Record.Settings, template.Reads)
		}
	}
}
