package docker

import (
	"fmt"

	"github.com/troupe/troupe/driver"
	"github.com/troupe/troupe/internal/sys/fingerprint"
	"github.com/troupe/troupe/internal/test/testenv"
	"github.com/troupe/troupe/internal/world/keeper/cgroup"
)

func testUsage(r *fixture) {
	task := r.task("usage", "", "hup")
	r.start(task)
	r.equal(r.exec(task, driver.Command{}, "eat=30"), "30\nexit 0")
	ids := []driver.ID{task.ID, {Alloc: "gone"}}
	measure := func() driver.Usage {
		found, err := r.Usage(r.Context(), ids)
		r.must(err)
		r.equal(len(found), 1)
		return found[task.ID]
	}
	var direct driver.Usage
	testenv.Eventually(r, "some CPU time", func() bool { // v1 counts it in ticks.
		r.exec(task, driver.Command{}, "eat=30")
		direct = measure()
		return direct.UserTime+direct.SystemTime > 0
	})
	own, err := r.cgroups.known[task.ID].Usage()
	r.equal(fmt.Sprint(own.Measured, err), fmt.Sprint(direct.Measured, nil))

	r.cgroups.known[task.ID] = cgroup.Accounts{} // as for an agent that cannot see it
	for source, u := range map[string]driver.Usage{"its cgroup": direct, "the engine": measure()} {
		if !u.Measured.Has(driver.MeasuredRSS|driver.MeasuredCache|driver.MeasuredMemory|driver.MeasuredCPU|driver.MeasuredThrottling) ||
			u.RSS == 0 || u.Memory == 0 || u.Memory > 64*mib || u.UserTime+u.SystemTime == 0 || u.Measured.Has(driver.MeasuredPeakMemory) && u.PeakMemory < 30*mib {
			r.Errorf("%s says %+v", source, u)
		}
	}

	r.must(r.Kill(r.Context(), task.ID))
	r.finish(task)
	found, err := r.Usage(r.Context(), ids)
	r.equal(fmt.Sprint(found, err), "map[] <nil>")
}

func testCores(r *fixture) {
	task, cores := r.task("cores", "", "cat=/proc/self/status"), fingerprint.Cores()
	task.Resources.CPUSet = fmt.Sprint(cores[len(cores)-1])
	r.start(task)
	_, out := r.finish(task)
	r.contains(out, "Cpus_allowed_list:\t"+task.Resources.CPUSet+"\n")
}
