package operator

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"

	consul "github.com/hashicorp/consul/api"

	"github.com/troupe/troupe/internal/agent/api"
	"github.com/troupe/troupe/internal/test/testenv"
)

// Proc returns a file of a process below /proc, or nothing if it has ended.
func Proc(pid int, name string) string {
	text, _ := os.ReadFile(fmt.Sprintf("/proc/%d/%s", pid, name))
	return string(text)
}

// Alive reports whether a process runs. One that has ended has no command line.
func Alive(pid int) bool { return Proc(pid, "cmdline") != "" }

// Kill sends a signal to a process of the test, and waits until it has ended.
func (n *Node) Kill(pid int, signal syscall.Signal) {
	n.t.Helper()
	if pid <= 1 {
		n.t.Fatalf("there is no process to end: its id is %d", pid)
	}
	Check(n.t, syscall.Kill(pid, signal))
	Eventually(n.t, func() error { return Want(!Alive(pid), "process %d still runs", pid) })
}

// Keeper returns the keeper's process id, or 0.
func (n *Node) Keeper() int {
	for _, p := range n.Processes() {
		if p.Args[0] == "troupe-keeper" {
			return p.PID
		}
	}
	return 0
}

// Renderers returns the process ids of the agent's renderers.
func (n *Node) Renderers() (pids []int) {
	entries, _ := os.ReadDir("/proc")
	parent := fmt.Sprintf("\nPPid:\t%d\n", n.Agent.PID())
	for _, entry := range entries {
		pid, _ := strconv.Atoi(entry.Name())
		if strings.HasPrefix(Proc(pid, "cmdline"), "troupe-renderer") && strings.Contains(Proc(pid, "status"), parent) {
			pids = append(pids, pid)
		}
	}
	return pids
}

// Apps returns the process ids of the apps that run, by the id of their allocation.
func (n *Node) Apps() map[string][]int {
	apps := map[string][]int{}
	for _, p := range n.Processes() {
		if _, rest, ok := strings.Cut(Proc(p.PID, "environ"), "NOMAD_ALLOC_ID="); ok && filepath.Base(p.Args[0]) == "app" {
			alloc, _, _ := strings.Cut(rest, "\x00")
			apps[alloc] = append(apps[alloc], p.PID)
		}
	}
	return apps
}

// Counts waits until an app with TICK has printed more, and fails the test if a number is missing.
func (n *Node) Counts(alloc api.Alloc) {
	n.t.Helper()
	before := len(n.Stdout(alloc))
	Eventually(n.t, func() error { return Want(len(n.Stdout(alloc)) > before, "the task's output has stopped") })
	lines := strings.Split(n.Stdout(alloc), "\n")
	for i, line := range lines[:len(lines)-1] {
		if line != strconv.Itoa(i+1) {
			n.t.Fatalf("line %d of the task's output is %q", i+1, line)
		}
	}
}

// SetKey writes a key to Consul.
func (n *Node) SetKey(c *testenv.Consul, key, value string) {
	n.t.Helper()
	_, err := c.Client.KV().Put(&consul.KVPair{Key: key, Value: []byte(value)}, nil)
	Check(n.t, err)
}
