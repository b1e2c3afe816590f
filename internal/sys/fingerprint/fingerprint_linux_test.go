package fingerprint

import (
	"net"
	"os"
	"os/exec"
	"runtime"
	"strconv"
	"strings"
	"testing"

	"github.com/vishvananda/netlink"

	"github.com/troupe/troupe/internal/test/testenv"
)

func TestAttributesDescribeTheMachine(t *testing.T) {
	m := Read()
	m.Address = "127.0.0.9"
	got := m.Attributes()
	hostname, _ := os.Hostname()
	for name, want := range map[string]string{
		"kernel.name": "linux", "kernel.version": firstLine("/proc/sys/kernel/osrelease"), "cpu.arch": runtime.GOARCH,
		"cpu.numcores": strconv.Itoa(runtime.NumCPU()), "unique.hostname": hostname, "unique.network.ip-address": "127.0.0.9",
	} {
		if got[name] != want {
			t.Errorf("%s = %q, want %q", name, got[name], want)
		}
	}
	if len(m.BootID) != 36 || m.MemoryBytes < 64<<20 || m.MHz < 100 || !strings.Contains(got["os.signals"], "SIGHUP") {
		t.Errorf("implausible: %+v, %v", m, got)
	}
}

func TestStorageIsWhatDfSays(t *testing.T) {
	dir := t.TempDir()
	out, err := exec.Command(testenv.Binary(t, "df"), "-B1", "--output=size", dir).Output()
	testenv.Check(t, err)
	if got := Storage(dir)["unique.storage.bytestotal"]; got != strings.Fields(string(out))[1] {
		t.Errorf("got %s, and df says %s", got, out)
	}
	if got := Storage("/proc/self")["unique.storage.volume"]; got != "proc" {
		t.Errorf("/proc is on the volume %q", got)
	}
}

func TestTheAddressIsTheDefaultRoutes(t *testing.T) {
	if !testenv.InNetns(t) {
		return
	}
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	expect := func(want string) {
		t.Helper()
		if got := Read().Address; got != want {
			t.Errorf("the address is %s, want %s", got, want)
		}
	}
	link := &netlink.Bridge{LinkAttrs: netlink.LinkAttrs{Name: "lan"}}
	must(netlink.LinkAdd(link))
	must(netlink.LinkSetUp(link))
	for _, text := range []string{"192.0.2.5/24", "198.51.100.5/24"} {
		address, _ := netlink.ParseAddr(text)
		must(netlink.AddrAdd(link, address))
	}
	expect("127.0.0.1")
	must(netlink.RouteAdd(&netlink.Route{Gw: net.ParseIP("192.0.2.1"), Priority: 200}))
	expect("192.0.2.5")
	must(netlink.RouteAdd(&netlink.Route{Gw: net.ParseIP("198.51.100.1"), Priority: 100}))
	expect("198.51.100.5")
}
