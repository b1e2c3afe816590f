package logqueue

import (
	"encoding/json"
	"fmt"
	"io"
	"strings"
	"testing"

	"github.com/rs/zerolog"
)

func TestAQueueAccountsForEveryLineInOrderAndInBoundedMemory(t *testing.T) {
	read, write := io.Pipe()
	defer read.Close()
	queue := New(write, zerolog.New(write))
	const total = 10_000
	for n := range total {
		fmt.Fprintf(queue, `{"N": %d, "pad": %q}`, n, strings.Repeat("x", 1000))
	}
	queue.Flush() // It must return, though nothing is read.

	next, kept := 0, 0
	for lines := json.NewDecoder(read); next < total; {
		var line struct{ N, Dropped int }
		switch err := lines.Decode(&line); {
		case err != nil || line.Dropped == 0 && line.N != next:
			t.Fatalf("got %+v (%v), want line %d", line, err, next)
		case line.Dropped > 0:
			next += line.Dropped
		default:
			next, kept = next+1, kept+1
		}
	}
	if next != total || kept*1000 > 2*queueSize {
		t.Errorf("%d lines are accounted for, and %d were kept", next, kept)
	}
}
