package loop

import (
	"bytes"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/command"
	"github.com/troupe/troupe/messages/effect"
	"github.com/troupe/troupe/messages/peer"
)

// specOwner is the owner of the records that hold job specs.
const specOwner peer.Addr = "spec"

var commitBackoff = Backoff{First: 100 * time.Millisecond, Max: 2 * time.Second}

// gatherDelay is how long changes that came during a commit are gathered, unless an output waits
// for them. A burst then costs a few commits, which do not compete with its effects for the disk.
const gatherDelay = 50 * time.Millisecond

// ledger is the loop's copy of the durable store. Actors read and write it at
// once; it reaches the disk one Commit at a time. A commit always takes all that
// has changed up to the end of a step, so the disk holds a state in which the
// whole tree was at rest, and never one actor's record ahead of another's.
type ledger struct {
	records map[peer.Addr]map[string][]byte
	specs   map[messages.SpecID]*messages.Job // decoded

	// waiting needs the next commit, and sent the one in flight.
	waiting, sent []held
	commitState
}

type commitState struct {
	Dirty      map[string]bool // keys that no commit has taken yet
	Request    uint64          // of the commit in flight, or 0
	Sending    []string        // its keys
	Failures   int
	Trouble    string
	BackingOff bool   // between a failed commit and its retry
	Gathering  uint64 // the timer of gatherDelay, or 0
}

// held is an output that waits for the disk.
type held struct {
	Output
	// untilStored makes it wait for a commit that succeeds. Other outputs, such as kills,
	// wait for one attempt, so that a full disk cannot stop a task from stopping.
	untilStored bool
}

// RecordKey is the key of an actor's record in the store.
func RecordKey(owner peer.Addr, name string) string { return string(owner) + "#" + name }

// SplitKey returns the owner and the name of a record.
func SplitKey(key string) (peer.Addr, string) {
	owner, name, _ := strings.Cut(key, "#")
	return peer.Addr(owner), name
}

// SpecKey is the key of a spec's record.
func SpecKey(id messages.SpecID) string { return RecordKey(specOwner, string(id)) }

func (g *ledger) load(records []effect.Record) {
	for _, r := range records {
		owner, name := SplitKey(r.Key)
		g.set(owner, name, r.Value)
	}
}

func (g *ledger) set(owner peer.Addr, name string, value []byte) {
	if value == nil {
		delete(g.records[owner], name)
		if len(g.records[owner]) == 0 {
			delete(g.records, owner)
		}
		return
	}
	if g.records[owner] == nil {
		g.records[owner] = map[string][]byte{}
	}
	g.records[owner][name] = value
}

// write sets a record, or deletes it for a nil value.
func (g *ledger) write(owner peer.Addr, name string, value []byte) {
	if !bytes.Equal(g.records[owner][name], value) {
		g.set(owner, name, value)
		g.Dirty[RecordKey(owner, name)] = true
	}
}

// erase deletes the records of an actor and of all below it.
func (g *ledger) erase(root peer.Addr) {
	for owner, records := range g.records {
		if rest, ok := strings.CutPrefix(string(owner), string(root)); ok && (rest == "" || rest[0] == '/') {
			for name := range records {
				g.write(owner, name, nil)
			}
		}
	}
}

func (g *ledger) read(keys []string) []effect.Record {
	records := make([]effect.Record, len(keys))
	for i, key := range keys {
		owner, name := SplitKey(key)
		records[i] = effect.Record{Key: key, Value: g.records[owner][name]}
	}
	return records
}

func (g *ledger) hold(h held) { g.waiting = append(g.waiting, h) }

// commit ends a step: it sends what has changed, and lets out what need not wait.
func (l *Loop) commit() {
	g := &l.ledger
	if g.Gathering != 0 && len(g.waiting) > 0 {
		l.forget(l.requests.byID[g.Gathering])
		g.Gathering = 0
	}
	switch {
	case g.Gathering != 0:
	case g.BackingOff:
		g.waiting = l.release(g.waiting, false)
	case len(g.Dirty) == 0 && g.Request == 0:
		g.waiting = l.release(g.waiting, true)
	case len(g.Dirty) == 0:
		g.sent, g.waiting = append(g.sent, g.waiting...), nil
	case g.Request == 0:
		g.Request, g.Sending = l.nextID(), slices.Sorted(maps.Keys(g.Dirty))
		g.Dirty = map[string]bool{}
		g.sent, g.waiting = g.waiting, nil
		l.outputs = append(l.outputs, Output{From: peer.NodeAddr, Request: g.Request, Value: effect.Commit{Records: g.read(g.Sending)}})
	}
}

func (l *Loop) committed(fault effect.Fault) {
	g := &l.ledger
	if fault.OK() {
		g.Failures = 0
	} else {
		for _, key := range g.Sending {
			g.Dirty[key] = true
		}
		g.Failures++
		g.BackingOff = true
		l.remember(&request{ID: l.nextID(), Slot: "commit", Due: l.now.Add(commitBackoff.delay(l.random, g.Failures))})
	}
	if fault.Text != g.Trouble {
		g.Trouble = fault.Text
		text := "the store can be written again"
		if !fault.OK() {
			text = "the store cannot be written, so running tasks go on but none starts: " + fault.Text
		}
		l.notify(peer.NodeAddr, messages.StoreStatus{Trouble: g.Trouble})
		l.notify(peer.NodeAddr, messages.Event{At: l.now, Type: messages.EventWarning, Text: text})
	}
	g.waiting = append(l.release(g.sent, fault.OK()), g.waiting...)
	g.Request, g.Sending, g.sent = 0, nil, nil
	if fault.OK() && len(g.Dirty) > 0 && len(g.waiting) == 0 {
		g.Gathering = l.nextID()
		l.remember(&request{ID: g.Gathering, Slot: "commit", Due: l.now.Add(gatherDelay)})
	}
}

// release lets held outputs out, and returns those that must go on waiting.
func (l *Loop) release(outputs []held, stored bool) (rest []held) {
	for _, h := range outputs {
		r := l.requests.byID[h.Request]
		switch {
		case h.Request != 0 && r == nil: // cancelled meanwhile
			continue
		case !stored && h.untilStored:
			rest = append(rest, h)
			continue
		case r != nil:
			r.Held = false
		}
		if reply, ok := h.Value.(command.Reply); ok && !stored {
			reply.Fault = effect.Fault{Kind: effect.Failed, Text: "the change is not on disk, and is lost if the agent ends before the store can be written again: " + l.ledger.Trouble}
			h.Value = reply
		}
		l.outputs = append(l.outputs, h.Output)
	}
	return rest
}
