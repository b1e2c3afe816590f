package timeline_test

import (
	"strings"
	"testing"
	"time"

	"github.com/troupe/troupe/internal/engine/codec"
	"github.com/troupe/troupe/internal/engine/loop"
	"github.com/troupe/troupe/internal/engine/timeline"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/command"
	"github.com/troupe/troupe/messages/effect"
	"github.com/troupe/troupe/messages/peer"
)

const alloc = "1a2b3c4d-0000-1111-2222-333344445555"

var run = effect.RunRef{Task: messages.TaskRef{Alloc: alloc, Name: "web"}, Run: 2, Driver: "exec"}

func TestLines(t *testing.T) {
	job := &messages.Job{Spec: "0123456789abcdef", Key: messages.JobKey{Namespace: "prod", ID: "web"}, Type: messages.ServiceJob}
	task := peer.Addr("node/job:default:a%2Fb/alloc:" + alloc + "/task:web")
	for _, c := range []struct{ got, want string }{
		{timeline.Describe(effect.SignalTask{Run: run, Signal: "SIGHUP"}), "SignalTask Run=1a2b3c4d/web#2 Signal=SIGHUP"},
		{timeline.Describe(command.Submit{Job: job}), "Submit Job=(service web@prod, spec 01234567)"},
		{timeline.Describe(command.StopJob{ForJob: command.ForJob{Job: job.Key}, Purge: true}), "StopJob Job=web@prod Purge=true"},
		{timeline.Describe(effect.StartTask{Env: effect.Environment{Vars: map[string]string{"A": "1", "B": "2"}}}), "StartTask Env=(2 variables)"},
		{timeline.Describe(effect.ServicesFound{Digests: map[string]string{"b": "2", "a": "1"}}), "ServicesFound Digests={a:1 b:2}"},
		{timeline.Describe(effect.ListChecks{IDs: strings.Split("abcdefgh", "")}), "ListChecks IDs=[a b c d e f +2 more]"},
		{timeline.Describe(effect.Done{Fault: effect.Fault{Kind: effect.Failed, Text: "a\n\x1b[2J\xff\u202e"}}), `Done Fault=(failed: a\n\x1b[2J\xff\u202e)`},
		{timeline.Describe[peer.Message](nil), "nothing"},
		{timeline.ActorName(task + "/templates"), "a/b/1a2b3c4d/web/templates"},
		{timeline.Elapsed(61500 * time.Millisecond), "61.500s"},
		{timeline.Input(loop.Input{To: peer.ConsulAddr, Message: peer.Timer{Slot: "sync"}}), "consul <- Timer Slot=sync"},
		{timeline.Output(loop.Output{From: peer.ConsulAddr, Value: effect.ReadFacts{}}), "consul -> ReadFacts"},
		{timeline.Output(loop.Output{From: peer.NodeAddr, Value: messages.Event{Type: messages.EventWarning, Text: "late"}}), "node -> Warning: late"},
	} {
		if c.got != c.want {
			t.Errorf("got  %s\nwant %s", c.got, c.want)
		}
	}
}

func TestAZeroValueIsItsName(t *testing.T) {
	for _, m := range codec.Inputs() {
		if got := timeline.Describe(m); got != codec.Name(m) {
			t.Errorf("got %q, want %q", got, codec.Name(m))
		}
	}
	for _, out := range codec.Outputs() {
		if got := timeline.Describe(out); got != codec.Name(out) {
			t.Errorf("got %q, want %q", got, codec.Name(out))
		}
	}
}
