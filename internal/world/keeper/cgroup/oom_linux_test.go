package cgroup

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/troupe/troupe/driver"
	"github.com/troupe/troupe/internal/sys/proctab"
	"github.com/troupe/troupe/internal/test/testenv"
)

const eat = "dd if=/dev/zero of=/dev/null bs=100M count=1"

// shell is a real shell in a real group with 32 MiB.
type shell struct {
	io.Writer // its commands
	group     Group
	main      proctab.ID
	reports   chan driver.OOM
}

func startShell(t *testing.T, name string) shell {
	group, err := Detect().Limit(fmt.Sprint("troupe-test-", name, os.Getpid()))
	testenv.Check(t, err)
	testenv.Check(t, group.Make())
	t.Cleanup(func() { testenv.Eventually(t, "the group's removal", func() bool { return group.Remove() == nil }) })
	testenv.Check(t, group.SetLimits(0, 32, 0))
	cmd := exec.Command("sh")
	commands, err := cmd.StdinPipe()
	testenv.Check(t, err)
	testenv.Check(t, cmd.Start())
	t.Cleanup(func() { _, _ = commands.Close(), cmd.Wait() })
	for _, dir := range group.dirs() {
		testenv.Check(t, write(dir, "cgroup.procs", strconv.Itoa(cmd.Process.Pid)))
	}
	main, err := proctab.Read(cmd.Process.Pid)
	testenv.Check(t, err)
	return shell{commands, group, main.ID, make(chan driver.OOM, 8)}
}

func (s shell) watch(w *OOMWatcher) (stop func()) {
	return w.Watch(s.group.Accounts(), s.main, func(oom driver.OOM) { s.reports <- oom })
}

func (s shell) reported(t *testing.T, kills int) {
	t.Helper()
	select {
	case got := <-s.reports:
		if want := (driver.OOM{Kills: kills, LimitMB: 32}); got != want {
			t.Fatalf("got %+v, want %+v", got, want)
		}
	case <-time.After(testenv.Timeout):
		t.Fatalf("kill %d was not reported", kills)
	}
}

func notifiers() (count int) {
	entries, _ := os.ReadDir("/proc/self/fd")
	for _, entry := range entries {
		if target, _ := os.Readlink("/proc/self/fd/" + entry.Name()); slices.Contains([]string{"anon_inode:inotify", "anon_inode:[eventfd]"}, target) {
			count++
		}
	}
	return count
}

func TestOneWatcherReportsTheKillsThatRunsOutlive(t *testing.T) {
	testenv.Require(t, os.Geteuid() == 0, "root, to make cgroups")
	parent, victim := startShell(t, "parent"), startShell(t, "victim")
	var w OOMWatcher
	before := notifiers()
	stops := []func(){parent.watch(&w), victim.watch(&w)}
	if _, notified := w.watchesOf(w.notifier); !notified || notifiers() != before+1 {
		t.Errorf("two groups take %d descriptors, and notified is %t", notifiers()-before, notified)
	}

	fmt.Fprintln(victim, "exec", eat)
	testenv.Eventually(t, "the kill of the main process", victim.group.OOMKilled)
	for kills := 1; kills <= 2; kills++ {
		fmt.Fprintln(parent, eat)
		parent.reported(t, kills)
	}
	if len(victim.reports) > 0 {
		t.Errorf("the kill of a main process was reported: %+v", <-victim.reports)
	}
	for _, stop := range stops {
		stop()
	}
	testenv.Eventually(t, "the descriptor to be closed", func() bool { return notifiers() == before })

	defer parent.watch(&w)() // as the next agent does
	parent.reported(t, 2)
}
