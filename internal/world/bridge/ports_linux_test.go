package bridge

import (
	"net"
	"net/netip"
	"strings"
	"testing"

	"github.com/troupe/troupe/internal/test/testenv"
)

const secondIP, thirdIP = "192.0.2.3", "192.0.2.4"

func widened(hostPort int) PortMap {
	p := port(hostIP, hostPort)
	p.Widen = true
	return p
}

func TestAWidenedPortAnswersOnLoopbackOrEverywhere(t *testing.T) {
	t.Parallel()
	if !testenv.InNetns(t) {
		return
	}
	r := newRig(t)
	r.run(r.host, "ip address add "+secondIP+"/24 dev uplink", "ip address add "+thirdIP+"/24 dev uplink")
	b := r.node(Config{NodeID: "node"})
	r.start(b, "web", widened(8080))
	r.reaches(r.host, "127.0.0.1:8080", "web")
	r.reaches(r.neighbour, hostIP+":8080", "web")
	r.cannotReach(r.neighbour, secondIP+":8080")

	b = r.node(Config{NodeID: "node", AllAddresses: true, Reserved: []netip.Addr{netip.MustParseAddr(thirdIP)}})
	_, err := b.Setup("web", []PortMap{widened(8080)})
	r.must(err)
	r.reaches(r.host, "127.0.0.1:8080", "web")
	r.reaches(r.neighbour, secondIP+":8080", "web")
	r.cannotReach(r.neighbour, thirdIP+":8080")
	r.start(b, "named", port(thirdIP, 8080))
	r.reaches(r.neighbour, thirdIP+":8080", "named")
	r.undisturbed(r.watch(b, "web"))
}

func TestAMappingLeavesAProgramItsPort(t *testing.T) {
	t.Parallel()
	if !testenv.InNetns(t) {
		return
	}
	r := newRig(t)
	r.serve(r.host, "127.0.0.1:8500", "host")
	holder, err := net.ListenPacket("udp4", hostIP+":8053")
	r.must(err)
	defer holder.Close()
	config, ports := Config{NodeID: "node", AllAddresses: true}, []PortMap{widened(8500), widened(8053), widened(8080)}
	r.start(r.node(config), "web", ports...)
	r.reaches(r.host, "127.0.0.1:8500", "host")
	r.reaches(r.neighbour, hostIP+":8500", "web")
	if tcp, udp := r.ask(r.neighbour, "tcp", hostIP+":8053"), r.ask(r.neighbour, "udp", hostIP+":8053"); !strings.HasPrefix(tcp, "web") || udp != "" {
		t.Errorf("the allocation answered %q on TCP and %q on UDP, which a program holds", tcp, udp)
	}

	// A program that comes later takes nothing away, after a restart of the node or a flush.
	r.serve(r.host, ":8080", "host")
	b := r.node(config)
	for range 2 {
		_, err = b.Setup("web", ports)
		r.must(err)
		r.reaches(r.host, "127.0.0.1:8080", "web")
		r.undisturbed(r.watch(b, "web"))
		r.run(r.host, "nft flush ruleset")
	}
}
