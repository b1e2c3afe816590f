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

// InNetns runs the calling test again in a process with network and mount
// namespaces of its own, where only loopback exists. It returns true in that
// process. In the calling process it reports that run's result and returns false:
//
//	if !testenv.InNetns(t) {
//		return
//	}
func InNetns(t testing.TB) bool {
	t.Helper()
	if os.Getenv(netnsEnv) != "" {
		lo, err := netlink.LinkByName("lo")
		Check(t, err)
		Check(t, netlink.LinkSetUp(lo))
		return true
	}
	Require(t, os.Geteuid() == 0, "root, to make a network namespace")

	self, err := os.Executable()
	Check(t, err)
	cmd := exec.Command(self, rerunFlags(t)...)
	cmd.Dir = startDir
	cmd.Env = append(os.Environ(), netnsEnv+"=1", buildsEnv+"="+buildDir(t))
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
