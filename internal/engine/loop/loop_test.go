package loop_test

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/troupe/troupe/internal/engine/codec"
	"github.com/troupe/troupe/internal/engine/loop"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/command"
	"github.com/troupe/troupe/messages/effect"
	"github.com/troupe/troupe/messages/peer"
)

// puppet does what the text of a command says, so that a test reads as a script.
type puppet struct {
	Count int
}

var (
	rootKind  = loop.Kind{Name: "node", New: func() loop.Actor { return new(puppet) }}
	childKind = loop.Kind{Name: "child", New: func() loop.Actor { return new(puppet) }}
	options   = loop.Options{Kinds: []loop.Kind{rootKind, childKind}}
)

func (p *puppet) Receive(c *loop.Context, m peer.Message) {
	cmd, ok := m.(command.SendSignal)
	if !ok {
		if _, started := m.(peer.Started); !started || loop.Load(c, "count", &p.Count) {
			c.Notify(messages.Event{Text: fmt.Sprintf("%s:%d got %s", c.Name(), p.Count, codec.Name(m))})
		}
		return
	}
	c.Reply(command.Reply{})
	for word := range strings.FieldsSeq(cmd.Task) {
		switch child := c.Child(childKind, "a/b"); word {
		case "save":
			p.Count++
			loop.Save(c, "count", &p.Count)
		case "unawaited":
			c.ReplyNow()
		case "do":
			c.Do("x", effect.ListAllocs{})
		case "start":
			c.DoOnceSaved("start", effect.StartTask{})
		case "kill":
			c.DoEvenIfUnsaved("kill", effect.KillTask{})
		case "timer":
			c.After("timer", c.UpTo(time.Hour))
		case "declare":
			c.Declare(c.Spawn(childKind, "a/b"), peer.WantFacts{Since: 1})
		case "child-saves", "child-panics":
			c.Send(child, command.SendSignal{Task: strings.TrimSuffix(strings.TrimPrefix(word, "child-"), "s")})
		case "erase":
			c.Erase(child)
		default:
			panic(word)
		}
	}
}

func (*puppet) Settle(*loop.Context) {}

type rig struct {
	*testing.T
	loop   *loop.Loop
	effect map[string]loop.Output // the latest of each type
}

func newRig(t *testing.T) *rig {
	r := &rig{T: t, loop: loop.New(options), effect: map[string]loop.Output{}}
	t.Cleanup(func() { r.loop.Close() })
	r.step(loop.Input{At: 1, Message: peer.Boot{Seed: 7}}, "")
	return r
}

func (r *rig) step(in loop.Input, want string) {
	r.Helper()
	var got []string
	for _, out := range r.loop.Step(in) {
		text := codec.Name(out.Value)
		r.effect[text] = out
		switch v := out.Value.(type) {
		case messages.Event:
			text = cmp.Or(string(v.Type), v.Text)
		case command.Reply:
			text += string(v.Fault.Kind)
		}
		got = append(got, text)
	}
	if strings.Join(got, ", ") != want {
		r.Fatalf("got  %s\nwant %s", strings.Join(got, ", "), want)
	}
}

func (r *rig) tell(words, want string) {
	r.Helper()
	r.step(loop.Input{Request: 99, Message: command.SendSignal{Task: words}}, want)
}

func (r *rig) answer(eff string, kind effect.FaultKind, want string) {
	r.Helper()
	r.step(r.effect[eff].Answer(0, effect.Done{Fault: effect.Fault{Kind: kind, Text: string(kind)}}), want)
}

func (r *rig) fire(want string) {
	r.Helper()
	in, _ := r.loop.NextTimer()
	r.step(in, want)
}

func TestALateAnswerIsIgnored(t *testing.T) {
	r := newRig(t)
	r.tell("do", "ListAllocs, Reply")
	first := r.effect["ListAllocs"]
	r.tell("do", "Cancel, ListAllocs, Reply")
	r.step(first.Answer(0, effect.Done{}), "")
	r.answer("ListAllocs", "", ":0 got Done")
	r.answer("ListAllocs", "", "")
}

func TestIntentIsOnDiskBeforeItIsActedOnOrAcknowledged(t *testing.T) {
	r := newRig(t)
	r.tell("start save", "Commit")
	r.tell("save", "") // one commit at a time; these two share the next
	r.tell("save kill", "")
	r.answer("Commit", "", "StartTask, Reply, Commit")
	r.answer("Commit", "", "Reply, KillTask, Reply")
}

func TestABurstOfChangesIsGatheredUnlessSomethingWaits(t *testing.T) {
	r := newRig(t)
	burst := func() {
		r.tell("save unawaited", "Reply, Commit")
		r.tell("save unawaited", "Reply")
		r.answer("Commit", "", "")
		r.tell("save unawaited", "Reply")
	}
	burst()
	r.fire("Commit")
	r.answer("Commit", "", "")
	burst()
	r.tell("start", "Commit")
	r.answer("Commit", "", "StartTask, Reply")
	if _, set := r.loop.NextTimer(); set {
		t.Error("a timer is left")
	}
}

func TestAFullDiskHoldsStartsBackButNotKills(t *testing.T) {
	r := newRig(t)
	r.tell("save start kill", "Commit")
	r.answer("Commit", effect.Failed, "StoreStatus, Warning, KillTask, Replyfailed")
	r.fire("Commit")
	r.answer("Commit", "", "StoreStatus, Warning, StartTask")
}

func TestARestartedActorGetsItsRecordAndWhatWasDeclared(t *testing.T) {
	r := newRig(t)
	r.tell("declare", "a/b:0 got WantFacts, Reply")
	r.tell("declare", "Reply")
	r.tell("child-saves", "Commit")
	r.answer("Commit", "", "Reply")
	for range 5 {
		r.tell("child-panics", "Panic, a/b:1 got Started, a/b:1 got WantFacts, Replyfailed")
	}
	r.tell("child-panics", "Panic, :0 got Gone, Replyfailed")
	r.tell("erase", "Commit")
	commit, _ := r.effect["Commit"].Value.(effect.Commit)
	if want := []effect.Record{{Key: "node/child:a%2Fb#count"}}; !codec.Equal(commit.Records, want) {
		t.Errorf("erasing commits %v, want %v", commit.Records, want)
	}
}

func TestARestoredLoopGoesOnAsTheOriginalDoes(t *testing.T) {
	r := newRig(t)
	r.tell("declare timer do save start", "ListAllocs, a/b:0 got WantFacts, Commit")
	snapshot := r.loop.Snapshot()
	var ends [2][]byte
	for i := range ends {
		r.tell("declare timer", "")
		r.answer("Commit", "", "StartTask, Reply, Reply")
		r.fire(":1 got Timer")
		r.answer("ListAllocs", "", ":1 got Done")
		ends[i] = r.loop.Snapshot()
		r.loop.Close()
		var err error
		if r.loop, err = loop.Restore(options, snapshot); err != nil {
			t.Fatal(err)
		}
	}
	if !slices.Equal(ends[0], ends[1]) {
		t.Error("the two ended in different states")
	}
}
