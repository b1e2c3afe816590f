package messages

// RunOutcome is how a run of a periodic or parameterized job has ended, or that it has not.
type RunOutcome string

// The outcomes of a run.
const (
	RunPending   RunOutcome = "pending"
	RunRunning   RunOutcome = "running"
	RunSucceeded RunOutcome = "succeeded"
	RunFailed    RunOutcome = "failed"  // an allocation failed, and was not replaced
	RunStopped   RunOutcome = "stopped" // before it had done its work
	RunSkipped   RunOutcome = "skipped" // no child was launched, because of prohibit_overlap
	RunMissed    RunOutcome = "missed"  // no child was launched, because no agent ran or the clock jumped
)

// JobRun is one child of a periodic or parameterized job. It outlasts the child.
//
// Launches that were skipped or missed in a row share one JobRun, which has no ID.
// Launched and Finished are then the times of the first and the last of them.
type JobRun struct {
	ID       string `json:",omitempty"` // the child's, in its parent's namespace
	Launched Time
	Finished Time `json:",omitempty"`
	Outcome  RunOutcome
	Reason   string `json:",omitempty"` // such as the task that failed, and its exit
}

// RunHistory is what is known of the runs of a periodic or parameterized job.
type RunHistory struct {
	// Runs has the last few launches, and the last success and the last failure however old. The latest comes first.
	Runs []JobRun `json:",omitempty"`
	// LastResult is the run that was the last to succeed or fail.
	LastResult *JobRun `json:",omitempty"`
	// LastSuccess is when a run last succeeded.
	LastSuccess Time `json:",omitempty"`
}

// LatestRun returns the last launch that made a child, if there is one.
func (h RunHistory) LatestRun() (JobRun, bool) {
	for _, run := range h.Runs {
		if run.ID != "" {
			return run, true
		}
	}
	return JobRun{}, false
}

// LastRunFailed reports whether a run has failed, and none has succeeded since.
func (h RunHistory) LastRunFailed() bool {
	return h.LastResult != nil && h.LastResult.Outcome == RunFailed
}
