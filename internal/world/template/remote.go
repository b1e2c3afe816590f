package template

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"strconv"
	"strings"

	"github.com/troupe/troupe/internal/sys/wait"
	"github.com/troupe/troupe/internal/world/template/renderer"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/effect"
)

// queryKey is the same for the replicas of a task, which have the same rights, when they wait for the same change.
type queryKey struct {
	job         messages.JobKey
	group, task string
	request     renderer.Request
	index       uint64
}

// remoteQuery is one request for a scheduler's variables or services.
type remoteQuery struct {
	done chan struct{}
	// reply is set before done is closed, unless the caller gave up.
	reply *remoteReply
}

type remoteReply struct {
	effect.Fault
	answer renderer.Answer
	index  uint64
}

// fetchRemote blocks until the scheduler is past the index.
func (w *World) fetchRemote(ctx context.Context, d *dep, e effect.Fetch) effect.Fetched {
	reply := w.shareQuery(ctx, d, e)
	if !reply.OK() {
		return effect.Fetched{Fault: reply.Fault}
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	// One answer with a lower index may be late, or from a deposed leader. Two in a row are from a restored snapshot.
	lower, fresh := reply.index < d.index, e.Index == d.index
	if !lower || fresh && d.behind {
		d.answer, d.index, lower = reply.answer, reply.index, false
	}
	d.behind = lower && fresh
	return d.describe()
}

// shareQuery waits for the answer to another replica's request, if there is one in flight.
func (w *World) shareQuery(ctx context.Context, d *dep, e effect.Fetch) remoteReply {
	key := queryKey{d.workload.Job, d.workload.Group, d.task.Name, d.request, e.Index}
	for {
		own := &remoteQuery{done: make(chan struct{})}
		w.mu.Lock()
		query := cmp.Or(w.queries[key], own)
		w.queries[key] = query
		w.mu.Unlock()
		if query == own {
			return w.leadQuery(ctx, key, own, d, e)
		}
		switch err := wait.For(ctx, query.done); {
		case err != nil:
			return remoteReply{Fault: effect.Faultf(effect.Unreachable, "%s", err)}
		case query.reply == nil:
		case query.reply.OK() || query.reply.Temporary():
			return *query.reply
		default: // It may be about the other's identity, which ends with its allocation.
			return w.askRemote(ctx, d, e)
		}
	}
}

func (w *World) leadQuery(ctx context.Context, key queryKey, query *remoteQuery, d *dep, e effect.Fetch) remoteReply {
	defer func() {
		w.mu.Lock()
		defer w.mu.Unlock()
		delete(w.queries, key)
		close(query.done)
	}()
	reply := w.askRemote(ctx, d, e)
	if err := ctx.Err(); err != nil { // A handler may answer a cancelled query with what it had, which is no second answer.
		return remoteReply{Fault: effect.Faultf(effect.Unreachable, "%s", err)}
	}
	query.reply = &reply
	return reply
}

// askRemote makes one request, which only the leader may answer, and caches nothing.
func (w *World) askRemote(ctx context.Context, d *dep, e effect.Fetch) remoteReply {
	query, _ := url.ParseQuery(d.request.Query)
	query.Del("stale")
	query.Set("namespace", cmp.Or(query.Get("namespace"), d.workload.Job.Namespace))
	timeout := requestTimeout
	if block := cmp.Or(e.Wait, defaultWait); e.Index > 0 {
		query.Set("index", strconv.FormatUint(e.Index, 10))
		query.Set("wait", fmt.Sprintf("%dms", max(block.Milliseconds(), 1)))
		timeout += block + block/16 // Servers add up to a sixteenth.
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	response, fault := w.config.Identities.Read(ctx, d.workload, url.URL{Path: "/v1/" + d.request.Path, RawQuery: query.Encode()}, renderer.MaxAnswer)
	if !fault.OK() {
		kind := effect.Failed // An actor gives other meanings to NotFound and Fatal.
		if fault.Temporary() {
			kind = fault.Kind
		}
		return remoteReply{Fault: effect.Faultf(kind, "the task has no identity yet: %s", fault.Text)}
	}
	index, err := strconv.ParseUint(response.Header().Get("X-Nomad-Index"), 10, 64)
	reply := remoteReply{index: max(index, 1)}
	switch status := response.Status; {
	case response.TooLarge:
		reply.Fault = effect.Faultf(effect.Failed, "%s", renderer.ErrAnswerSize)
	case status == http.StatusOK && (err != nil || !json.Valid(response.Body)):
		reply.Fault = effect.Faultf(effect.Failed, "the answer is not JSON, or has no X-Nomad-Index")
	case status == http.StatusOK:
		reply.answer = w.newAnswer(status, response.Body)
	case status == http.StatusNotFound && err == nil && strings.HasPrefix(d.request.Path, "var/"):
		reply.answer = w.newAnswer(status, nil)
	case status == http.StatusForbidden, status == http.StatusUnauthorized:
		reply.Fault = effect.Faultf(effect.Denied, "the task's identity is denied this; allow it in an ACL policy for the job")
	default:
		reply.Fault = effect.Faultf(effect.Failed, "the scheduler answered with status %d", status)
		if status == http.StatusTooManyRequests || status > http.StatusNotImplemented {
			reply.Kind = effect.Unreachable
		}
		if text := strings.TrimSpace(string(response.Body)); text != "" && !d.private {
			reply.Text = renderer.Truncate(text, 2*maxLabel)
		}
	}
	return reply
}
