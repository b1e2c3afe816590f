package api

import (
	"encoding/json"
	"errors"
	"net/http"
	"sync"
	"time"

	"github.com/troupe/troupe"
	"github.com/troupe/troupe/internal/sys/wait"
)

// heartbeat is how often an idle stream is written to, so that both ends notice a dead connection.
const heartbeat = 5 * time.Second

// acquireStream counts the request among the open streams until it ends.
func (c *call) acquireStream() error {
	if c.streaming = wait.Offer(c.streams, struct{}{}); !c.streaming {
		c.w.Header().Set("Retry-After", "1")
		return errorWithStatus(http.StatusTooManyRequests, "the agent has its limit of %d streams and blocking queries open; close some, and try again", cap(c.streams))
	}
	return nil
}

func (c *call) releaseStream() {
	if c.streaming {
		<-c.streams
	}
}

// stream is a response that is flushed after every write.
type stream struct {
	mu sync.Mutex
	w  http.ResponseWriter
}

func (s *stream) Write(data []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	n, err := s.w.Write(data)
	if err == nil {
		err = http.NewResponseController(s.w).Flush()
	}
	return n, err
}

// send writes a value as one line.
func (s *stream) send(value any) error { return json.NewEncoder(s).Encode(value) }

// stream starts a response, and writes beat at every heartbeat until produce returns.
// The caller must have called acquireStream. It is no error if the node closes.
func (c *call) stream(contentType, beat string, produce func(*stream) error) error {
	c.startResponse(http.StatusOK, contentType)
	s := &stream{w: c.w}
	if _, err := s.Write(nil); err != nil {
		return err
	}
	if beat != "" {
		defer wait.Every(c.ctx, heartbeat, func() { _, _ = s.Write([]byte(beat)) })() // A failed write ends the request's context.
	}
	if err := produce(s); !errors.Is(err, troupe.ErrClosed) {
		return err
	}
	return nil
}
