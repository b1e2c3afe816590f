package template

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/troupe/troupe/internal/sys/wait"
	"github.com/troupe/troupe/internal/world/template/renderer"
	"github.com/troupe/troupe/messages/effect"
)

const defaultWait = 5 * time.Minute

type consulReply struct {
	answer  renderer.Answer
	members catalogMembers
	index   uint64
}

func (w *World) fetchConsul(ctx context.Context, d *dep, e effect.Fetch) effect.Fetched {
	e.Wait = cmp.Or(e.Wait, defaultWait)
	if d.Unindexed && e.Index > 0 {
		_ = wait.Sleep(ctx, e.Wait) // If ctx has ended, the request fails.
		e.Index = 0
	}
	began := time.Now()
	reply, f := w.askConsul(ctx, d, e)
	if !f.OK() {
		return effect.Fetched{Fault: f}
	}
	reply.index = max(reply.index, 1)
	if e.Stale {
		return effect.Fetched{Rev: effect.Rev(reply.answer.Rev), Index: reply.index}
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	switch outdated := reply.index < d.index && d.received.After(began); {
	case outdated:
	case e.Refuse.Includes(reply.members.lossSince(d.members)):
		return effect.Fetched{Rev: effect.Rev(d.answer.Rev), Index: reply.index, Refused: true}
	case d.Unindexed:
		d.setUnindexed(reply.answer)
		d.members = reply.members
	default:
		d.answer, d.members, d.index, d.received = reply.answer, reply.members, reply.index, time.Now()
	}
	fetched := d.describe()
	var leaf struct{ ValidBefore time.Time }
	if strings.HasPrefix(d.request.Path, leafPath) && json.Unmarshal(d.answer.Body, &leaf) == nil {
		fetched.Lease.TTL = max(time.Until(leaf.ValidBefore), time.Millisecond)
	}
	return fetched
}

// askConsul makes one request, and caches nothing.
func (w *World) askConsul(ctx context.Context, d *dep, e effect.Fetch) (consulReply, effect.Fault) {
	query, _ := url.ParseQuery(d.request.Query)
	// `datacenters true` makes consistent reads of its own, to find those that fail.
	probing, passingOnly := query.Has("consistent"), query.Has("passing")
	query.Del("passing")
	switch {
	case probing, strings.HasPrefix(d.request.Path, "agent/"):
	case e.Stale:
		query.Set("stale", "")
	default:
		query.Set("consistent", "")
	}
	timeout := requestTimeout
	if e.Index > 0 {
		query.Set("index", strconv.FormatUint(e.Index, 10))
		query.Set("wait", fmt.Sprintf("%dms", max(e.Wait.Milliseconds(), 1)))
		timeout += e.Wait + e.Wait/16 // Consul adds up to a sixteenth.
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	consul := w.config.Consul
	target := url.URL{Path: "/v1/" + d.request.Path, RawQuery: query.Encode()}
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, consul.BaseURL()+target.String(), nil)
	if err != nil {
		return consulReply{}, effect.Faultf(effect.Fatal, "this is not a request that Consul can be sent")
	}
	own, held := w.config.Tokens.Consul.Get(d.consulToken)
	if d.consulToken.Alloc != "" && !held {
		return consulReply{}, effect.Faultf(effect.Denied, "the task no longer has a Consul token")
	} else if token := cmp.Or(own.Secret, w.config.ConsulToken); token != "" {
		req.Header.Set("X-Consul-Token", token)
	} else if f := consul.CheckTokenForTemplates(ctx); !f.OK() {
		return consulReply{}, f
	}
	resp, err := consul.HTTP().Do(req)
	if err != nil {
		return consulReply{}, consul.Fault(nil, err)
	}
	defer resp.Body.Close()

	var reply consulReply
	reply.index, _ = strconv.ParseUint(resp.Header.Get("X-Consul-Index"), 10, 64)
	// Only Consul's own 404 has an index. That of a proxy says nothing about a key.
	noKey := resp.StatusCode == http.StatusNotFound && strings.HasPrefix(d.request.Path, "kv/") && reply.index > 0
	var body []byte
	switch {
	case resp.StatusCode >= 500 && probing:
		reply.answer = w.newAnswer(http.StatusInternalServerError, nil)
		return reply, effect.Fault{}
	case resp.StatusCode != http.StatusOK && !noKey:
		return reply, w.consulFault(d, resp, query)
	case d.listing:
		_, err = io.Copy(io.Discard, resp.Body)
		reply.answer.Rev = w.hash("listing", strconv.FormatUint(reply.index, 10))
	case noKey:
		reply.answer = w.newAnswer(http.StatusNotFound, nil)
	default:
		if body, err = renderer.ReadAnswer(resp.Body); err != nil {
			break
		}
		if isHealth(d.request.Path) {
			body, reply.members, err = readHealth(body, passingOnly)
		} else if body, err = normalize(d.request.Path, query, body); err == nil && d.Catalog {
			reply.members, err = readCatalog(d.request.Path, body)
		}
		if err != nil {
			return reply, effect.Faultf(effect.Unreachable, "what answers at Consul's address does not speak its API")
		}
		reply.answer = w.newAnswer(http.StatusOK, body)
	}
	if errors.Is(err, renderer.ErrAnswerSize) {
		return reply, effect.Faultf(effect.Failed, "%s", err)
	} else if err != nil {
		return reply, consul.Fault(nil, err)
	}
	return reply, effect.Fault{}
}

func (w *World) consulFault(d *dep, resp *http.Response, query url.Values) effect.Fault {
	f := w.config.Consul.ReadFault(resp)
	// NotFound would mean an unknown id. And if another datacenter, a peer or the
	// Connect CA fails, the local Consul is not down.
	remote := query.Has("dc") || query.Has("peer") || strings.HasPrefix(d.request.Path, "agent/connect/")
	if f.Kind == effect.NotFound || f.Kind == effect.Unreachable && remote {
		f.Kind = effect.Failed
	}
	if d.private {
		return effect.FromConsul.StatusFault(f.Kind, resp.StatusCode)
	}
	return f
}

// normalize removes the parts of an answer that change by themselves and that no template can see.
func normalize(path string, query url.Values, body []byte) ([]byte, error) {
	switch {
	case strings.HasPrefix(path, "kv/") && !query.Has("recurse"):
		return reencode(body, func([]struct{ Value []byte }) {})
	case path == "agent/self":
		return reencode(body, func(struct{ Config struct{ NodeName string } }) {})
	case path == "catalog/services":
		return reencode(body, func(services map[string][]string) {
			for _, tags := range services {
				slices.Sort(tags)
			}
		})
	case !json.Valid(body):
		return nil, errors.New("not JSON")
	}
	return body, nil
}

func reencode[T any](body []byte, edit func(T)) ([]byte, error) {
	var value T
	if err := json.Unmarshal(body, &value); err != nil {
		return nil, err
	}
	edit(value)
	return json.Marshal(value)
}
