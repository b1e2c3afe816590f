package bridge

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/troupe/troupe/internal/test/testenv"
)

func (r *rig) watch(b *Bridge, id string) <-chan error {
	ended := make(chan error, 1)
	go func() { ended <- b.Watch(r.Context(), id) }()
	return ended
}

// undisturbed gives the watch time for a look or two at the rules.
func (r *rig) undisturbed(watch <-chan error) {
	r.Helper()
	select {
	case err := <-watch:
		r.Fatalf("the watch has ended: %v", err)
	case <-time.After(2 * quietTime):
	}
}

func (r *rig) reportsLoss(watch <-chan error) {
	r.Helper()
	testenv.Eventually(r, "the end of the watch", func() bool { return len(watch) > 0 })
	r.refused(<-watch, "has lost rules")
}

func (r *rig) shell(script string) {
	r.Helper()
	if out, err := exec.Command("sh", "-ec", script).CombinedOutput(); err != nil {
		r.Fatalf("%s: %v\n%s", script, err, out)
	}
}

func TestLostRulesAreReportedAndASetupMendsThem(t *testing.T) {
	const table = " ip troupe-troupe0 "
	for name, c := range map[string]struct{ before, damage string }{
		"ruleset flushed":  {damage: "nft flush ruleset"},
		"table deleted":    {damage: "nft delete table" + table},
		"table flushed":    {damage: "nft flush table" + table},
		"chain deleted":    {damage: "nft flush chain" + table + "arriving; nft delete chain" + table + "arriving"},
		"guard flushed":    {damage: "nft flush chain" + table + "guard"},
		"one rule deleted": {damage: "nft delete rule" + table + "ports handle $(nft -a list chain" + table + "ports | awk '/udp/ { print $NF }')"},
		"drop policy set":  {damage: "iptables-nft -P FORWARD DROP"},
		"iptables flushed": {"iptables-nft -P FORWARD DROP", "iptables-nft -F"},
		"legacy flushed":   {"iptables-legacy -P FORWARD DROP", "iptables-legacy -F"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			if !testenv.InNetns(t) {
				return
			}
			r := newRig(t)
			if program, _, _ := strings.Cut(c.before+c.damage, " "); program != "nft" {
				testenv.Binary(t, program)
			}
			r.shell(c.before)
			b := r.node(Config{NodeID: "node"})
			r.start(b, "peer")
			r.start(b, "web", port(hostIP, 8080))
			before := r.run(r.host, "nft --stateless list chain"+table+"guard")
			watch := r.watch(b, "web")
			r.undisturbed(watch)

			r.shell(c.damage)
			r.reportsLoss(watch)
			r.reportsLoss(r.watch(b, "web"))
			_, err := b.Setup("web", []PortMap{port(hostIP, 8080)})
			r.must(err)
			r.reaches(r.neighbour, hostIP+":8080", "web")
			r.unchanged(before, r.run(r.host, "nft --stateless list chain"+table+"guard"))
			r.undisturbed(r.watch(b, "web"))
		})
	}
}

func TestOtherChangesToTheFirewallEndNoWatch(t *testing.T) {
	t.Parallel()
	if !testenv.InNetns(t) {
		return
	}
	r := newRig(t)
	r.run(r.host, "iptables-nft -P FORWARD DROP")
	b := r.node(Config{NodeID: "node"})
	r.start(b, "web", port(hostIP, 8080))
	watch := r.watch(b, "web")
	r.start(b, "peer", port(hostIP, 8081))
	r.must(b.Teardown("peer"))
	r.run(r.host, "nft add table inet theirs", "nft delete table inet theirs")
	r.shell(`saved=$(iptables-nft-save -t filter); echo "$saved" | iptables-nft-restore`)
	r.undisturbed(watch)
	r.reportsLoss(r.watch(r.node(Config{NodeID: "node"}), "web")) // That one does not know the ports.
}

func TestWatchesShareTheirDescriptors(t *testing.T) {
	t.Parallel()
	if !testenv.InNetns(t) {
		return
	}
	r := newRig(t)
	b := r.node(Config{NodeID: "node"})
	const count = 10
	for i := range count {
		_, err := b.Setup(fmt.Sprint(i), nil)
		r.must(err)
	}
	open := func() int {
		all, _ := os.ReadDir("/proc/self/fd")
		return len(all)
	}
	before := open()
	ctx, cancel := context.WithCancel(t.Context())
	for i := range count {
		go b.Watch(ctx, fmt.Sprint(i)) //nolint:errcheck // It ends with ctx.
	}
	testenv.Eventually(t, "every watch, on two descriptors", func() bool {
		b.watches.mu.Lock()
		defer b.watches.mu.Unlock()
		return len(b.watches.waiting) == count && open() == before+2
	})
	cancel()
	testenv.Eventually(t, "the descriptors' end", func() bool { return open() == before })
}

func TestASteadyUDPSenderGetsItsNATBack(t *testing.T) {
	t.Parallel()
	if !testenv.InNetns(t) {
		return
	}
	r := newRig(t)
	b := r.node(Config{NodeID: "node"})
	web := r.start(b, "web")
	r.serve(r.neighbour, ":5300", "neighbour")
	r.run(r.host, "nft flush chain ip troupe-troupe0 leaving")
	client, err := Dial(t.Context(), web.NetnsPath, "udp", neighbourIP+":5300")
	r.must(err)
	defer client.Close()
	if answer := exchange(client, attemptTime); answer != "" {
		t.Fatalf("got %q without NAT", answer)
	}
	_, err = b.Setup("web", nil)
	r.must(err)
	testenv.Eventually(t, "an answer", func() bool { return exchange(client, attemptTime) != "" })
}
