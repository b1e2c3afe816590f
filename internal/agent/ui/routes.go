package ui

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"time"

	"github.com/troupe/troupe"
	"github.com/troupe/troupe/internal/agent/access"
)

// Names travel in the query and never in the path, where a browser would resolve one such as "..".
const (
	pathOverview    = "/ui/"
	pathJob         = "/ui/job"
	pathTask        = "/ui/task"
	pathTimeline    = "/ui/timeline"
	pathLog         = "/ui/task/log"
	pathRestartTask = "/ui/task/restart"
	pathRestartJob  = "/ui/job/restart"
	pathStop        = "/ui/job/stop"
	pathRevert      = "/ui/job/revert"
	pathPromote     = "/ui/deployment/promote"
)

// route is all that can be asked for with a login. A GET changes nothing.
type route struct {
	method, path string
	need         access.Need
	// handle returns an error only before it has begun its response.
	handle func(*call) error
}

func routes() []route {
	return []route{
		{http.MethodGet, pathOverview, access.Read, page(overview, 5*time.Second)},
		{http.MethodGet, pathJob, access.Read, page(jobPage, 5*time.Second)},
		{http.MethodGet, pathTask, access.Read, page(taskPage, 2*time.Second)},
		{http.MethodGet, pathTimeline, access.Read, page(timelinePage, 5*time.Second)},
		{http.MethodGet, pathLog, access.Read, readLog},
		{http.MethodPost, pathRestartTask, access.Deploy, action(restartTask)},
		{http.MethodPost, pathRestartJob, access.Deploy, action(restartJob)},
		{http.MethodPost, pathStop, access.Deploy, action(stopJob)},
		{http.MethodPost, pathRevert, access.Deploy, action(revertJob)},
		{http.MethodPost, pathPromote, access.Deploy, action(promote)},
	}
}

// call is one request.
type call struct {
	*server
	w      http.ResponseWriter
	r      *http.Request
	ctx    context.Context
	caller access.Caller
	query  url.Values
	now    time.Time
}

func (s *server) serve(w http.ResponseWriter, r *http.Request) {
	c := &call{server: s, w: w, r: r, ctx: r.Context(), caller: access.From(r.Context()), query: r.URL.Query(), now: time.Now()}
	table := routes()
	switch i := slices.IndexFunc(table, func(route route) bool { return route.path == r.URL.Path }); {
	case i < 0:
		c.show(http.StatusNotFound, missing("There is no page at this address."))
	case table[i].method != r.Method:
		w.Header().Set("Allow", table[i].method)
		http.Error(w, "this address takes only "+table[i].method, http.StatusMethodNotAllowed)
	default:
		err := c.caller.Check(table[i].need)
		if err == nil {
			err = table[i].handle(c)
		}
		if err != nil {
			err = cmp.Or(access.Ended(r.Context()), err)
			http.Error(w, err.Error(), statusOf(err))
		}
	}
}

// indexHeader gives the node's index as of a page. A request that sends it back waits for a change.
const indexHeader = "X-Troupe-Index"

// page serves a view. A poll waits for at most maxAge, since ages and usage change without the node's index.
func page(build func(*call) (view, error), maxAge time.Duration) func(*call) error {
	return func(c *call) error {
		c.awaitChange(maxAge)
		c.now = time.Now()
		c.w.Header().Set(indexHeader, strconv.FormatUint(c.node.Index(), 10))
		switch v, err := build(c); {
		case errors.Is(err, troupe.ErrNotFound), errors.Is(err, troupe.ErrInvalid), errors.Is(err, fs.ErrPermission):
			c.show(statusOf(err), missing(err.Error()))
		case err != nil:
			return err
		default:
			c.show(http.StatusOK, v)
		}
		return nil
	}
}

func (c *call) awaitChange(limit time.Duration) {
	seen, err := strconv.ParseUint(c.r.Header.Get(indexHeader), 10, 64)
	if err != nil || seen != c.node.Index() {
		return
	}
	select {
	case c.polls <- struct{}{}:
		defer func() { <-c.polls }()
		ctx, cancel := context.WithTimeout(c.ctx, limit)
		defer cancel()
		_, _ = c.node.WaitIndex(ctx, seen) // A node that has closed fails the reads that follow.
	default:
	}
}

// action serves a command, which answers with a sentence. It goes on if the
// browser leaves, so that a job is not left with only some replicas restarted.
func action(do func(*call) (outcome string, err error)) func(*call) error {
	return func(c *call) error {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(c.ctx), time.Minute)
		defer cancel()
		c.ctx = ctx
		outcome, err := do(c)
		if err == nil {
			c.w.Header().Set("Content-Type", "text/plain; charset=utf-8")
			_, _ = io.WriteString(c.w, outcome)
		}
		return err
	}
}

// refusal is an error of one of the node's kinds, whose text does not name the kind.
type refusal struct {
	kind error
	text string
}

func (r refusal) Error() string { return r.text }
func (r refusal) Unwrap() error { return r.kind }

func refuse(kind error, format string, args ...any) error {
	return refusal{kind, fmt.Sprintf(format, args...)}
}

func statusOf(err error) int {
	switch {
	case errors.Is(err, troupe.ErrNotFound):
		return http.StatusNotFound
	case errors.Is(err, troupe.ErrInvalid):
		return http.StatusBadRequest
	case errors.Is(err, troupe.ErrConflict):
		return http.StatusConflict
	case errors.Is(err, fs.ErrPermission):
		return http.StatusForbidden
	case errors.Is(err, errors.ErrUnsupported):
		return http.StatusNotImplemented
	case errors.Is(err, troupe.ErrClosed):
		return http.StatusServiceUnavailable
	default:
		return http.StatusInternalServerError
	}
}
