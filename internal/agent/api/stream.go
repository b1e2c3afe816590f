package api

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"sync"
	"time"

	"github.com/troupe/troupe"
)

// heartbeat is how often an idle stream shows that it is alive, and finds out if its client is.
const heartbeat = 5 * time.Second

// takeStream counts the request among the open streams until it ends.
func (c *call) takeStream() error {
	select {
	case c.streams <- struct{}{}:
		c.streaming = true
		return nil
	default:
		c.w.Header().Set("Retry-After", "1")
		return failure(http.StatusTooManyRequests, "the agent has its limit of %d streams and blocking queries open; close some, and try again", cap(c.streams))
	}
}

func (c *call) endStream() {
	if c.streaming {
		<-c.streams
	}
}

// stream is an answer whose every write is sent at once.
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

// stream begins an answer, and writes beat now and then until produce returns.
// The request must have taken a stream. A node that closes is a proper end.
func (c *call) stream(contentType, beat string, produce func(*stream) error) error {
	c.begin(http.StatusOK, contentType)
	s := &stream{w: c.w}
	if _, err := s.Write(nil); err != nil {
		return err
	}
	if beat != "" {
		defer every(c.ctx, heartbeat, func() { _, _ = s.Write([]byte(beat)) })() // A failed write ends the request's context.
	}
	if err := produce(s); !errors.Is(err, troupe.ErrClosed) {
		return err
	}
	return nil
}

// every calls work at intervals. Once stop has returned, work does not run.
func every(ctx context.Context, interval time.Duration, work func()) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	var worker sync.WaitGroup
	worker.Go(func() {
		for pause(ctx, interval) == nil {
			work()
		}
	})
	return func() {
		cancel()
		worker.Wait()
	}
}

func pause(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
