package api

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/troupe/troupe"
	"github.com/troupe/troupe/internal/agent/access"
	"github.com/troupe/troupe/internal/job/parse"
	"github.com/troupe/troupe/internal/sys/taskio"
)

const (
	// maxBody has room for the largest job, the text that it came from, and its variables.
	maxBody = 4 * parse.MaxFileSize
	// bodyTimeout is how long a client may take to send a body.
	bodyTimeout = time.Minute
)

// call is one request and its response.
type call struct {
	*server
	w      http.ResponseWriter
	r      *http.Request
	ctx    context.Context
	caller access.Caller
	query  url.Values
	name   string // what the route's * stands for
	// before is the node's index once the request had been read, and so before its command.
	before uint64

	// err is the first failure to read a parameter, or a list from the node. respond returns it, so
	// a handler checks it only before it changes something or starts a stream.
	err       error
	started   bool // the status has been sent
	streaming bool // it holds one of the server's streams
}

func errorWithStatus(status int, format string, args ...any) error {
	return taskio.Errorf(status, format, args...)
}

func badRequest(format string, args ...any) error {
	return errorWithStatus(http.StatusBadRequest, format, args...)
}

func notFound(format string, args ...any) error {
	return errorWithStatus(http.StatusNotFound, format, args...)
}

func statusOf(err error) int {
	switch {
	case errors.Is(err, troupe.ErrNotFound):
		return http.StatusNotFound
	case errors.Is(err, troupe.ErrConflict):
		return http.StatusConflict
	case errors.Is(err, troupe.ErrInvalid):
		return http.StatusBadRequest
	default:
		return taskio.Status(err)
	}
}

func (c *call) fail(err error) { c.err = cmp.Or(c.err, err) }

func (c *call) badParam(name, want string) {
	c.fail(badRequest("the parameter %s is %.40q, but must be %s", name, c.query.Get(name), want))
}

// boolParam reads a boolean parameter. One that has no value is true.
func (c *call) boolParam(name string, otherwise bool) bool {
	if !c.query.Has(name) {
		return otherwise
	}
	value, err := strconv.ParseBool(cmp.Or(c.query.Get(name), "true"))
	if err != nil {
		c.badParam(name, "true or false")
	}
	return value
}

// intParam reads a parameter that is not negative. The default is 0.
func (c *call) intParam(name string) int64 {
	value, err := strconv.ParseInt(cmp.Or(c.query.Get(name), "0"), 10, 64)
	if err != nil || value < 0 {
		c.badParam(name, "a whole number from 0 up")
		return 0
	}
	return value
}

// choiceParam reads a parameter that has one of two values, and reports whether it is the second.
func (c *call) choiceParam(name, usual, other string) bool {
	value := cmp.Or(c.query.Get(name), usual)
	if value != usual && value != other {
		c.badParam(name, usual+" or "+other)
	}
	return value == other
}

// namespace is a limited caller's own, whether the request says nothing or "*". One that names another is refused before.
func (c *call) namespace() string {
	return cmp.Or(c.caller.Namespace, c.query.Get("namespace"), nomad.DefaultNamespace)
}

func (c *call) inNamespace(namespace string) bool {
	asked := c.namespace()
	return asked == nomad.AllNamespacesNamespace || asked == namespace
}

// forAll is the context for a read that the server keeps for other callers too, and so must not have this one's limits.
func (c *call) forAll() context.Context { return access.With(c.ctx, access.Owner()) }

// decode reads a JSON body. An empty one leaves into as it is.
func (c *call) decode(into any) error {
	tooLarge := errorWithStatus(http.StatusRequestEntityTooLarge, "the request is larger than the limit of %d MiB", maxBody>>20)
	if c.r.ContentLength > maxBody {
		return tooLarge
	}
	control := http.NewResponseController(c.w)
	_ = control.SetReadDeadline(time.Now().Add(bodyTimeout)) // This fails only for a writer with no connection.
	body, err := io.ReadAll(http.MaxBytesReader(c.w, c.r.Body, maxBody))
	if _, ok := errors.AsType[*http.MaxBytesError](err); ok {
		return tooLarge
	} else if err != nil {
		return badRequest("cannot read the request: %v", err)
	}
	_ = control.SetReadDeadline(time.Time{})
	c.before = c.node.Index()

	if body = bytes.TrimSpace(bytes.TrimPrefix(body, []byte("\uFEFF"))); len(body) == 0 {
		return nil
	}
	if err := json.Unmarshal(body, into); err != nil {
		return badRequest("the request is not the JSON that %s takes: %v", c.r.URL.Path, err)
	}
	return nil
}

// respond sends a value as JSON, unless the call has failed.
func (c *call) respond(value any) error { return c.respondWithStatus(http.StatusOK, value) }

// respondOrFail is respond for a value that comes with an error.
func (c *call) respondOrFail(value any, err error) error {
	c.fail(err)
	return c.respond(value)
}

func (c *call) respondWithStatus(status int, value any) error {
	pretty := c.boolParam("pretty", false)
	if c.err != nil {
		return c.err
	}
	var body bytes.Buffer
	encoder := json.NewEncoder(&body)
	encoder.SetEscapeHTML(false)
	if pretty {
		encoder.SetIndent("", "    ")
	}
	if err := encoder.Encode(value); err != nil {
		return err
	}
	if c.r.Method != http.MethodGet {
		c.setIndex(c.node.Index())
	}
	c.startResponse(status, "application/json")
	_, err := body.WriteTo(c.w)
	return err
}

func (c *call) startResponse(status int, contentType string) {
	c.w.Header().Set("Content-Type", contentType)
	c.w.WriteHeader(status)
	c.started = true
}

func (c *call) setIndex(index uint64) {
	c.w.Header().Set("X-Nomad-Index", strconv.FormatUint(index, 10))
}

// mapSlice never returns nil, which JSON would show as null.
func mapSlice[A, B any](from []A, one func(A) B) []B {
	to := make([]B, len(from))
	for i, a := range from {
		to[i] = one(a)
	}
	return to
}

func valueOf[T any](p *T) (value T) {
	if p != nil {
		value = *p
	}
	return value
}
