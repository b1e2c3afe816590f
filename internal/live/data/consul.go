package data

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

	"github.com/troupe/troupe/internal/renderer"
	"github.com/troupe/troupe/messages"
)

const (
	defaultWait = 5 * time.Minute
	// unindexedWait is how often an endpoint that cannot block is asked.
	unindexedWait = 15 * time.Second
	// maxStale is how far behind its leader a server may be, in milliseconds.
	maxStale = 2000
)

var errAnswerSize = fmt.Errorf("the answer is larger than %d MiB", renderer.MaxAnswer>>20)

type consulReply struct {
	answer  renderer.Answer
	index   uint64
	lagging bool
}

func (w *World) fetchConsul(ctx context.Context, d *dep, index uint64, wait time.Duration) messages.Fetched {
	wait = cmp.Or(wait, defaultWait)
	indexed := !slices.Contains([]string{"catalog/datacenters", "agent/self", "partitions"}, d.request.Path)
	if !indexed && index > 0 {
		pause(ctx, min(wait, unindexedWait))
		index = 0
	}
	began := time.Now()
	reply, f := w.askConsul(ctx, d, index, wait)
	if f.OK() && index > 0 && (reply.index < index || reply.lagging) {
		// A stale read must not take a file back in time, so the leader decides.
		began = time.Now()
		reply, f = w.askConsul(ctx, d, 0, 0)
	}
	if !f.OK() {
		return messages.Fetched{Fault: f}
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	switch overtaken := reply.index < d.index && d.received.After(began); {
	case !indexed:
		d.count(reply.answer)
	case !overtaken:
		d.answer, d.index, d.received = reply.answer, max(reply.index, 1), time.Now()
	}
	return d.describe()
}

// askConsul makes one request. Only one that blocks may be stale: a first read or
// a poll stands for "now", and nothing would correct it.
func (w *World) askConsul(ctx context.Context, d *dep, index uint64, wait time.Duration) (consulReply, messages.Fault) {
	query, _ := url.ParseQuery(d.request.Query)
	timeout := requestTimeout
	if index > 0 {
		query.Set("index", strconv.FormatUint(index, 10))
		query.Set("wait", fmt.Sprintf("%dms", max(wait.Milliseconds(), 1)))
		if !query.Has("consistent") && !strings.HasPrefix(d.request.Path, "agent/") {
			query.Set("stale", "")
		}
		timeout += wait + wait/16 // Consul adds up to a sixteenth.
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	consul := w.config.Consul
	target := url.URL{Path: "/v1/" + d.request.Path, RawQuery: query.Encode()}
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, consul.BaseURL()+target.String(), nil)
	if err != nil {
		return consulReply{}, fault(messages.Fatal, "this is not a request that Consul can be sent")
	}
	if token := w.config.ConsulToken; token != "" {
		req.Header.Set("X-Consul-Token", token)
	}
	resp, err := consul.HTTP().Do(req)
	if err != nil {
		return consulReply{}, consul.Fault(nil, err)
	}
	defer resp.Body.Close()

	var reply consulReply
	reply.index, _ = strconv.ParseUint(resp.Header.Get("X-Consul-Index"), 10, 64)
	behind, _ := strconv.Atoi(resp.Header.Get("X-Consul-LastContact"))
	reply.lagging = behind > maxStale && query.Has("stale")
	// Only Consul's own 404 has an index. That of a proxy says nothing about a key.
	noKey := resp.StatusCode == http.StatusNotFound && strings.HasPrefix(d.request.Path, "kv/") && reply.index > 0
	var body []byte
	switch {
	case resp.StatusCode >= 500 && query.Has("consistent"):
		// This is how `datacenters true` finds those that fail.
		reply.answer = w.newAnswer(http.StatusInternalServerError, nil)
		return reply, messages.Fault{}
	case resp.StatusCode != http.StatusOK && !noKey:
		return reply, w.consulFault(d, resp, query)
	case d.listing:
		_, err = io.Copy(io.Discard, resp.Body)
		reply.answer.Rev = w.hash("listing", strconv.FormatUint(reply.index, 10))
	case noKey:
		reply.answer = w.newAnswer(http.StatusNotFound, nil)
	default:
		if body, err = readAnswer(resp.Body); err != nil {
			break
		}
		if body, err = visible(d.request.Path, query, body); err != nil {
			return reply, fault(messages.Unreachable, "what answers at Consul's address does not speak its API")
		}
		reply.answer = w.newAnswer(http.StatusOK, body)
	}
	if errors.Is(err, errAnswerSize) {
		return reply, fault(messages.Failed, "%s", err)
	} else if err != nil {
		return reply, consul.Fault(nil, err)
	}
	return reply, messages.Fault{}
}

func (w *World) consulFault(d *dep, resp *http.Response, query url.Values) messages.Fault {
	f := w.config.Consul.Fault(resp, nil)
	// NotFound would mean an unknown id, and trouble with one request that goes
	// beyond the local servers is no outage.
	beyond := query.Has("dc") || query.Has("peer") || strings.HasPrefix(d.request.Path, "agent/connect/")
	if f.OK() || f.Kind == messages.NotFound || f.Kind == messages.Unreachable && beyond {
		f.Kind = messages.Failed
	}
	if d.private || f.Text == "" {
		return concealed(f, messages.FromConsul, resp.StatusCode)
	}
	return f
}

func readAnswer(r io.Reader) ([]byte, error) {
	body, err := io.ReadAll(io.LimitReader(r, renderer.MaxAnswer+1))
	if len(body) > renderer.MaxAnswer {
		return nil, errAnswerSize
	}
	return body, err
}

// visible strips an answer of what changes by itself and no template can see.
func visible(path string, query url.Values, body []byte) ([]byte, error) {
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

func reencode[T any](body []byte, tidy func(T)) ([]byte, error) {
	var value T
	if err := json.Unmarshal(body, &value); err != nil {
		return nil, err
	}
	tidy(value)
	return json.Marshal(value)
}
