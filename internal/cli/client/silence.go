package client

import (
	"context"
	"errors"
	"io"
	"net/http"
	"net/http/httptrace"
	"time"

	"github.com/troupe/troupe/internal/agent/api"
)

// patience is how long a request goes unanswered before the agent is probed, and how long the probe may.
type patience struct{ beforeProbe, forProbe time.Duration }

var usualPatience = patience{beforeProbe: 2 * time.Second, forProbe: 10 * time.Second}

// roundTrip waits for an answer for as long as it takes, unless the agent accepts no connection.
//
// The kernel completes a connection for an agent that is frozen or out of files, and that looks the same as a slow
// command or a blocking query. Connections are accepted in order, so an answer on a later one tells them apart.
func (c *Client) roundTrip(request *http.Request) (*http.Response, error) {
	if err := c.silence.Load(); err != nil {
		return nil, *err
	}
	ctx, cancel := context.WithCancelCause(request.Context())
	doubting, trust := context.WithCancel(ctx)
	defer trust()
	doubt := time.AfterFunc(c.patience.beforeProbe, func() {
		if c.silent(doubting) {
			err := errorOf(ErrNoAgent, "the agent at %s has not answered for %s; it may be suspended or out of open files, so see its log. "+
				"It may yet carry out a change that was sent", c.where, c.patience.beforeProbe+c.patience.forProbe)
			c.silence.Store(&err)
			cancel(err)
		}
	})
	defer doubt.Stop()
	trace := &httptrace.ClientTrace{GotConn: func(conn httptrace.GotConnInfo) {
		if conn.Reused { // it has been accepted
			trust()
		}
	}}
	answer, err := c.transport.RoundTrip(request.WithContext(httptrace.WithClientTrace(ctx, trace)))
	if err != nil {
		err = c.unreachable(ctx, err)
		cancel(nil)
		return nil, err
	}
	answer.Body = releasing{answer.Body, cancel}
	return answer, nil
}

// silent reports whether a quick request on a new connection gets no answer in time.
func (c *Client) silent(ctx context.Context) bool {
	late := errors.New("late")
	ctx, cancel := context.WithTimeoutCause(ctx, c.patience.forProbe, late)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, c.base+api.PathHealth, http.NoBody)
	if err != nil {
		return false
	}
	request.Header, request.Close = c.header, true
	answer, err := c.transport.Clone().RoundTrip(request)
	if err == nil {
		answer.Body.Close()
	}
	return err != nil && errors.Is(context.Cause(ctx), late)
}

// releasing is a body that ends its request's context when it is closed.
type releasing struct {
	io.ReadCloser
	cancel context.CancelCauseFunc
}

func (r releasing) Close() error {
	defer r.cancel(nil)
	return r.ReadCloser.Close()
}
