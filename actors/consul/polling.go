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
	// roundInterval is the least time between two rounds of polls.
	roundInterval = 750 * time.Millisecond
	// fullRoundInterval bounds the delay of a change that a prefix watch has missed.
	fullRoundInterval = time.Minute
)

// polling holds the watches for which the connection budget has no blocking query. Keys share one
// on a common prefix, and are polled only when its index changes. Other watches are polled in every round.
type polling struct {
	Polled  set[effect.DepID]
	Queue   []effect.DepID
	Batches map[string][]effect.DepID // in flight, by poller

	Due             bool // there is a reason for a round
	RoundAt, FullAt messages.Time
}

func (w *watches) startPolling(c *loop.Context, id effect.DepID) {
	o := &w.Polling
	if len(o.Polled) == 0 {
		o.FullAt = c.Now().Add(fullRoundInterval)
	}
	o.Polled[id] = true
	o.Due = !w.attachToPrefix(c, w.All[id]) || o.Due
	w.enqueue(id)
}

// attachToPrefix attaches a watch to the longest prefix that is watched already or fits in the budget.
// The last connection is reserved for the empty prefix, which matches every key.
func (w *watches) attachToPrefix(c *loop.Context, x *watch) bool {
	_, prefixWatches, _ := budget(c)
	for i, id := range x.Prefixes {
		if w.All[id] == nil {
			if i < len(x.Prefixes)-1 && w.PrefixWatches >= prefixWatches-1 {
				continue
			}
			w.All[id] = &watch{IsPrefix: true, Subscribers: set[peer.Addr]{}}
			if !w.tryBlocking(c, id) {
				delete(w.All, id)
				continue
			}
		}
		if w.All[id].IsPrefix {
			x.Prefix = id
			w.All[id].Members++
			return true
		}
	}
	return false
}

func (w *watches) enqueue(id effect.DepID) {
	if x := w.All[id]; !x.Queued {
		x.Queued = true
		w.Polling.Queue = append(w.Polling.Queue, id)
	}
}

func (w *watches) poll(c *loop.Context) {
	o := &w.Polling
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
		if loss := w.lossToRefuse(c, w.All[id]); loss != effect.NoLoss {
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
	o := &w.Polling
	full := c.Now() >= o.FullAt
	if o.Due, o.RoundAt = false, c.Now().Add(roundInterval); full {
		o.FullAt = c.Now().Add(fullRoundInterval)
	}
	var changed []*watch
	var unwanted []effect.DepID
	for _, id := range o.Polled.sorted() {
		x := w.All[id]
		prefix := w.All[x.Prefix]
		if prefix != nil && prefix.Changed {
			changed = append(changed, prefix)
		}
		switch {
		case len(x.Subscribers) == 0:
			w.stopPolling(id)
			delete(w.All, id)
			unwanted = append(unwanted, id)
		case w.tryBlocking(c, id):
			w.stopPolling(id)
		case prefix == nil || !prefix.Answer.Fault.OK():
			o.Due = true
			w.enqueue(id)
		case full || prefix.Changed || !x.Answer.Fault.OK():
			w.enqueue(id)
		}
	}
	for _, prefix := range changed {
		prefix.Changed = false
	}
	if len(unwanted) > 0 {
		c.Notify(effect.Forget{Deps: unwanted})
	}
}

func (w *watches) stopPolling(id effect.DepID) {
	x := w.All[id]
	if prefix := w.All[x.Prefix]; prefix != nil {
		prefix.Members--
	}
	x.Prefix = ""
	delete(w.Polling.Polled, id)
}

func (w *watches) onPolled(c *loop.Context, m effect.Polled) {
	_, poller := c.Slot()
	o := &w.Polling
	for i, id := range o.Batches[poller] {
		answer := effect.Fetched{Fault: m.Fault}
		if m.OK() {
			answer = m.Answers[i]
		}
		w.All[id].Queued = false
		w.recordAnswer(c, w.All[id], answer)
		o.Due = o.Due || !answer.OK()
	}
	delete(o.Batches, poller)
}
