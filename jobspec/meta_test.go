package jobspec_test

import (
	"strings"
	"testing"
	"time"
)

func meta(key, value string) string { return block("meta", key+` = "`+value+`"`) }

func taskWith(name string, lines ...string) string {
	return block(`task "`+name+`"`, append(lines, `driver = "exec"`, `config { command = "x" }`)...)
}

const leave = `action "leave" { command = "x" }`

func TestWaitsAddUpAndPreStopActionsAreInherited(t *testing.T) {
	job := compile(t, block(`job "j"`, block("meta", `troupe_wait_for = " db,, cache "`, `troupe_pre_stop = "leave"`), block(`group "g"`,
		meta("troupe_wait_for", "mq db"),
		taskWith("all", meta("troupe_wait_for", "auth"), leave),
		taskWith("none", block("meta", `troupe_wait_for = ""`, `troupe_pre_stop = ""`), leave),
		taskWith("after", `lifecycle { hook = "poststop" }`),
	)))
	var waits, actions []string
	for _, task := range job.Groups[0].Tasks {
		waits, actions = append(waits, strings.Join(task.WaitFor, " ")), append(actions, task.PreStop)
	}
	same(t, waits, []string{"auth cache db mq", "", ""})
	same(t, actions, []string{"leave", "", ""})

	batch := compile(t, block(`job "j"`, `type = "batch"`, block(`group "g"`, `max_run_duration = "90m"`, plainTask)))
	same(t, batch.Groups[0].MaxRunDuration, 90*time.Minute)
}

func TestATaskMayWaitForItsOwnGroupAndAGroupForAnother(t *testing.T) {
	compile(t, block(`job "j"`,
		block(`group "a"`, taskWith("db", service()), taskWith("app", meta("troupe_wait_for", "s"))),
		block(`group "b"`, meta("troupe_wait_for", "s"), plainTask),
	))
}

func TestWrongSettingsOfTroupeAreRefused(t *testing.T) {
	other := block("service", `name = "other"`)
	verdicts(t, false, map[string]string{
		`"troupe_waitfor", which is not one of Troupe's settings; did you mean "troupe_wait_for"?`:  inJob(meta("troupe_waitfor", "db")),
		`"TROUPE-PRE-STOP", which is not one of Troupe's settings; did you mean "troupe_pre_stop"?`: inGroup(meta("TROUPE-PRE-STOP", "x")),
		`there are troupe_wait_for and troupe_pre_stop`:                                             inTask(meta("troupe_after", "db")),
		`troupe_wait_for has "db;cache", which is not a service's name`:                             inTask(meta("troupe_wait_for", "db;cache")),
		`troupe_wait_for has "${NOMAD_META_x}"`:                                                     inTask(meta("troupe_wait_for", "${NOMAD_META_x}")),
		`troupe_wait_for names more than 64 services`:                                               inTask(meta("troupe_wait_for", strings.Repeat("a,", 65))),
		`troupe_wait_for has an effect only in the meta of a job`:                                   inGroup(service(meta("troupe_wait_for", "db"))),
		`troupe_pre_stop has an effect only in the meta of a job`:                                   inJob(`type = "batch"` + "\n" + `parameterized { meta_optional = ["troupe_pre_stop"] }`),
		`the task has no action "laeve"; did you mean "leave"?`:                                     inTask(meta("troupe_pre_stop", "laeve") + leave),
		`no task of the group has an action "leave"`:                                                inGroup(meta("troupe_pre_stop", "leave")),
		`no task of the job has an action "leave"`:                                                  inJob(meta("troupe_pre_stop", "leave")),
		`runs within kill_timeout, so that cannot be 0`:                                             inTask(meta("troupe_pre_stop", "leave") + leave + "\n" + `kill_timeout = "0s"`),
		`another action of the task has this name`:                                                  inTask(leave + "\n" + leave),
		`max_run_duration is for batch and sysbatch jobs`:                                           inGroup(`max_run_duration = "1m"`),
		`max_run_duration is 0s, but must be from 1ns`:                                              block(`job "j"`, `type = "batch"`, block(`group "g"`, `max_run_duration = "0s"`, plainTask)),
		`task "t" of job "j" waits for "s", which cannot be healthy until that task has started`:    inGroup(meta("troupe_wait_for", "s") + service()),
		`task "init" of job "j" waits for "s", which cannot`:                                        inGroup(taskWith("db", service()) + taskWith("init", `lifecycle { hook = "prestart" }`, meta("troupe_wait_for", "s"))),
		`nothing could start: task "t" of job "j" waits for "other", task "t" of job "j" waits for "s"`: block(`job "j"`,
			block(`group "a"`, meta("troupe_wait_for", "other"), service(), plainTask), block(`group "b"`, meta("troupe_wait_for", "s"), other, plainTask)),
	})
}
