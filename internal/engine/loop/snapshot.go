package loop

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/troupe/troupe/internal/engine/codec"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/command"
	"github.com/troupe/troupe/messages/effect"
	"github.com/troupe/troupe/messages/peer"
)

type snapshot struct {
	Node     messages.Node
	Shutdown command.Shutdown
	Now      messages.Time
	Random   []byte
	LastID   uint64
	Injected peer.InjectPanic

	Records       []effect.Record
	Commit        commitState
	Retry         []*request
	Waiting, Sent []savedOutput

	Cells    []savedCell // parents first
	Standing []savedDeclaration
}

type savedCell struct {
	Kind, Name  string
	Parent      peer.Addr
	Incarnation uint64
	State       []byte
	Panics      []messages.Time
	Requests    []*request
	Watching    []peer.Addr
	Published   *codec.Box
}

type savedDeclaration struct {
	From, To peer.Addr
	Message  codec.Box
}

type savedOutput struct {
	From                 peer.Addr
	Incarnation, Request uint64
	Value                codec.Box
	UntilStored          bool
}

// Addrs lists the actors, parents before their children.
func (l *Loop) Addrs() []peer.Addr { return slices.Sorted(maps.Keys(l.cells)) }

// State returns an actor for a look at its fields, or nil. It must not be changed.
func (l *Loop) State(addr peer.Addr) Actor {
	if c := l.cells[addr]; c != nil {
		return c.actor
	}
	return nil
}

// Snapshot encodes the whole loop between two steps: actors, records, timers,
// pending requests and the random source.
func (l *Loop) Snapshot() []byte {
	random, _ := l.source.MarshalBinary() // cannot fail
	s := snapshot{
		Node: l.node, Shutdown: l.shutdown, Now: l.now, Random: random, LastID: l.lastID, Injected: l.injected,
		Commit: l.ledger.commitState, Waiting: saveOutputs(l.ledger.waiting), Sent: saveOutputs(l.ledger.sent),
	}
	var keys []string
	for owner, records := range l.ledger.records {
		for name := range records {
			keys = append(keys, RecordKey(owner, name))
		}
	}
	slices.Sort(keys)
	s.Records = l.ledger.read(keys)
	for _, r := range l.requests.timers {
		if r.owner == nil {
			s.Retry = append(s.Retry, r)
		}
	}
	for _, addr := range l.Addrs() {
		s.Cells = append(s.Cells, l.cells[addr].save())
	}
	for _, to := range slices.Sorted(maps.Keys(l.declarations)) {
		for _, d := range l.declarations.to(to) {
			s.Standing = append(s.Standing, savedDeclaration{d.from, to, codec.Pack(d.message)})
		}
	}
	return codec.Marshal(&s)
}

func (c *cell) save() savedCell {
	s := savedCell{
		Kind: c.kind.Name, Name: c.name, Incarnation: c.incarnation, State: codec.Marshal(c.actor), Panics: c.panics,
		Requests: slices.SortedFunc(maps.Values(c.slots), func(a, b *request) int { return cmp.Compare(a.ID, b.ID) }),
		Watching: slices.Sorted(maps.Keys(c.watching)),
	}
	if c.parent != nil {
		s.Parent = c.parent.addr
	}
	if c.published != nil {
		s.Published = new(codec.Pack(c.published))
	}
	return s
}

func saveOutputs(outputs []held) (saved []savedOutput) {
	for _, h := range outputs {
		saved = append(saved, savedOutput{h.From, h.Incarnation, h.Request, codec.Pack(h.Value), h.untilStored})
	}
	return saved
}

// Restore returns a loop that goes on exactly as the one that made the snapshot
// would. It needs no Boot.
func Restore(options Options, data []byte) (*Loop, error) {
	var s snapshot
	if err := codec.Unmarshal(data, &s); err != nil {
		return nil, fmt.Errorf("reading the snapshot: %w", err)
	}
	l := New(options)
	if err := l.restore(&s); err != nil {
		l.Close()
		return nil, fmt.Errorf("restoring the snapshot: %w", err)
	}
	return l, nil
}

var errShape = errors.New("its actors do not form a tree")

func (l *Loop) restore(s *snapshot) error {
	for _, saved := range s.Cells {
		if err := l.restoreCell(saved); err != nil {
			return err
		}
	}
	for i, addr := range l.Addrs() {
		for _, other := range s.Cells[i].Watching {
			l.cells[addr].context.Watch(other)
		}
	}
	l.runSystemMessages()

	for _, d := range s.Standing {
		m, err := d.Message.Message()
		from := l.cells[d.From]
		if err != nil || from == nil {
			return cmp.Or(err, errShape)
		}
		l.declarations.declare(d.From, d.To, m)
		from.context.Declare(d.To, m) // no news, so it only notes the receiver
	}

	l.node, l.shutdown, l.now, l.lastID, l.injected = s.Node, s.Shutdown, s.Now, s.LastID, s.Injected
	l.ledger.load(s.Records)
	l.ledger.commitState = s.Commit
	if l.ledger.Dirty == nil {
		l.ledger.Dirty = map[string]bool{}
	}
	l.restoreRequests(nil, s.Retry)
	var errs [2]error
	l.ledger.waiting, errs[0] = restoreOutputs(s.Waiting)
	l.ledger.sent, errs[1] = restoreOutputs(s.Sent)
	return errors.Join(errs[0], errs[1], l.source.UnmarshalBinary(s.Random))
}

func (l *Loop) restoreCell(s savedCell) error {
	i := slices.IndexFunc(l.options.Kinds, func(kind Kind) bool { return kind.Name == s.Kind })
	if i < 0 {
		return fmt.Errorf("unknown kind of actor %q", s.Kind)
	}
	kind := l.options.Kinds[i]
	parent, addr := l.cells[s.Parent], ChildAddr(s.Parent, kind, s.Name)
	if l.cells[addr] != nil || parent == nil && addr != peer.NodeAddr {
		return errShape
	}
	c := l.spawn(parent, kind, s.Name)
	c.started, c.incarnation, c.panics = true, s.Incarnation, s.Panics
	l.restoreRequests(c, s.Requests)
	if s.Published != nil {
		status, err := s.Published.Output()
		if err != nil {
			return err
		}
		c.published, _ = status.(effect.Notice)
	}
	return codec.Unmarshal(s.State, c.actor)
}

func (l *Loop) restoreRequests(owner *cell, saved []*request) {
	for _, r := range saved {
		if r != nil {
			r.owner = owner
			l.remember(r)
		}
	}
}

func restoreOutputs(saved []savedOutput) (outputs []held, err error) {
	for _, s := range saved {
		value, err := s.Value.Output()
		if err != nil {
			return nil, err
		}
		outputs = append(outputs, held{Output{s.From, s.Incarnation, s.Request, value}, s.UntilStored})
	}
	return outputs, nil
}
