package request

import (
	"errors"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/troupe/troupe/internal/engine/view"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/command"
)

// MaxPayloadSize is the most bytes that a dispatch can carry.
const MaxPayloadSize = 16 << 10

// ForJob addresses a command to a job.
func ForJob(key messages.JobKey) command.ForJob { return command.ForJob{Job: Key(key)} }

// CheckPayload refuses a payload that is too large to dispatch.
func CheckPayload(key messages.JobKey, payload []byte) error {
	if len(payload) > MaxPayloadSize {
		return Invalid("job %q: the payload has %d bytes, and the limit is %d", Key(key), len(payload), MaxPayloadSize)
	}
	return nil
}

// StopAlloc is the command to stop an allocation.
func StopAlloc(v *view.View, id messages.AllocID, options messages.StopOptions, purge bool) (command.Command, error) {
	if purge {
		return nil, Invalid("an allocation cannot be purged alone; purge its job")
	}
	job, err := forAlloc(v, messages.TaskRef{Alloc: id})
	return command.StopAlloc{ForJob: job, StopOptions: options, Alloc: id}, err
}

// Promote is the command to promote the deployment with an id.
func Promote(v *view.View, id string, groups []string) (command.Command, error) {
	job, err := forDeployment(v, id)
	return command.Promote{ForJob: job, Deployment: id, Groups: append([]string(nil), groups...)}, err
}

// FailDeployment is the command to fail the deployment with an id.
func FailDeployment(v *view.View, id string) (command.Command, error) {
	job, err := forDeployment(v, id)
	return command.FailDeployment{ForJob: job, Deployment: id}, err
}

// SetHealth is the command to judge allocations of the deployment with an id.
func SetHealth(v *view.View, id string, healthy, unhealthy []messages.AllocID) (command.Command, error) {
	job, err := forDeployment(v, id)
	return command.SetHealth{
		ForJob: job, Deployment: id, Healthy: append([]messages.AllocID(nil), healthy...), Unhealthy: append([]messages.AllocID(nil), unhealthy...),
	}, err
}

// forDeployment addresses a command to the job of a deployment. Only that job knows whether it still runs.
func forDeployment(v *view.View, id string) (command.ForJob, error) {
	_, job, err := Deployment(v, id)
	return command.ForJob{Job: job.Status.Key}, err
}

// Restart is the command to restart a task or, if its name is empty, its allocation.
func Restart(v *view.View, task messages.TaskRef, all, inTurn bool) (command.Command, error) {
	if task.Name != "" && all {
		return nil, Invalid("a restart is of one task or of all, not both")
	}
	job, err := forAlloc(v, task)
	return command.Restart{ForJob: job, Alloc: task.Alloc, Task: task.Name, All: all, InTurn: inTurn}, err
}

// Signal is the command to signal a task or, if its name is empty, its allocation.
func Signal(v *view.View, task messages.TaskRef, signal string) (command.Command, error) {
	name := "SIG" + strings.TrimPrefix(strings.ToUpper(strings.TrimSpace(signal)), "SIG")
	if unix.SignalNum(name) == 0 {
		return nil, Invalid("%.40q is not the name of a signal, such as HUP or SIGUSR1", signal)
	}
	job, err := forAlloc(v, task)
	return command.SendSignal{ForJob: job, Alloc: task.Alloc, Task: task.Name, Signal: messages.Signal(name)}, err
}

// Signalled says whether the signals to a task or, if its name is empty, to its allocation
// have been tried, and which of them failed.
func Signalled(tasks []messages.TaskStatus, name string) (tried bool, err error) {
	for _, task := range tasks {
		switch {
		case name != "" && task.Task.Name != name, !task.Phase.Alive():
		case task.Signals.Pending > 0:
			return false, nil
		case task.Signals.Failure != "":
			err = errors.Join(err, Conflict("task %q: %s", task.Task.Name, task.Signals.Failure))
		}
	}
	return true, err
}

// forAlloc addresses a command to the job of an allocation, which must have the task if that is named.
func forAlloc(v *view.View, task messages.TaskRef) (command.ForJob, error) {
	alloc, err := Alloc(v, task.Alloc)
	if err == nil && task.Name != "" {
		_, err = taskOf(alloc, task)
	}
	return command.ForJob{Job: jobOf(alloc)}, err
}

func jobOf(alloc view.Alloc) messages.JobKey {
	if alloc.Status.Job != nil {
		return alloc.Status.Job.Key
	}
	return alloc.Status.Placement.Job
}
