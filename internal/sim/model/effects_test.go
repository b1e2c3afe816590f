package model_test

import (
	"slices"
	"testing"
	"time"

	"github.com/troupe/troupe/internal/engine/codec"
	"github.com/troupe/troupe/internal/sim/model"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/effect"
	"github.com/troupe/troupe/messages/peer"
)

var web = messages.TaskRef{Alloc: "a1", Name: "web"}

// drive lets some time pass.
func drive(w *model.Machine, d time.Duration) {
	end := w.Now().Add(d)
	for at, some := w.Next(); some && at <= end; at, some = w.Next() {
		w.Step()
	}
	w.MoveTo(end)
}

// answer carries out an effect that does not block.
func answer(w *model.Machine, e effect.Effect) (result peer.Message) {
	w.Do(1<<32, e, func(m peer.Message) { result = m })
	drive(w, time.Second)
	return result
}

// rendered gives web a directory, and renders one template into it.
func rendered(w *model.Machine, destination, text string) effect.RenderedTemplate {
	answer(w, effect.PrepareAlloc{Alloc: web.Alloc})
	answer(w, effect.PrepareTask{Task: web})
	template := effect.RenderTemplate{Template: messages.Template{Data: text, Destination: destination}}
	return answer(w, effect.Render{Task: web, Templates: []effect.RenderTemplate{template}}).(effect.Rendered).Templates[0]
}

func TestALaneKeepsItsOrderAndOtherEffectsDoNot(t *testing.T) {
	for e, ordered := range map[effect.Effect]bool{effect.DeregisterService{ID: "s"}: true, effect.ListAllocs{}: false} {
		w := model.New(model.Options{Latency: time.Millisecond})
		var order []uint64
		for request := range uint64(20) {
			w.Do(request, e, func(peer.Message) { order = append(order, request) })
		}
		if drive(w, time.Minute); len(order) != 20 || slices.IsSorted(order) != ordered {
			t.Errorf("%T is answered in the order %v", e, order)
		}
	}
}

func TestACommitInFlightMayOrMayNotSurviveACrash(t *testing.T) {
	outcomes := map[int]bool{}
	for seed := range uint64(20) {
		w := model.New(model.Options{Seed: seed, Latency: time.Millisecond})
		commit := effect.Commit{Records: []effect.Record{{Key: "a", Value: []byte{1}}, {Key: "b", Value: []byte{2}}}}
		w.Do(1, commit, func(peer.Message) { t.Error("a dead agent got an answer") })
		w.CrashAgent()
		drive(w, time.Minute)
		outcomes[len(w.Records())] = true
	}
	if len(outcomes) != 2 || !outcomes[0] || !outcomes[2] {
		t.Errorf("the store held these numbers of records: %v; want both none and all", outcomes)
	}
}

func TestACancelledBlockingQueryKeepsItsSlot(t *testing.T) {
	w := model.New(model.Options{})
	w.Consul.Limit = 1
	dep := rendered(w, "local/a", `{{ key "a" }}`).Reads[0].ID
	index := answer(w, effect.Fetch{Dep: dep}).(effect.Fetched).Index
	w.Do(1, effect.Fetch{Dep: dep, Index: index, Wait: time.Minute}, func(peer.Message) { t.Error("a cancelled query was answered") })
	drive(w, time.Second)
	w.Notice(effect.Cancel{Request: 1})
	if facts := answer(w, effect.ReadFacts{}).(effect.Facts); facts.Kind != effect.Busy || w.Connections() != 1 {
		t.Errorf("got %v with %d connections, want Consul to be busy", facts.Fault, w.Connections())
	}
	drive(w, time.Minute)
	if facts := answer(w, effect.ReadFacts{}).(effect.Facts); !facts.OK() || w.Connections() != 0 {
		t.Errorf("got %v with %d connections after the wait", facts.Fault, w.Connections())
	}
}

func TestARebootTakesProcessesAndSecrets(t *testing.T) {
	w := model.New(model.Options{})
	w.Node.Drivers = map[string]messages.DriverTraits{"exec": {}}
	rendered(w, "local/a", "a")
	rendered(w, "secrets/b", "b")
	answer(w, effect.StartTask{Run: effect.RunRef{Task: web, Run: 1, Driver: "exec"}})
	if w.CrashAgent(); len(w.Running()) != 1 || len(w.Dir(web).Files) != 2 {
		t.Errorf("a crash left %d processes and %v", len(w.Running()), w.Dir(web).Files)
	}
	if w.Reboot(); len(w.Processes()) != 0 || len(w.Dir(web).Files) != 1 || w.Dir(web).Files["local/a"] == nil {
		t.Errorf("a reboot left %d processes and %v", len(w.Processes()), w.Dir(web).Files)
	}
}

func TestANestedReadTakesAPassForEachLevel(t *testing.T) {
	w := model.New(model.Options{})
	w.Set(model.Datum{Kind: "key", Name: "which"}, "blue")
	w.Set(model.Datum{Kind: "key", Name: "by/blue"}, "hello")
	var labels []string
	for range 3 {
		for _, read := range rendered(w, "local/a", `{{ $c := key "which" }}{{ printf "by/%s" $c | key }}!`).Reads {
			if read.Rev == "" {
				labels = append(labels, read.Label)
				answer(w, effect.Fetch{Dep: read.ID})
			}
		}
	}
	if file := w.Dir(web).Files["local/a"]; file == nil || file.Content != "hello!" || !slices.Equal(labels, []string{"key which", "key by/blue"}) {
		t.Errorf("got %+v after reading %q", file, labels)
	}
}

func TestEveryEffectHasAModel(t *testing.T) {
	for _, e := range effect.All() {
		endless := slices.Contains([]string{"WatchKeeper", "WatchImages"}, codec.Name(e))
		if answered := answer(model.New(model.Options{}), e) != nil; answered == endless {
			t.Errorf("%T has no answer", e)
		}
	}
}
