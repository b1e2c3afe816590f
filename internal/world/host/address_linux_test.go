package host

import (
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/troupe/troupe/internal/test/testenv"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/effect"
)

func TestANewAddressIsFoundAndALostOneIsKept(t *testing.T) {
	if !testenv.InNetns(t) {
		return
	}
	ip := func(commands ...string) {
		for _, command := range commands {
			must(t, exec.Command(testenv.Binary(t, "ip"), strings.Fields(command)...).Run())
		}
	}
	r := newSerialRig(t)
	watch := func(known string) <-chan effect.Result {
		found := make(chan effect.Result, 1)
		go func() {
			result, _ := r.Handle(t.Context(), effect.WatchAddress{Known: known}, nil)
			found <- result
		}()
		return found
	}
	finds := func(found <-chan effect.Result, want string) {
		t.Helper()
		testenv.Eventually(t, "the address "+want, func() bool { return len(found) > 0 })
		attribute, _ := r.lookup(messages.TaskRef{})("attr.unique.network.ip-address")
		if got := (<-found).(effect.AddressFound); got.Address != want || r.Node().Address != want || attribute != want {
			t.Fatalf("got %+v, and the world has %s and %s; want %s", got, r.Node().Address, attribute, want)
		}
	}
	found := watch("127.0.0.1")
	ip("link add lan type bridge", "link set lan up", "address add 192.0.2.1/24 dev lan", "route add default dev lan")
	finds(found, "192.0.2.1")
	finds(watch("127.0.0.1"), "192.0.2.1")

	found = watch("192.0.2.1")
	ip("address flush dev lan")
	select {
	case got := <-found:
		t.Fatalf("with no address, the watch gives %+v", got)
	case <-time.After(500 * time.Millisecond):
	}
	ip("address add 198.51.100.1/24 dev lan", "route add default dev lan")
	finds(found, "198.51.100.1")
}

func TestAnAdoptedClaimMovesToAnotherAddress(t *testing.T) {
	r, port := newSerialRig(t), testenv.FreePort(t)
	r.ok(claimOf("a1", port))
	moved := effect.ClaimPorts{Alloc: "a1", Ports: []messages.HostPort{{IP: "127.0.0.2", Port: port}}, Adopt: true}
	r.ok(moved)
	r.fails(effect.ClaimPorts{Alloc: "a2", Ports: moved.Ports}, effect.Busy, "in use")
	r.ok(claimOf("a2", port))
}
