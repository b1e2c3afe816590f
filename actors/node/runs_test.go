package node

import (
	"testing"

	"github.com/troupe/troupe/messages"
)

func TestASuccessUnderAClockThatWasAheadHidesNoLaterFailure(t *testing.T) {
	success := messages.JobRun{ID: "ahead", Launched: 900, Finished: 901, Outcome: messages.RunSucceeded}
	var r runs
	r.add(901, success)
	r.add(101, messages.JobRun{ID: "corrected", Launched: 100, Finished: 101, Outcome: messages.RunFailed})
	r.add(102, success) // as after a restart
	if history := r.history(102); !history.LastRunFailed() || len(history.Runs) != 2 || history.Runs[0].ID != "corrected" {
		t.Errorf("got %+v", history)
	}
}
