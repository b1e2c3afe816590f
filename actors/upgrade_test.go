package actors_test

import (
	"bytes"
	"testing"
	"time"

	"github.com/troupe/troupe/actors"
	"github.com/troupe/troupe/internal/sim/simnode"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/command"
)

func TestARunWhoseRecordDoesNotNameItsTokenKeepsIt(t *testing.T) {
	n := simnode.New(simnode.Options{Kinds: actors.Kinds()})
	defer n.Close()
	n.World.Consul.Facts.ACLs = true
	n.Start()
	n.Call(command.Submit{Job: &messages.Job{
		Spec: "s", Key: messages.JobKey{Namespace: "default", ID: "web"}, Type: messages.ServiceJob, Groups: []messages.Group{{
			Name: "g", Count: 1,
			Services: []messages.Service{{Name: "web", Provider: messages.ConsulProvider, Task: "t", Connect: &messages.Connect{Native: true}}},
			Tasks:    []messages.Task{{Name: "t", Driver: "raw_exec", Role: messages.Role{Kind: messages.NativeRole, Service: "web"}}},
		}},
	}})
	n.Advance(time.Minute)
	n.Crash()
	dropped := 0
	for _, record := range n.World.Records() {
		for _, field := range []string{"Identity", "Whole"} {
			if at := bytes.Index(record.Value, []byte(field)); at >= 0 {
				record.Value[at] = 'X' // A field that is not known is skipped.
				dropped++
			}
		}
	}
	n.Start()
	n.Advance(time.Minute)
	if dropped != 2 || len(n.World.Consul.Identities) != 1 || len(n.Checker.Violations) > 0 {
		t.Errorf("with %d fields dropped, the tokens are %v: %v", dropped, n.World.Consul.Identities, n.Checker.Violations)
	}
}
