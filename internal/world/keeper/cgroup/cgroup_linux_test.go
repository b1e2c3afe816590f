package cgroup

import (
	"maps"
	"os"
	"path/filepath"
	"testing"
)

func TestGroupsAreFoundBelowTheirMounts(t *testing.T) {
	h := parse(`30 24 0:26 / /sys/fs/cgroup/unified rw shared:4 - cgroup2 cgroup2 rw
31 24 0:27 /docker/x /sys/fs/cgroup/memory rw - cgroup cgroup rw,memory
32 24 0:28 / /sys/fs/cgroup/cpu,cpuacct rw - cgroup cgroup rw,cpu,cpuacct
`, "4:memory:/docker/x/inner\n2:cpu,cpuacct:/\n0::/system.slice/troupe.service\n")
	g, err := h.Limit("run")
	want := Group{Memory: "/sys/fs/cgroup/memory/inner/run", CPU: "/sys/fs/cgroup/cpu,cpuacct/run"}
	if g != want || h.own != "/sys/fs/cgroup/unified/system.slice/troupe.service" {
		t.Errorf("%+v, %v, %+v", g, err, h)
	}
}

// A tree of plain files stands in for cgroup v2, so this shows what is written
// and read, and not that a kernel enforces it.
func TestLimitsOnAStandInForV2(t *testing.T) {
	top := t.TempDir()
	put := func(files map[string]string) {
		for name, text := range files {
			path := filepath.Join(top, name)
			if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
				t.Fatal(err)
			}
			if err := os.WriteFile(path, []byte(text), 0o644); err != nil {
				t.Fatal(err)
			}
		}
	}
	h := parse("30 24 0:26 / "+top+" rw - cgroup2 cgroup2 rw\n", "0::/agent\n")
	put(map[string]string{"cgroup.controllers": "cpu pids\n"})
	if _, err := h.Limit("run"); err == nil {
		t.Error("limits were offered with no memory controller")
	}

	want := map[string]string{
		"cgroup.subtree_control":                   "+cpu +memory",
		"troupe.slice/cgroup.subtree_control":      "+cpu +memory",
		"troupe.slice/exec/cgroup.subtree_control": "+cpu +memory",
		"troupe.slice/exec/run/cpu.weight":         "50",
		"troupe.slice/exec/run/memory.low":         "1048576",
		"troupe.slice/exec/run/memory.max":         "2097152",
		"troupe.slice/exec/run/memory.swap.max":    "0",
	}
	for name := range maps.Keys(want) {
		put(map[string]string{name: ""})
	}
	put(map[string]string{"cgroup.controllers": "cpu memory\n", "troupe.slice/exec/run/memory.events": "oom 1\noom_kill 0\n"})
	g, err := h.Limit("run")
	if err == nil {
		err = g.SetLimits(512, 1, 2)
	}
	if err != nil || g.OOMKilled() {
		t.Fatal(err)
	}
	for name, text := range want {
		if got, _ := os.ReadFile(filepath.Join(top, name)); string(got) != text {
			t.Errorf("%s holds %q, want %q", name, got, text)
		}
	}
	if put(map[string]string{"troupe.slice/exec/run/memory.events": "oom 1\noom_kill 1\n"}); !g.OOMKilled() {
		t.Error("the kill was missed")
	}
}
