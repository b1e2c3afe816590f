package bridge

import (
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/troupe/troupe/internal/test/testenv"
)

const (
	hostFarIP = "198.51.100.1"
	farIP     = "198.51.100.2"
)

var otherSubnet = netip.MustParsePrefix("172.27.0.0/24")

// addFarNetwork gives the host a second network, with a server that it returns the place of.
// Both neighbours use the host as their router.
func (r *rig) addFarNetwork() (far string) {
	r.Helper()
	far = filepath.Join(r.TempDir(), "far")
	r.must(MakeLoopbackNetns(far))
	r.Cleanup(func() { r.must(RemoveNetns(far)) })
	r.run(r.host, "ip link add second type veth peer name eth0 netns "+far, "ip address add "+hostFarIP+"/24 dev second", "ip link set second up")
	r.run(far, "ip address add "+farIP+"/24 dev eth0", "ip link set eth0 up", "ip route add default via "+hostFarIP)
	r.run(r.neighbour, "ip route add default via "+hostIP)
	r.serve(far, ":80", "far")
	return far
}

// routing describes all that decides whether the host forwards.
func (r *rig) routing() string {
	r.Helper()
	state := r.run(r.host, "ip rule", "nft --stateless list ruleset")
	files, _ := filepath.Glob("/proc/sys/net/ipv[46]/conf/*/forwarding")
	for _, file := range files {
		value, _ := os.ReadFile(file)
		state += file + " " + string(value)
	}
	return state
}

// follow does what an allocation's actor does once its watch ends.
func (r *rig) follow(b *Bridge, id string, watch <-chan error, ports ...PortMap) {
	r.Helper()
	testenv.Eventually(r, "the end of the watch", func() bool { return len(watch) > 0 })
	_, err := b.Setup(id, ports)
	r.must(err)
}

func TestTheHostRoutesForTheBridgeAlone(t *testing.T) {
	t.Parallel()
	if !testenv.InNetns(t) {
		return
	}
	r := newRig(t)
	far := r.addFarNetwork()
	r.set(r.host, "ipv4/conf/all/rp_filter", "1")
	before := r.routing()
	b := r.node(Config{NodeID: "node"})
	web := r.start(b, "web", port(hostIP, 8080))
	r.reaches(web.NetnsPath, farIP+":80", "far saw "+hostFarIP)
	r.reaches(r.neighbour, hostIP+":8080", "web")
	r.reaches(far, hostIP+":8080", "web")
	r.cannotReach(r.neighbour, farIP+":80")

	// A VPN's own table comes before the routing rules, and a flush takes the firewall's.
	r.run(r.host, "ip route add 198.51.100.0/24 dev second table 52", "ip route add 192.0.2.0/24 dev uplink table 52", "ip rule add pref 5270 lookup 52")
	r.cannotReach(r.neighbour, farIP+":80")
	r.run(r.host, "ip rule del pref 5270", "nft flush ruleset")
	r.cannotReach(r.neighbour, farIP+":80")

	r.sweep(r.node(Config{NodeID: "node"}))
	r.cannotReach(r.neighbour, farIP+":80")
	r.unchanged(before, r.routing())
}

func TestForwardingLastsUntilTheLastBridgeGoes(t *testing.T) {
	t.Parallel()
	if !testenv.InNetns(t) {
		return
	}
	r := newRig(t)
	r.addFarNetwork()
	before := r.routing()
	first, second := r.node(Config{NodeID: "first"}), r.node(Config{NodeID: "second", Name: "troupe1", Subnet: otherSubnet})
	one, two := r.start(first, "one"), r.start(second, "two", port(hostIP, 8080))
	r.reaches(one.NetnsPath, farIP+":80", "far")
	r.undisturbed(r.watch(first, "one"))
	r.sweep(first)
	r.reaches(two.NetnsPath, farIP+":80", "far")
	r.reaches(r.neighbour, hostIP+":8080", "two")
	r.cannotReach(r.neighbour, farIP+":80")
	r.sweep(second)
	r.unchanged(before, r.routing())
}

func TestARouterGoesOnRouting(t *testing.T) {
	for name, settings := range map[string][]string{
		"all interfaces": {"ipv4/ip_forward"},
		"two interfaces": {"ipv4/conf/uplink/forwarding", "ipv4/conf/second/forwarding"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			if !testenv.InNetns(t) {
				return
			}
			r := newRig(t)
			r.addFarNetwork()
			for _, setting := range settings {
				r.set(r.host, setting, "1")
			}
			before, b := r.routing(), r.node(Config{NodeID: "node"})
			r.reaches(r.start(b, "web").NetnsPath, farIP+":80", "far")
			r.reaches(r.neighbour, farIP+":80", "far")
			r.sweep(b)
			r.unchanged(before, r.routing())
		})
	}
}

func TestForwardingFollowsTheHost(t *testing.T) {
	t.Parallel()
	if !testenv.InNetns(t) {
		return
	}
	r := newRig(t)
	r.set(r.host, "ipv4/ip_forward", "1") // as an earlier release has left it
	b := r.node(Config{NodeID: "node"})
	web := r.start(b, "web")
	after := func(change func()) {
		watch := r.watch(b, "web")
		r.undisturbed(watch)
		change()
		r.follow(b, "web", watch)
	}
	after(func() { r.set(r.host, "ipv4/ip_forward", "0") })
	after(func() { r.addFarNetwork() })
	r.reaches(web.NetnsPath, farIP+":80", "far")
	r.cannotReach(r.neighbour, farIP+":80")

	after(func() { r.run(r.host, "ip link set second down", "ip link set second name renamed up") })
	r.run(r.host, "nft flush ruleset")
	r.cannotReach(r.neighbour, farIP+":80")
	r.follow(b, "web", r.watch(b, "web"))

	after(func() { r.set(r.host, "ipv4/ip_forward", "1") })
	r.reaches(r.neighbour, farIP+":80", "far")
	r.sweep(b)
	r.reaches(r.neighbour, farIP+":80", "far")
}

func TestDockerThatStartsLaterGetsItsForwarding(t *testing.T) {
	t.Parallel()
	if !testenv.InNetns(t) {
		return
	}
	r := newRig(t)
	r.addFarNetwork()
	b := r.node(Config{NodeID: "node"})
	web := r.start(b, "web", port(hostIP, 8080))
	watch := r.watch(b, "web")
	testenv.StartDocker(t)
	r.follow(b, "web", watch, port(hostIP, 8080))

	// Docker closes the host to other traffic only if it has turned forwarding on itself.
	if rules := r.run(r.host, "iptables -S"); !strings.Contains(rules, "-P FORWARD DROP") {
		t.Errorf("Docker does not block forwarding:\n%s", rules)
	}
	container := filepath.Join(t.TempDir(), "container")
	r.must(MakeLoopbackNetns(container))
	defer func() { r.must(RemoveNetns(container)) }()
	r.run(r.host, "ip link add inner type veth peer name eth0 netns "+container, "ip link set inner master docker0 up")
	r.run(container, "ip address add 172.17.0.9/16 dev eth0", "ip link set eth0 up", "ip route add default via 172.17.0.1")
	r.reaches(container, farIP+":80", "far")
	r.reaches(web.NetnsPath, farIP+":80", "far")
	r.cannotReach(r.neighbour, farIP+":80")
	r.sweep(b)
	r.reaches(container, farIP+":80", "far")
}
