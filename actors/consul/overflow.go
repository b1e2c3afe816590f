package consul

import (
	"slices"
	"strconv"
	"time"

	"github.com/troupe/troupe/internal/engine/loop"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/effect"
	"github.com/troupe/troupe/messages/peer"
)

const (
	pollSlot loop.Slot = "poll" // for each poller

	batchSize = 32
	// roundEvery is the least time between two rounds of polls.
	roundEvery = 750 * time.Millisecond
	// fullRoundEvery bounds the harm of a change that a cover did not see.
	fullRoundEvery = time.Minute
)

// overflow follows the watches beyond the budget. Keys share a blocking query on
// their prefix, and are polled only when that moves. The rest are polled each round.
type overflow struct {
	Polled  set[effect.DepID]
	Queue   []effect.DepID
	Batches map[string][]effect.DepID // in flight, by poller

	Due             bool // there is a reason for a round
	RoundAt, FullAt messages.Time
}

func (w *watches) overflow(c *loop.Context, id effect.DepID) {
	o := &w.Overflow
	if len(o.Polled) == 0 {
		o.FullAt = c.Now().Add(fullRoundEvery)
	}
	o.Polled[id] = true
	o.Due = !w.cover(c, w.All[id]) || o.Due
	w.enqueue(id)
}

// cover puts a watch under the narrowest wider one that exists or can be afforded.
// The last place is kept for the widest, which can stand in for any key.
func (w *watches) cover(c *loop.Context, x *watch) bool {
	_, covers, _ := budget(c)
	for i, id := range x.Wider {
		if w.All[id] == nil {
			if i < len(x.Wider)-1 && w.Covers >= covers-1 {
				continue
			}
			w.All[id] = &watch{IsCover: true, Subscribers: set[peer.Addr]{}}
			if !w.block(c, id) {
				delete(w.All, id)
				continue
			}
		}
		if w.All[id].IsCover {
			x.Cover = id
			w.All[id].Members++
			return true
		}
	}
	return false
}

func (w *watches) enqueue(id effect.DepID) {
	if x := w.All[id]; !x.Queued {
		x.Queued = true
		w.Overflow.Queue = append(w.Overflow.Queue, id)
	}
}

func (w *watches) poll(c *loop.Context) {
	o := &w.Overflow
	if len(o.Polled) == 0 {
		return
	}
	if len(o.Queue) == 0 && len(o.Batches) == 0 && (o.Due && c.Passed(o.RoundAt) || c.Passed(o.FullAt)) {
		w.round(c)
	}
	_, _, pollers := budget(c)
	for n := 0; n < pollers && len(o.Queue) > 0; n++ {
		poller := strconv.Itoa(n)
		if o.Batches[poller] != nil {
			continue
		}
		size := min(len(o.Queue), batchSize)
		o.Batches[poller], o.Queue = slices.Clone(o.Queue[:size]), o.Queue[size:]
		c.Do(pollSlot.For(poller), w.batch(c, o.Batches[poller]))
	}
	if len(o.Batches) == 0 { // the round found nothing to poll
		c.Passed(o.FullAt)
	}
}

func (w *watches) batch(c *loop.Context, ids []effect.DepID) effect.Poll {
	poll := effect.Poll{Deps: ids}
	for _, id := range ids {
		if loss := w.refusal(c, w.All[id]); loss != effect.NoLoss {
			if poll.Refuse == nil {
				poll.Refuse = map[effect.DepID]effect.Loss{}
			}
			poll.Refuse[id] = loss
		}
	}
	return poll
}

// round queues what may have changed. No poll is in flight.
func (w *watches) round(c *loop.Context) {
	o := &w.Overflow
	full := c.Now() >= o.FullAt
	if o.Due, o.RoundAt = false, c.Now().Add(roundEvery); full {
		o.FullAt = c.Now().Add(fullRoundEvery)
	}
	var moved []*watch
	var unwanted []effect.DepID
	for _, id := range o.Polled.sorted() {
		x := w.All[id]
		cover := w.All[x.Cover]
		if cover != nil && cover.Moved {
			moved = append(moved, cover)
		}
		switch {
		case len(x.Subscribers) == 0:
			w.leaveOverflow(id)
			delete(w.All, id)
			unwanted = append(unwanted, id)
		case w.block(c, id):
			w.leaveOverflow(id)
		case cover == nil || !cover.Answer.Fault.OK():
			o.Due = true
			w.enqueue(id)
		case full || cover.Moved || !x.Answer.Fault.OK():
			w.enqueue(id)
		}
	}
	for _, cover := range moved {
		cover.Moved = false
	}
	if len(unwanted) > 0 {
		c.Notify(effect.Forget{Deps: unwanted})
	}
}

func (w *watches) leaveOverflow(id effect.DepID) {
	x := w.All[id]
	if cover := w.All[x.Cover]; cover != nil {
		cover.Members--
	}
	x.Cover = ""
	delete(w.Overflow.Polled, id)
}

func (w *watches) onPolled(c *loop.Context, m effect.Polled) {
	_, poller := c.Slot()
	o := &w.Overflow
	for i, id := range o.Batches[poller] {
		answer := effect.Fetched{Fault: m.Fault}
		if m.OK() {
			answer = m.Answers[i]
		}
		w.All[id].Queued = false
		w.note(c, w.All[id], answer)
		o.Due = o.Due || !answer.OK()
	}
	delete(o.Batches, poller)
}
