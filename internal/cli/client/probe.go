package client

import (
	"context"
	"io"
	"net/http"
	"time"

	"github.com/troupe/troupe/internal/agent/api"
)

// probeTimeout is longer than a dial may take, so that an address which cannot be reached is reported as that.
const probeTimeout = 12 * time.Second

// probe fails unless the agent answers a quick request in time. Only the first call sends one.
//
// The kernel completes a connection for an agent that is frozen or out of files, and that looks the same as a slow
// command or a blocking query. Once the agent has answered, requests wait for as long as it takes.
func (c *Client) probe(ctx context.Context) error {
	c.probing.Do(func() {
		late := errorWithKind(ErrNoAgent, "the agent at %s has not answered for %s; it may be suspended or out of open files, so see its log", c.where, c.probeTimeout)
		ctx, cancel := context.WithTimeoutCause(ctx, c.probeTimeout, late)
		defer cancel()
		response, err := c.send(ctx, http.MethodGet, api.PathHealth, http.NoBody)
		if err != nil {
			c.probeErr = err
			return
		}
		defer response.Body.Close()
		_, _ = io.Copy(io.Discard, response.Body) // so that the next request has this connection
	})
	return c.probeErr
}
