package testenv

import (
	"bytes"
	"errors"
	"flag"
	"os"
	"os/exec"
	"regexp"
	"runtime"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// netnsEnv marks a test process that InNetns has started.
const netnsEnv = "TROUPE_TESTENV_NETNS"

func insideNetns() bool { return os.Getenv(netnsEnv) != "" }

// InNetns runs the calling test again in a process with network and mount
// namespaces of its own, where only loopback exists. It returns true in that
// process. In the calling process it reports that run's result and returns false:
//
//	if !testenv.InNetns(t) {
//		return
//	}
func InNetns(t testing.TB) bool {
	t.Helper()
	if insideNetns() {
		lo, err := netlink.LinkByName("lo")
		must(t, err)
		must(t, netlink.LinkSetUp(lo))
		return true
	}
	Require(t, os.Geteuid() == 0, "root, to make a network namespace")

	self, err := os.Executable()
	must(t, err)
	cmd := exec.Command(self, rerunFlags(t)...)
	cmd.Dir = startDir
	cmd.Env = append(os.Environ(), netnsEnv+"=1")
	cmd.WaitDelay = time.Second
	// Go makes every mount private when it unshares the mount namespace.
	cmd.SysProcAttr = &syscall.SysProcAttr{Unshareflags: unix.CLONE_NEWNET | unix.CLONE_NEWNS, Pdeathsig: syscall.SIGKILL}
	runtime.LockOSThread() // The death signal is tied to the thread that forked.
	out, err := cmd.CombinedOutput()
	runtime.UnlockOSThread()
	Require(t, !errors.Is(err, syscall.EPERM), "the right to make namespaces")

	// The prefix keeps tools from reading the inner results as this process's.
	report := "in its own namespace:\n| " + strings.ReplaceAll(strings.TrimSpace(string(out)), "\n", "\n| ")
	reported := func(word string) bool { return bytes.Contains(out, []byte("--- "+word+": "+t.Name()+" (")) }
	switch {
	case err != nil && !errors.Is(err, exec.ErrWaitDelay):
		t.Fatalf("%v %s", err, report)
	case reported("SKIP"):
		t.Skip(report)
	case reported("PASS"):
		t.Log(report)
	default:
		t.Fatalf("the test did not run %s", report)
	}
	return false
}

// rerunFlags select t alone, or those of its subtests that -run selects, and
// pass on the flags that must hold for the inner process too.
func rerunFlags(t testing.TB) []string {
	levels := strings.Split(t.Name(), "/")
	for i, name := range levels {
		levels[i] = "^" + regexp.QuoteMeta(name) + "$"
	}
	args := []string{"-test.v"}
	flag.Visit(func(f *flag.Flag) {
		switch value := f.Value.String(); f.Name {
		case "test.run":
			if asked := strings.Split(value, "/"); len(asked) > len(levels) && !strings.Contains(value, "|") {
				levels = append(levels, asked[len(levels):]...)
			}
		case "test.short", "test.skip", "test.timeout", "test.gocoverdir":
			args = append(args, "-"+f.Name+"="+value)
		}
	})
	return append(args, "-test.run="+strings.Join(levels, "/"))
}

// mountTmpfs covers dir with an empty file system until the test ends.
func mountTmpfs(t testing.TB, dir string) {
	t.Helper()
	if !insideNetns() {
		t.Fatal("this changes the machine's mounts and firewall: call testenv.InNetns first")
	}
	must(t, unix.Mount("tmpfs", dir, "tmpfs", 0, "mode=755"))
	t.Cleanup(func() { must(t, unix.Unmount(dir, unix.MNT_DETACH)) })
}
