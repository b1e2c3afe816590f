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

// probeTimeouts is how long a request waits before the agent is probed, and how long the probe waits.
type probeTimeouts struct{ beforeProbe, forProbe time.Duration }

var defaultProbeTimeouts = probeTimeouts{beforeProbe: 2 * time.Second, forProbe: 10 * time.Second}

// roundTrip waits for an answer for as long as it takes, unless the agent accepts no connection.
//
// The kernel completes a connection for an agent that is frozen or out of files, and that looks the same as a slow
// command or a blocking query. Connections are accepted in order, so an answer on a later one tells them apart.
func (c *Client) roundTrip(request *http.Request) (*http.Response, error) {
	if err := c.unresponsive.Load(); err != nil {
		return nil, *err
	}
	ctx, cancel := context.WithCancelCause(request.Context())
	probeCtx, cancelProbe := context.WithCancel(ctx)
	defer cancelProbe()
	probeTimer := time.AfterFunc(c.probeTimeouts.beforeProbe, func() {
		if c.probeTimesOut(probeCtx) {
			err := errorWithKind(ErrNoAgent, "the agent at %s has not answered for %s; it may be suspended or out of open files, so see its log. "+
				"It may yet carry out a change that was sent", c.where, c.probeTimeouts.beforeProbe+c.probeTimeouts.forProbe)
			c.unresponsive.Store(&err)
			cancel(err)
		}
	})
	defer probeTimer.Stop()
	trace := &httptrace.ClientTrace{GotConn: func(conn httptrace.GotConnInfo) {
		if conn.Reused { // The agent has accepted this connection, so it needs no probe.
			cancelProbe()
		}
	}}
	response, err := c.transport.RoundTrip(request.WithContext(httptrace.WithClientTrace(ctx, trace)))
	if err != nil {
		err = c.unreachable(ctx, err)
		cancel(nil)
		return nil, err
	}
	response.Body = cancelOnClose{response.Body, cancel}
	return response, nil
}

// probeTimesOut reports whether a quick request on a new connection gets no answer in time.
func (c *Client) probeTimesOut(ctx context.Context) bool {
	errTimeout := errors.New("late")
	ctx, cancel := context.WithTimeoutCause(ctx, c.probeTimeouts.forProbe, errTimeout)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, c.base+api.PathHealth, http.NoBody)
	if err != nil {
		return false
	}
	request.Header, request.Close = c.header, true
	response, err := c.transport.Clone().RoundTrip(request)
	if err == nil {
		response.Body.Close()
	}
	return err != nil && errors.Is(context.Cause(ctx), errTimeout)
}

// cancelOnClose is a body that ends its request's context when it is closed.
type cancelOnClose struct {
	io.ReadCloser
	cancel context.CancelCauseFunc
}

func (r cancelOnClose) Close() error {
	defer r.cancel(nil)
	return r.ReadCloser.Close()
}
