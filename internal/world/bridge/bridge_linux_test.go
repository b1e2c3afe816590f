package bridge

import (
	"fmt"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/troupe/troupe/internal/test/testenv"
)

// everyPathWorks sends real traffic each way that a job may expect, then tears all down.
func (r *rig) everyPathWorks() {
	b := r.node(Config{NodeID: "node"})
	web := r.start(b, "web", port(hostIP, 8080), port("127.0.0.1", 8081), PortMap{HostPort: 80})
	peer := r.start(b, "peer")
	r.serve(r.neighbour, ":8080", "neighbour")

	r.reaches(r.neighbour, hostIP+":8080", "web saw "+neighbourIP)
	r.reaches(r.neighbour, hostIP+":80", "web saw "+neighbourIP)
	for _, address := range []string{hostIP + ":8080", "127.0.0.1:8081", "127.0.0.1:80", web.Address.String() + ":80"} {
		r.reaches(r.host, address, "web")
	}
	r.reaches(peer.NetnsPath, hostIP+":8080", "web")
	r.reaches(peer.NetnsPath, web.Address.String()+":80", "web saw "+peer.Address.String())
	r.reaches(web.NetnsPath, hostIP+":8080", "web")
	r.reaches(web.NetnsPath, "127.0.0.1:80", "web saw 127.0.0.1")
	r.reaches(web.NetnsPath, neighbourIP+":8080", "neighbour saw "+hostIP)
	r.cannotReach(r.neighbour, hostIP+":8081")
	r.cannotReach(r.host, "127.0.0.1:8080")

	r.must(b.Teardown("web"))
	r.cannotReach(r.neighbour, hostIP+":8080")
	r.reaches(peer.NetnsPath, neighbourIP+":8080", "neighbour")
	r.must(b.Teardown("peer"))
	r.must(b.Teardown("peer"))
}

func TestTrafficFlowsAndNothingIsLeft(t *testing.T) {
	for name, filtered := range map[string]string{"plain": "0", "br_netfilter": "1"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			if !testenv.InNetns(t) {
				return
			}
			r := newRig(t)
			if _, err := os.Stat("/proc/sys/net/bridge"); err == nil || filtered == "1" {
				testenv.Require(t, err == nil, "the br_netfilter module")
				r.set(r.host, "bridge/bridge-nf-call-iptables", filtered)
			}
			before := r.footprint()
			r.everyPathWorks()
			r.unchanged(before, r.footprint())
		})
	}
}

func TestTrafficFlowsBesideDocker(t *testing.T) {
	for _, iptables := range []string{"iptables-nft", "iptables-legacy"} {
		t.Run(iptables, func(t *testing.T) {
			if !testenv.InNetns(t) {
				return
			}
			r, bin := newRig(t), t.TempDir()
			r.must(os.Symlink(testenv.Binary(t, iptables), bin+"/iptables"))
			t.Setenv("PATH", bin+":"+os.Getenv("PATH"))
			testenv.StartDocker(t)
			before := r.run(r.host, iptables+" -S")
			if !strings.Contains(before, "-P FORWARD DROP") {
				t.Fatalf("Docker does not block forwarding:\n%s", before)
			}

			b := r.node(Config{NodeID: "other"})
			r.start(b, "first")
			if during := r.run(r.host, iptables+" -S"); !strings.Contains(during, "-A FORWARD -i troupe0") {
				t.Errorf("iptables cannot read the exceptions:\n%s", during)
			}
			r.everyPathWorks()
			r.sweep(b)
			r.unchanged(before, r.run(r.host, iptables+" -S"))
		})
	}
}

func TestOnlyMappedPortsAreOpen(t *testing.T) {
	t.Parallel()
	if !testenv.InNetns(t) {
		return
	}
	r := newRig(t)
	b := r.node(Config{NodeID: "node"})
	web := r.start(b, "web", port("127.0.0.1", 8080))
	r.serve(r.host, "127.0.0.1:9000", "private")
	routeLoopback := func(place, via string) {
		r.run(place, "ip address flush dev lo", "ip route add 127.0.0.1 via "+via)
		r.set(place, "ipv4/conf/eth0/route_localnet", "1")
	}

	r.run(r.neighbour, "ip route add "+DefaultSubnet+" via "+hostIP)
	r.cannotReach(r.neighbour, web.Address.String()+":80")
	routeLoopback(r.neighbour, hostIP)
	r.cannotReach(r.neighbour, "127.0.0.1:8080")
	routeLoopback(web.NetnsPath, b.Gateway().String())
	r.cannotReach(web.NetnsPath, "127.0.0.1:9000")

	// It was the rules that refused, and not a mistake in the routes.
	r.run(r.host, "nft flush chain ip troupe-troupe0 guard", "nft flush chain ip troupe-troupe0 passing")
	r.reaches(web.NetnsPath, "127.0.0.1:9000", "private")
	r.reaches(r.neighbour, web.Address.String()+":80", "web")
}

func TestARestartedNodeAdoptsAndReleasesItsNetworks(t *testing.T) {
	t.Parallel()
	if !testenv.InNetns(t) {
		return
	}
	r := newRig(t)
	before := r.footprint()
	web := r.start(r.node(Config{NodeID: "node"}), "web", port(hostIP, 8080))
	open, err := Dial(t.Context(), r.neighbour, "tcp", hostIP+":8080")
	r.must(err)
	defer open.Close()
	task := exec.Command("sleep", "600")
	r.must(inNetns(web.NetnsPath, task.Start))
	defer func() { _, _ = task.Process.Kill(), task.Wait() }()
	running := r.footprint()

	for _, lose := range []func(){
		func() {},
		func() { r.must(unix.Unmount(web.NetnsPath, unix.MNT_DETACH)) },
		func() { r.must(RemoveNetns(web.NetnsPath)) },
		func() { r.run(r.host, "nft flush ruleset") },
	} {
		lose()
		b := r.node(Config{NodeID: "node"})
		if ids, err := b.List(); err != nil || !slices.Equal(ids, []string{"web"}) {
			t.Errorf("List gave %v, %v", ids, err)
		}
		again, err := setUp(b, "web", []PortMap{port(hostIP, 8080)})
		r.must(err)
		if again != web || exchange(open, time.Minute) == "" {
			t.Errorf("%v became %v, or its connection broke", web, again)
		}
		r.reaches(again.NetnsPath, "127.0.0.1:80", "web")
		r.unchanged(running, r.footprint())
	}
	r.sweep(r.node(Config{NodeID: "node"}))
	r.unchanged(before, r.footprint())
}

func TestSetupAfterAReboot(t *testing.T) {
	t.Parallel()
	if !testenv.InNetns(t) {
		return
	}
	r := newRig(t)
	before, b := r.footprint(), r.node(Config{NodeID: "node"})
	for _, id := range []string{"web", "gone"} { // Only the files survive.
		r.must(os.WriteFile(b.netnsPath(b.owner(id)), nil, 0o600))
	}
	r.start(b, "web", port(hostIP, 8080))
	r.reaches(r.neighbour, hostIP+":8080", "web")
	r.sweep(b)
	r.unchanged(before, r.footprint())
}

func TestSetupChangesPorts(t *testing.T) {
	t.Parallel()
	if !testenv.InNetns(t) {
		return
	}
	r := newRig(t)
	b := r.node(Config{NodeID: "node"})
	r.start(b, "web", port(hostIP, 8080))
	var many []PortMap
	for i := range 500 {
		many = append(many, port(hostIP, 9000+i))
	}
	_, err := b.Setup("web", many)
	r.must(err)
	r.reaches(r.neighbour, hostIP+":9499", "web")
	r.cannotReach(r.neighbour, hostIP+":8080")
}

func TestASteadyUDPClientFollowsItsPort(t *testing.T) {
	t.Parallel()
	if !testenv.InNetns(t) {
		return
	}
	r := newRig(t)
	b := r.node(Config{NodeID: "node"})
	r.start(b, "keeps-the-bridge")
	client, err := Dial(t.Context(), r.neighbour, "udp", hostIP+":5300")
	r.must(err)
	defer client.Close()
	hears := func(name string) {
		testenv.Eventually(t, "an answer from "+name, func() bool { return strings.HasPrefix(exchange(client, attemptTime), name) })
	}
	exchange(client, attemptTime) // This starts a flow that leads to the host.
	r.start(b, "dns", port(hostIP, 5300))
	hears("dns")
	r.must(b.Teardown("dns"))
	r.serve(r.host, hostIP+":5300", "host")
	hears("host")
}

func TestNodesShareTheBridge(t *testing.T) {
	t.Parallel()
	if !testenv.InNetns(t) {
		return
	}
	r, subnet := newRig(t), netip.MustParsePrefix("172.26.64.0/28")
	before := r.footprint()
	nodes := []*Bridge{r.node(Config{NodeID: "a", Subnet: subnet}), r.node(Config{NodeID: "b", Subnet: subnet})}
	attachments := make([]attachment, 13) // As many as fit.
	var wg sync.WaitGroup
	for i := range attachments {
		wg.Go(func() {
			var err error
			if attachments[i], err = setUp(nodes[i%2], fmt.Sprint(i/2), []PortMap{port(hostIP, 8000+i)}); err != nil {
				t.Error(err)
			}
		})
	}
	wg.Wait()
	for i, a := range attachments {
		r.serve(a.NetnsPath, ":80", fmt.Sprint("server ", i))
		r.reaches(r.neighbour, fmt.Sprint(hostIP, ":", 8000+i), fmt.Sprint("server ", i, " saw"))
	}
	full := r.footprint()
	_, err := nodes[0].Setup("extra", nil)
	r.refused(err, "all 13 addresses")
	r.unchanged(full, r.footprint())

	r.sweep(nodes[0])
	r.reaches(r.neighbour, hostIP+":8001", "server 1 saw")
	r.sweep(nodes[1])
	r.unchanged(before, r.footprint())
}

func TestConflictsAreRefusedAndChangeNothing(t *testing.T) {
	t.Parallel()
	if !testenv.InNetns(t) {
		return
	}
	r := newRig(t)
	r.start(r.node(Config{NodeID: "first"}), "web", port(hostIP, 8080))
	before := r.footprint()
	for want, config := range map[string]Config{
		"is mapped to web@first":                    {},
		"not Troupe's":                              {Name: "uplink"},
		"in use with the subnet " + DefaultSubnet:   {Subnet: netip.MustParsePrefix("172.27.0.0/24")},
		"overlaps 192.0.2.0/24 of interface uplink": {Name: "troupe1", Subnet: netip.MustParsePrefix("192.0.2.128/25")},
	} {
		config.NodeID = "second"
		b := r.node(config)
		_, err := b.Setup("web", []PortMap{{HostPort: 8080}})
		r.refused(err, want)
		r.unchanged(before, r.footprint())
		r.must(b.Teardown("web"))
		r.unchanged(before, r.footprint())
	}
}

func TestAllocationsGetTheMTUOfTheDefaultRoute(t *testing.T) {
	t.Parallel()
	if !testenv.InNetns(t) {
		return
	}
	r := newRig(t)
	r.run(r.host, "ip link set uplink mtu 1400", "ip route add default via "+neighbourIP)
	web := r.start(r.node(Config{NodeID: "node"}), "web")
	if link := r.run(web.NetnsPath, "ip link show eth0"); !strings.Contains(link, "mtu 1400") {
		t.Error(link)
	}
}

func TestDialResolvesANameAndStaysInside(t *testing.T) {
	t.Parallel()
	if !testenv.InNetns(t) {
		return
	}
	r := newRig(t)
	web := r.start(r.node(Config{NodeID: "node"}), "web")
	r.serve(r.host, ":80", "host")
	conn, err := Dial(t.Context(), web.NetnsPath, "tcp", "localhost:80")
	r.must(err)
	defer conn.Close()
	if got := exchange(conn, time.Minute); got != "web saw 127.0.0.1" {
		t.Errorf("got %q", got)
	}
	_, err = Dial(t.Context(), web.NetnsPath+".gone", "tcp", "127.0.0.1:80")
	r.refused(err, web.NetnsPath)
	_, err = net.InterfaceByName("uplink")
	r.must(err)
}

func TestWithoutPrivilegeTheErrorSaysSo(t *testing.T) {
	t.Parallel()
	if !testenv.InNetns(t) {
		return
	}
	r := &rig{T: t}
	b, err := New(Config{NodeID: "node", Dir: t.TempDir()})
	r.must(err)
	runtime.LockOSThread() // For good: the thread ends with the test.
	r.must(unix.Capset(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &new([2]unix.CapUserData)[0]))
	_, err = b.Setup("web", nil)
	r.refused(err, "needs root")
	r.must(b.Teardown("web"))
	r.sweep(b)
}

func TestBadInputIsRefused(t *testing.T) {
	t.Parallel()
	if !testenv.InNetns(t) {
		return
	}
	r := &rig{T: t, dir: t.TempDir()}
	for want, config := range map[string]Config{
		"node id":        {Dir: r.dir},
		"directory":      {NodeID: "n"},
		"cannot name":    {NodeID: "n", Dir: r.dir, Name: "../lo"},
		"fd00::/16":      {NodeID: "n", Dir: r.dir, Subnet: netip.MustParsePrefix("fd00::/16")},
		"172.26.64.0/31": {NodeID: "n", Dir: r.dir, Subnet: netip.MustParsePrefix("172.26.64.0/31")},
	} {
		_, err := New(config)
		r.refused(err, want)
	}
	b := r.node(Config{NodeID: "node"})
	for want, ports := range map[string][]PortMap{
		"only IPv4":    {port("::1", 80)},
		"port 0 to 80": {{To: 80}},
		"to 65536":     {{HostPort: 80, To: 65536}},
		"mapped twice": {port(hostIP, 80), {HostPort: 80}},
	} {
		_, err := b.Setup("web", ports)
		r.refused(err, want)
	}
	_, err := b.Setup("../web", nil)
	r.refused(err, "allocation id")
	r.refused(b.Teardown("../web"), "allocation id")
}
