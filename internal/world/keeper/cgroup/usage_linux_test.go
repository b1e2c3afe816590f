package cgroup

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/troupe/troupe/driver"
)

// Plain files stand in for the kernel's, since a machine has each controller in only one version.
func TestUsageIsReadFromEitherVersion(t *testing.T) {
	dirWith := func(files map[string]string) string {
		dir := t.TempDir()
		for name, text := range files {
			if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o644); err != nil {
				t.Fatal(err)
			}
		}
		return dir
	}
	all := driver.Usage{
		Measured: driver.MeasuredThrottling<<1 - 1, RSS: 1, Cache: 2, Swap: 3, Memory: 4, PeakMemory: 5, MemoryLimit: 1 << 20,
		UserTime: 60 * time.Millisecond, SystemTime: 70 * time.Millisecond, ThrottledPeriods: 8, ThrottledTime: 9 * time.Microsecond,
	}
	const times = "usage_usec 130000\nuser_usec 60000\nsystem_usec 70000\n"
	for group, want := range map[Group]driver.Usage{
		{Unified: dirWith(map[string]string{
			"memory.stat": "anon 1\nfile 2\n", "memory.swap.current": "3\n", "memory.current": "4\n", "memory.peak": "5\n", "memory.max": "1048576\n",
			"cpu.stat": times + "nr_periods 99\nnr_throttled 8\nthrottled_usec 9\n",
		})}: all,
		{
			Memory: dirWith(map[string]string{
				"memory.stat": "rss 0\ntotal_cache 2\ntotal_rss 1\ntotal_swap 3\n", "memory.usage_in_bytes": "4\n", "memory.max_usage_in_bytes": "5\n",
				"memory.limit_in_bytes": "1048576\n",
			}),
			CPU: dirWith(map[string]string{"cpuacct.stat": "user 6\nsystem 7\n", "cpu.stat": "nr_throttled 8\nthrottled_time 9000\n"}),
		}: all,
		{Unified: dirWith(map[string]string{"cpu.stat": times})}: {Measured: driver.MeasuredCPU, UserTime: all.UserTime, SystemTime: all.SystemTime},
		{Unified: filepath.Join(t.TempDir(), "gone")}:            {},
	} {
		if got, err := group.Accounts().Usage(); got != want || err != nil {
			t.Errorf("%+v: got %+v, %v, want %+v", group, got, err, want)
		}
	}
}

func TestAContainerIsMeasuredOnlyInGroupsOfItsOwn(t *testing.T) {
	h := parse("30 24 0:26 / /cg rw - cgroup2 cgroup2 rw\n31 24 0:27 / /memory rw - cgroup cgroup rw,memory\n",
		"4:memory:/user.slice\n0::/system.slice/docker-abc123.scope/init.scope\n")
	if got, want := h.accounts("abc123"), (Accounts{unified: "/cg/system.slice/docker-abc123.scope"}); got != want {
		t.Errorf("got %+v, want %+v", got, want)
	}
}
