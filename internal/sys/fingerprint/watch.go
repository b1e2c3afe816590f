package fingerprint

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// settleTime lets a change of several steps, such as a new DHCP lease, be seen as one.
const settleTime = 200 * time.Millisecond

// WatchAddress calls found with the default route's address, now and after each change to
// the machine's links, addresses or routes, until it returns true. It is not called
// while there is no such address.
func WatchAddress(ctx context.Context, found func(address string) bool) error {
	events, err := routeEvents()
	if err != nil {
		return fmt.Errorf("watch the machine's routes: %w", err)
	}
	defer events.Close()
	defer context.AfterFunc(ctx, func() { events.Close() })()
	for {
		if address := defaultAddress(); usable(address) && found(address.String()) {
			return nil
		}
		if err := awaitChange(events); ctx.Err() != nil {
			return ctx.Err()
		} else if err != nil {
			return fmt.Errorf("watch the machine's routes: %w", err)
		}
	}
}

// awaitChange returns settleTime after the next event. The events' content is not
// used, so a buffer overflow that drops some is harmless.
func awaitChange(events *os.File) error {
	err := events.SetReadDeadline(time.Time{})
	for first := true; err == nil; first = false {
		if _, err = events.Read(make([]byte, 1)); errors.Is(err, unix.ENOBUFS) {
			err = nil
		}
		if first && err == nil {
			err = events.SetReadDeadline(time.Now().Add(settleTime))
		}
	}
	if errors.Is(err, os.ErrDeadlineExceeded) {
		return nil
	}
	return err
}
