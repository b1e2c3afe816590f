package process

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/troupe/troupe/driver"
	"github.com/troupe/troupe/internal/test/testenv"
)

func TestANameServerThatABridgeCannotReachIsReported(t *testing.T) {
	if !testenv.InNetns(t) {
		return
	}
	must := func(errs ...error) {
		t.Helper()
		if err := errors.Join(errs...); err != nil {
			t.Fatal(err)
		}
	}
	const host, upstream = "/etc/resolv.conf", "/run/systemd/resolve/resolv.conf"
	// These mounts are in the test's own namespace.
	must(syscall.Mount("none", "/etc", "tmpfs", 0, ""), syscall.Mount("none", "/run", "tmpfs", 0, ""))
	must(os.WriteFile(host, []byte("nameserver 127.0.0.53\n"), 0o644))
	expect := func(network driver.Network, reported bool) {
		t.Helper()
		var said string
		task := &driver.Task{Dir: t.TempDir(), Network: network, Progress: func(text string) { said += text }}
		_, err := Describe(task, Config{Command: "c"}, "/", "")
		if err != nil || strings.Contains(said, "dns") != reported {
			t.Errorf("%+v: it said %q, with the error %v", network, said, err)
		}
	}
	bridged := func(dns *driver.DNS) driver.Network {
		return driver.Network{Namespace: "/netns", Address: "192.0.2.2", DNS: dns}
	}
	expect(bridged(nil), true)
	expect(bridged(&driver.DNS{Searches: []string{"example.test"}}), true)
	expect(bridged(&driver.DNS{Servers: []string{"127.0.0.9"}}), false)
	expect(driver.Network{}, false)
	expect(driver.Network{Namespace: "/netns"}, false) // mode "none" reaches nothing anyway
	must(os.MkdirAll(filepath.Dir(upstream), 0o755), os.WriteFile(upstream, []byte("nameserver 192.0.2.1\n"), 0o644))
	expect(bridged(nil), false)
}
