package host

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/troupe/troupe/internal/sys/fingerprint"

	"github.com/troupe/troupe/driver"
	"github.com/troupe/troupe/internal/test/testenv"
	"github.com/troupe/troupe/internal/world/drivers/driverconfig"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/effect"
)

func TestAnExecTaskSeesOnlyWhatIsItsOwn(t *testing.T) {
	needRoot(t)
	r := newRig(t)
	volume := t.TempDir()
	must(t, os.Chmod(volume, 0o777))
	e := r.shell("exec", "web", "", `id -un; pwd; cat /top /secrets/s /etc/resolv.conf | grep -E 'top|secret|nameserver'
		touch /alloc/data/x /local/x /tmp/x /secrets/x /dev/shm/x /data/rw/x && echo writable >/dev/stdout
		touch /usr/x /etc/x /data/ro/x 2>&1 | grep -c Read-only
		test -e `+r.dir+` || echo no host
		cat /proc/1/comm; grep -E '^(CapEff|CapBnd|NoNewPrivs)' /proc/self/status
		test "$(readlink /proc/self/ns/ipc)" != "$HOST_IPC" && uname -n`)
	hostIPC, _ := os.Readlink("/proc/self/ns/ipc")
	e.Env.Vars = map[string]string{"HOST_IPC": hostIPC}
	e.Network = messages.Network{Hostname: "box", DNS: &messages.DNS{Servers: []string{"127.0.0.9"}}}
	e.Mounts = []effect.HostMount{{Source: volume, Destination: "/data/rw"}, {Source: volume, Destination: "data/ro", ReadOnly: true}}
	r.write(e, "top", "top\n")
	r.write(e, "secrets/s", "secret\n")
	want := "nobody\n/\ntop\nsecret\nnameserver 127.0.0.9\nwritable\n3\nno host\ntroupe-init\n" +
		"CapEff:\t0000000000100000\nCapBnd:\t0000000000100000\nNoNewPrivs:\t1\nbox\n"
	r.expect(e, want)
	e.Run.Run++
	r.ok(effect.PrepareTask{Task: e.Run.Task, Driver: "exec"})
	r.expect(e, want+want)
	r.ok(effect.RemoveAlloc{Alloc: "a1"})
	if !exists(volume + "/x") {
		t.Error("the volume lost its file")
	}
}

func TestAnExecTaskRunsOnItsCores(t *testing.T) {
	needRoot(t)
	r, core := newRig(t), int(fingerprint.Cores()[0])
	e := r.shell("exec", "web", "", "grep Cpus_allowed_list /proc/self/status")
	e.Placement.Cores = map[string][]int{"web": {core}}
	r.expect(e, fmt.Sprintf("Cpus_allowed_list:\t%d\n", core))
}

func TestAVolumeIsMountedAtANewPathBelowAReadOnlyFolder(t *testing.T) {
	needRoot(t)
	r := newRig(t)
	volume, outer := t.TempDir(), t.TempDir()
	must(t, os.Chmod(volume, 0o777))
	must(t, os.WriteFile(volume+"/file", []byte("volume\n"), 0o644))
	must(t, os.WriteFile(outer+"/kept", []byte("kept\n"), 0o666))
	must(t, os.Chmod(outer+"/kept", 0o666))
	must(t, os.Symlink("kept", outer+"/link"))
	e := r.shell("exec", "web", "", `id -un; grep nameserver /etc/resolv.conf
		cat /etc/troupe-a/file /etc/troupe-b/c/file /etc/troupe.conf /usr/lib/troupe-a/file /ro/new/file /ro/link
		touch /etc/troupe-a/x /usr/lib/troupe-a/x && echo writable
		touch /etc/x /etc/troupe-b/x /etc/troupe-b/c/x /usr/x /usr/lib/x /ro/x /ro/kept 2>&1 | grep -c Read-only`)
	e.Network.DNS = &messages.DNS{Servers: []string{"127.0.0.9"}}
	e.Mounts = []effect.HostMount{
		{Source: volume, Destination: "/etc/troupe-a"},
		{Source: volume, Destination: "/etc/troupe-b/c", ReadOnly: true},
		{Source: volume + "/file", Destination: "/etc/troupe.conf"},
		{Source: volume, Destination: "/usr/lib/troupe-a"},
		{Source: volume, Destination: "/usr/troupe-covers-the-above"},
		{Source: volume, Destination: "/run/resolvconf/troupe-a"}, // a system folder that few hosts have
		{Source: outer, Destination: "/ro", ReadOnly: true},
		{Source: volume, Destination: "/ro/new"},
	}
	want := "nobody\nnameserver 127.0.0.9\n" + strings.Repeat("volume\n", 5) + "kept\nwritable\n7\n"
	r.expect(e, want)
	e.Run.Run++
	r.expect(e, want+want)
	for _, path := range []string{"/etc/troupe-a", "/etc/troupe-b", "/etc/troupe.conf", "/usr/lib/troupe-a", outer + "/new"} {
		if exists(path) {
			t.Errorf("the host has got %s", path)
		}
	}
}

func TestAnExecTaskGetsSignalsAndCommandsUnderAnyKeeper(t *testing.T) {
	needRoot(t)
	r := newRig(t)
	e := r.shell("exec", "web", "", "exec sleep 600")
	r.start(e)
	r.ok(effect.SignalTask{Run: e.Run, Signal: "SIGTERM"}) // PID 1 would ignore it.
	if exit := r.wait(e); exit.Signal != "SIGTERM" {
		t.Error(exit)
	}
	e.Run.Run++
	main := r.start(e)
	kill(r.keeper())
	code, out := r.exec(e, driver.Command{TTY: true, Args: []string{"sh", "-c", "id -un; cat /proc/1/comm; grep NoNewPrivs /proc/self/status"}})
	if code != 0 || out != "nobody\r\ntroupe-init\r\nNoNewPrivs:\t1\r\n" {
		t.Errorf("%d, %q", code, out)
	}
	r.ok(effect.KillTask{Run: e.Run})
	if r.wait(e); main.Check() == nil {
		t.Error("the task is left")
	}
}

func TestPassingTheMemoryLimitIsReported(t *testing.T) {
	needRoot(t)
	r := newRig(t)
	e := r.shell("exec", "web", "", "exec dd if=/dev/zero of=/dev/null bs=100M count=1")
	e.Resources.MemoryMB = 20
	r.start(e)
	if exit := r.wait(e); !exit.OOM {
		t.Error(exit)
	}
	e.Run.Run++
	e.Resources.MemoryMaxMB = 200
	r.expect(e, "")
}

func TestHelpersStayOutsideTheTasksCgroup(t *testing.T) {
	needRoot(t)
	r := newRig(t)
	e := r.shell("exec", "web", "", "cat /proc/1/cgroup; echo ready; exec sleep 600")
	main := r.start(e)
	r.prints(e, "ready")
	own, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cgroup", main.PID))
	_, group, _ := strings.Cut(string(own), "/troupe-")
	group, _, _ = strings.Cut(group, "\n")
	keeper, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cgroup", r.keeper().PID))
	if strings.Contains(r.log(e, "stdout")+string(keeper), group) {
		t.Errorf("task:\n%s\ninit:\n%s\nkeeper:\n%s", own, r.log(e, "stdout"), keeper)
	}
}

func TestPrivilegesNeedTheOperatorsConsent(t *testing.T) {
	needRoot(t)
	r := newRig(t)
	root := r.shell("exec", "root", "root", "id -u")
	caps := r.shell("exec", "caps", "", "")
	caps.Config = encoded(object{"command": "grep", "args": []string{"CapEff", "/proc/self/status"}, "cap_add": []string{"NET_RAW"}})
	pids := r.shell("exec", "pids", "", "")
	pids.Config = encoded(object{"command": "test", "args": []string{"-e", fmt.Sprint("/proc/", os.Getpid())}, "pid_mode": "host"})
	r.fails(root, effect.Fatal, "exec.allow_root")
	r.fails(caps, effect.Fatal, "exec.allow_caps")
	r.fails(pids, effect.Fatal, "exec.allow_host_namespaces")

	r.shutDown()
	r.consent = driverconfig.Consents{
		Flags: map[string]bool{"exec.allow_root": true, "exec.allow_host_namespaces": true},
		Caps:  map[string][]string{"exec.allow_caps": {"net_raw"}},
	}
	r.boot()
	r.expect(root, "0\n")
	r.expect(caps, "CapEff:\t0000000000102000\n")
	r.expect(pids, "")
}

func TestExecRefusesWhatItCannotIsolate(t *testing.T) {
	r := newRig(t)
	e := r.shell("exec", "web", "", "true")
	if os.Geteuid() != 0 {
		r.fails(e, effect.Fatal, "cannot isolate")
		return
	}
	r.write(e, "etc/app.conf", "")
	r.fails(e, effect.Fatal, "would hide etc/app.conf")
	r.fails(effect.InspectTask{Run: e.Run}, effect.NotFound, "")
}

func TestANetworkIsJoinedAndIsReleasedAfterARestart(t *testing.T) {
	if !testenv.InNetns(t) {
		return
	}
	r := newSerialRig(t)
	dns := &messages.DNS{Servers: []string{"127.0.0.9"}}
	for network, interfaces := range map[*messages.Network]int{{Bridge: true, DNS: dns}: 1, {Isolated: true, DNS: dns}: 0} {
		address := r.ok(effect.PrepareAlloc{Alloc: "a1", Network: *network}).(effect.AllocPrepared).Address
		if (address != "") != network.Bridge {
			t.Errorf("address %q", address)
		}
		r.shutDown()
		r.boot()
		for _, driver := range []string{"raw_exec", "exec"} {
			e := r.shell(driver, driver, "", `grep -q 127.0.0.1 /proc/net/fib_trie || echo loopback is down
				grep -c eth0 /proc/net/dev; grep nameserver /etc/resolv.conf
				cat /proc/sys/net/ipv4/ip_unprivileged_port_start /proc/sys/net/ipv4/ping_group_range`)
			e.Network = *network
			r.expect(e, fmt.Sprint(interfaces, "\nnameserver 127.0.0.9\n0\n0\t2147483647\n"))
		}
		r.shutDown()
		r.boot()
		r.ok(effect.RemoveAlloc{Alloc: "a1"})
		mounts, _ := os.ReadFile("/proc/thread-self/mounts")
		if left := r.ok(effect.ListAllocs{}).(effect.AllocsFound).Allocs; len(left) > 0 || strings.Contains(string(mounts), r.dir) {
			t.Errorf("left: %v\n%s", left, mounts)
		}
	}
}
