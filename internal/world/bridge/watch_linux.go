package bridge

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	nfnetlink "github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"

	"github.com/troupe/troupe/internal/sys/wait"
)

const (
	// A script changes a firewall in many steps. The rules are checked once there has been no change
	// for quietTime, so that restored ones go after the script's, but after busyTime at the latest.
	quietTime = 200 * time.Millisecond
	busyTime  = 2 * time.Second
	// legacyInterval is how often legacy iptables, which sends no events, is polled on a host that uses it.
	legacyInterval = 5 * time.Second
)

var errForwarding = errors.New("the host's interfaces or their IP forwarding have changed")

// watches shares two netlink sockets, and each check of the rules, among all callers of Watch.
type watches struct {
	mu      sync.Mutex
	waiting map[chan<- error]owner
	changed chan struct{} // requests a check
	stop    func()        // ends the sockets and their goroutines, when nobody waits any more
}

// Watch waits until the firewall lacks a rule that an allocation needs, the host's forwarding no longer
// suits the bridge, or ctx ends, and returns the reason. Call Setup to mend that.
// Watch also returns if this Bridge has not set the allocation up.
func (b *Bridge) Watch(ctx context.Context, allocID string) error {
	lost := make(chan error, 1)
	if err := b.subscribe(b.owner(allocID), lost); err != nil {
		return fmt.Errorf("watch the firewall: %w", err)
	}
	defer b.watches.unsubscribe(lost)
	select {
	case err := <-lost:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (b *Bridge) subscribe(o owner, lost chan<- error) error {
	w := &b.watches
	w.mu.Lock()
	defer w.mu.Unlock()
	if len(w.waiting) == 0 {
		conn, err := nfnetlink.Dial(unix.NETLINK_NETFILTER, &nfnetlink.Config{Groups: 1 << (unix.NFNLGRP_NFTABLES - 1)})
		if err != nil {
			return err
		}
		const groups = unix.RTMGRP_IPV4_IFADDR | unix.RTMGRP_IPV4_RULE | 1<<(unix.RTNLGRP_IPV4_NETCONF-1)
		routing, err := nfnetlink.Dial(unix.NETLINK_ROUTE, &nfnetlink.Config{Groups: groups})
		if err != nil {
			conn.Close()
			return err
		}
		ctx, cancel := context.WithCancel(context.Background())
		w.waiting, w.changed = map[chan<- error]owner{}, make(chan struct{}, 1)
		w.stop = func() {
			cancel()
			conn.Close()
			routing.Close()
		}
		// A ban list changes the elements of its set constantly.
		go readChanges(ctx, conn, w.changed, unix.NFT_MSG_NEWSETELEM, unix.NFT_MSG_DELSETELEM, unix.NFT_MSG_NEWGEN)
		go readChanges(ctx, routing, w.changed)
		go b.checkOnChange(ctx, w.changed)
	}
	w.waiting[lost] = o
	wait.Offer(w.changed, struct{}{}) // Its rules may have gone already.
	return nil
}

func (w *watches) unsubscribe(lost chan<- error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if delete(w.waiting, lost); len(w.waiting) == 0 {
		w.stop()
	}
}

// readChanges signals each event, apart from those of the ignored types.
func readChanges(ctx context.Context, conn *nfnetlink.Conn, changed chan<- struct{}, ignored ...nfnetlink.HeaderType) {
	for ctx.Err() == nil {
		events, err := conn.Receive()
		if err != nil { // The socket has overflowed, so any event may have been lost.
			wait.Offer(changed, struct{}{})
			time.Sleep(quietTime)
		}
		for _, event := range events {
			if !slices.Contains(ignored, event.Header.Type&0xff) {
				wait.Offer(changed, struct{}{})
			}
		}
	}
}

func (b *Bridge) checkOnChange(ctx context.Context, changed <-chan struct{}) {
	for {
		var legacy <-chan time.Time
		if usesLegacyIptables() {
			legacy = time.After(legacyInterval)
		}
		select {
		case <-changed:
			awaitQuiet(changed)
		case <-legacy:
		case <-ctx.Done():
			return
		}
		b.watches.mu.Lock()
		waiting := maps.Clone(b.watches.waiting)
		b.watches.mu.Unlock()
		if len(waiting) == 0 {
			continue
		}
		intact, err := b.checkFirewall()
		if err == nil {
			err = fmt.Errorf("the firewall has lost rules of bridge %s", b.Name)
		} else if !errors.Is(err, errForwarding) {
			err = fmt.Errorf("read the firewall: %w", err)
		}
		for lost, o := range waiting {
			if !intact[o] {
				wait.Offer(lost, err)
			}
		}
	}
}

func awaitQuiet(changed <-chan struct{}) {
	for busy := time.After(busyTime); ; {
		select {
		case <-changed:
		case <-time.After(quietTime):
			return
		case <-busy:
			return
		}
	}
}

// checkFirewall returns the allocations that still have every rule that their last Setup made.
func (b *Bridge) checkFirewall() (intact map[owner]bool, err error) {
	intact = map[owner]bool{}
	return intact, locked(func() error {
		if changes, err := b.legacyChanges(true); err != nil || len(changes) > 0 {
			return err
		}
		return b.editFirewall(func(f *firewall) error {
			if base, err := b.hasBaseRules(f); err != nil || !base {
				return err
			}
			if exceptions, err := f.exceptions(); err != nil || f.has(forwardChain) && len(exceptions) < len(b.exceptionMatches()) {
				return err
			}
			rules, err := f.rules(f.ports)
			if err != nil {
				return err
			}
			if forwarding, err := readForwarding(f); err != nil || !forwarding.isRight() {
				return cmp.Or(err, errForwarding)
			}
			found := map[portRule]bool{}
			for _, rule := range rules {
				found[readPortRule(rule)] = true
			}
			for o, ports := range b.mapped {
				intact[o] = !slices.ContainsFunc(ports, func(m mapping) bool { return !found[m.heldBy(o)] })
			}
			return nil
		})
	})
}
