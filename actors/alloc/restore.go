package alloc

import (
	"cmp"

	"github.com/troupe/troupe/internal/engine/codec"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/peer"
)

// RecordName is the name of an allocation's one record.
const RecordName = "alloc"

// Abandon changes an allocation's saved record, which may be nil, to that of a finished one, so that nothing is
// released for it. One that was ending by itself, or whose work is done, ends as it would have. Any other is cut short for a reason.
func Abandon(saved []byte, done bool, reason string, now messages.Time) (changed []byte, end peer.AllocReport, cutShort bool, err error) {
	a := alloc{Record: record{Phase: running, Rounds: map[string]int{}}}
	r := &a.Record
	if saved != nil {
		err = codec.Unmarshal(saved, r)
	}
	switch {
	case r.Phase != running && r.ToRestart == nil:
	case done:
		r.Reason = workDone
	default:
		r.Reason, cutShort = reason, true
	}
	r.Phase, r.FinishedAt, r.PendingRestart, r.ToRestart, r.Interrupted = finished, cmp.Or(r.FinishedAt, now), nil, nil, nil
	end = peer.AllocReport{State: a.state(), Reason: r.Reason, FinishedAt: r.FinishedAt, Prepared: r.Prepared || r.Inherited, NeverRan: !r.Began, TimedOut: r.TimedOut}
	return codec.Marshal(r), end, cutShort, err
}
