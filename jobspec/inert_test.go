package jobspec_test

import (
	"testing"

	"github.com/troupe/troupe/jobspec"
)

func TestWhatAJobsTypeMakesIdleIsAWarning(t *testing.T) {
	of := func(kind, text string) string { return inJob("type = \"" + kind + "\"\n" + text) }
	off := block("update", "max_parallel = 0", "auto_revert = true")
	verdicts(t, true, map[string]string{
		`:4: warning: job "j": update.canary is ignored: a system job's canaries are a share of the nodes`: of("system",
			block("update", "canary = 1", `min_healthy_time = "10s"`)),

		"update.auto_revert is ignored: a batch job has no rollout":    of("batch", off),
		"update.auto_revert is ignored: a sysbatch job has no rollout": of("sysbatch", off),
		"update.auto_revert is ignored: max_parallel = 0":              of("service", off),
		"update.health_check is ignored: max_parallel = 0":             inGroup(block("update", "max_parallel = 0", `health_check = "manual"`)),
		"reschedule is ignored: the allocations of a system job":       of("system", `reschedule { delay = "5s" }`),
		"reschedule is ignored: the allocations of a sysbatch job":     of("sysbatch", `reschedule { interval = "1h" }`),
	})
	for _, src := range []string{
		of("system", ""), of("sysbatch", ""), of("batch", "update { max_parallel = 0 }"),
		of("system", block("update", "max_parallel = 1", "auto_revert = false")),
		of("system", block("reschedule", "attempts = 0", "unlimited = false")),
	} {
		expect(t, parse(t, src, jobspec.Options{}).Validate())
	}
}

func TestWhatCanNeverHappenIsAWarning(t *testing.T) {
	static := block("network", `port "a" { static = 80 }`)
	periodic := func(lines ...string) string { return inJob("type = \"batch\"\n" + block("periodic", lines...)) }
	verdicts(t, true, map[string]string{
		`:4: warning: job "j", group "g", port "a": a canary cannot start`: inGroup(static + "update { canary = 1 }"),

		`"0 0 31 2 *" matches no time`:     periodic(`cron = "0 0 31 2 *"`),
		`"0 0 1 1 * 2020" matches no time`: periodic(`crons = ["@daily", "0 0 1 1 * 2020"]`, `time_zone = "Europe/Paris"`),
	})
	for _, src := range []string{inGroup(static), periodic(`cron = "0 0 29 2 *"`), periodic(`cron = "0 0 31 2 *"`, "enabled = false")} {
		expect(t, parse(t, src, jobspec.Options{}).Validate())
	}
}
