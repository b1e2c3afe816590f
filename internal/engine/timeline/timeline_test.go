package timeline_test

import (
	"strings"
	"testing"
	"time"

	"github.com/troupe/troupe/internal/engine/codec"
	"github.com/troupe/troupe/internal/engine/loop"
	"github.com/troupe/troupe/internal/engine/timeline"
	"github.com/troupe/troupe/messages"
)

const alloc = "1a2b3c4d-0000-1111-2222-333344445555"

var run = messages.RunRef{Task: messages.TaskRef{Alloc: alloc, Name: "web"}, Run: 2, Driver: "exec"}

func TestLines(t *testing.T) {
	job := &messages.Job{Spec: "0123456789abcdef", Key: messages.JobKey{Namespace: "prod", ID: "web"}, Type: messages.ServiceJob}
	task := messages.Addr("node/job:default:a%2Fb/alloc:" + alloc + "/task:web")
	for _, c := range []struct{ got, want string }{
		{timeline.Describe(messages.SignalTask{Run: run, Signal: "SIGHUP"}), "SignalTask Run=1a2b3c4d/web#2 Signal=SIGHUP"},
		{timeline.Describe(messages.Submit{Job: job}), "Submit Job=(service web@prod, spec 01234567)"},
		{timeline.Describe(messages.StopJob{ForJob: messages.ForJob{Job: job.Key}, Purge: true}), "StopJob Job=web@prod Purge=true"},
		{timeline.Describe(messages.StartTask{Env: messages.Environment{Vars: map[string]string{"A": "1", "B": "2"}}}), "StartTask Env=(2 variables)"},
		{timeline.Describe(messages.ServicesFound{Digests: map[string]string{"b": "2", "a": "1"}}), "ServicesFound Digests={a:1 b:2}"},
		{timeline.Describe(messages.ListChecks{IDs: strings.Split("abcdefgh", "")}), "ListChecks IDs=[a b c d e f +2 more]"},
		{timeline.Describe(messages.Done{Fault: messages.Fault{Kind: messages.Failed, Text: "a\n\x1b[2J\xff\u202e"}}), `Done Fault=(failed: a\n\x1b[2J\xff\u202e)`},
		{timeline.Describe[messages.Message](nil), "nothing"},
		{timeline.Who(task + "/templates"), "a/b/1a2b3c4d/web/templates"},
		{timeline.Elapsed(61500 * time.Millisecond), "61.500s"},
		{timeline.Step(loop.Input{To: messages.ConsulAddr, Message: messages.Timer{Slot: "sync"}}, []loop.Output{
			{From: messages.ConsulAddr, Value: messages.ReadFacts{}},
			{From: messages.NodeAddr, Value: messages.Event{Type: messages.EventWarning, Text: "late"}},
		}), "consul <- Timer Slot=sync | consul -> ReadFacts | node -> Warning: late"},
	} {
		if c.got != c.want {
			t.Errorf("got  %s\nwant %s", c.got, c.want)
		}
	}
}

func TestAZeroValueIsItsName(t *testing.T) {
	for _, m := range messages.Inputs() {
		if got := timeline.Describe(m); got != codec.Name(m) {
			t.Errorf("got %q, want %q", got, codec.Name(m))
		}
	}
	for _, out := range messages.Outputs() {
		if got := timeline.Describe(out); got != codec.Name(out) {
			t.Errorf("got %q, want %q", got, codec.Name(out))
		}
	}
}
