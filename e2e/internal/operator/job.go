package operator

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/troupe/troupe/internal/agent/api"
	"github.com/troupe/troupe/internal/test/testenv"
	"github.com/troupe/troupe/messages"
)

// Job is what the agent says about a job.
type Job struct{ api.Job }

func (j Job) String() string {
	text, _ := json.Marshal(j.Job)
	return string(text)
}

// Live returns the allocations that have not finished, oldest first.
func (j Job) Live() []api.Alloc {
	return slices.DeleteFunc(slices.Clone(j.Allocs), func(a api.Alloc) bool { return a.State.Final() })
}

// Runs reports whether just count allocations are live, each with its task "main" running.
func (j Job) Runs(count int) bool {
	live := j.Live()
	return len(live) == count && !slices.ContainsFunc(live, func(a api.Alloc) bool {
		return a.Stop != "" || MainTask(a).Phase != messages.TaskRunning
	})
}

// MainTask returns an allocation's task "main".
func MainTask(alloc api.Alloc) messages.TaskStatus {
	task, _ := alloc.Task("main")
	return task
}

// Await waits until a job is as wanted.
func (n *Node) Await(id, what string, wanted func(Job) bool) (job Job) {
	n.t.Helper()
	Eventually(n.t, func() (err error) {
		if job, err = n.Job(id); err != nil {
			return err
		}
		return Want(wanted(job), "want %s; the job is %s", what, job)
	})
	return job
}

// Running waits until [Job.Runs], and returns the allocations.
func (n *Node) Running(id string, count int) []api.Alloc {
	n.t.Helper()
	return n.Await(id, fmt.Sprint(count, " running"), func(j Job) bool { return j.Runs(count) }).Live()
}

// Dead waits until a job is dead.
func (n *Node) Dead(id string) Job {
	n.t.Helper()
	return n.Await(id, "it dead", func(j Job) bool { return j.State == messages.JobDead })
}

// Output waits for a job of one allocation to succeed, and returns its Stdout.
func (n *Node) Output(id string) string {
	n.t.Helper()
	job := n.Dead(id)
	if job.Failed || len(job.Allocs) != 1 {
		n.t.Fatalf("want one allocation that succeeds; the job is %s", job)
	}
	return n.Stdout(job.Allocs[0])
}

// Says waits until a regular expression matches the JSON of a job.
func (n *Node) Says(id, pattern string) Job {
	n.t.Helper()
	return n.Await(id, "a mention of "+pattern, func(j Job) bool { return regexp.MustCompile(pattern).MatchString(j.String()) })
}

// Undisturbed fails the test unless these allocations still have their processes.
func (n *Node) Undisturbed(allocs ...api.Alloc) {
	n.t.Helper()
	for _, was := range allocs {
		job := n.Await(was.Placement.Job.ID, "its task running", func(j Job) bool {
			return slices.ContainsFunc(j.Allocs, func(a api.Alloc) bool { return a.ID == was.ID && MainTask(a).Phase == messages.TaskRunning })
		})
		for _, is := range job.Allocs {
			if before, now := MainTask(was), MainTask(is); is.ID == was.ID && (now.PID != before.PID || now.Restarts != before.Restarts || !Alive(now.PID)) {
				n.t.Fatalf("the task has lost its process %d; the job is %s", before.PID, job)
			}
		}
	}
}

// Serves waits until just count allocations are live, and the app of each gives this answer.
func (n *Node) Serves(id string, count int, answer string) []api.Alloc {
	n.t.Helper()
	return n.Await(id, fmt.Sprintf("%d that answer %q", count, answer), func(j Job) bool {
		return j.Runs(count) && !slices.ContainsFunc(j.Live(), func(a api.Alloc) bool { return Ask(a) != answer })
	}).Live()
}

// Address returns HOST:PORT for an allocation's first port.
func Address(alloc api.Alloc) string {
	for _, port := range alloc.Placement.Ports {
		return port.IP + ":" + strconv.Itoa(port.Port)
	}
	return ""
}

var appClient = http.Client{Timeout: testenv.Timeout, Transport: &http.Transport{DisableKeepAlives: true}}

// Ask returns the answer of an allocation's app, or why there is none.
func Ask(alloc api.Alloc) string {
	if Address(alloc) == "" {
		return "it has no port"
	}
	response, err := appClient.Get("http://" + Address(alloc))
	if err != nil {
		return err.Error()
	}
	defer response.Body.Close()
	answer, _ := io.ReadAll(response.Body)
	return strings.TrimSpace(string(answer))
}
