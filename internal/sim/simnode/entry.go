package simnode

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"github.com/troupe/troupe/internal/engine/codec"
	"github.com/troupe/troupe/internal/engine/timeline"
	"github.com/troupe/troupe/internal/sim/model"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/command"
	"github.com/troupe/troupe/messages/effect"
	"github.com/troupe/troupe/messages/peer"
)

// Entry is one line of a timeline, not yet formatted. One of Note, Input,
// Output, Ended and Wrote is set.
type Entry struct {
	At  time.Duration
	Who peer.Addr
	// Node, if set, is shown before Who.
	Node string

	Note string

	Input   peer.Message
	From    peer.Addr     // the actor that sent Input, if one did
	Answers effect.Effect // the effect that Input answers, if any

	Output effect.Output
	Ended  *model.Process

	Wrote *model.File
	Task  messages.TaskRef
}

// Type names the entry for filters: the type of its message, or of the effect that it answers.
func (e Entry) Type() string {
	switch {
	case e.Answers != nil:
		return codec.Name(e.Answers)
	case e.Input != nil:
		return codec.Name(e.Input)
	case e.Output != nil:
		return codec.Name(e.Output)
	case e.Ended != nil:
		return "Exit"
	case e.Wrote != nil:
		return "File"
	default:
		return "Note"
	}
}

// Notable reports whether the entry is shown in a timeline that is not verbose: an event, a change in
// the world, a refusal, or a failure of something other than a routine poll.
func (e Entry) Notable() bool {
	switch out := e.Output.(type) {
	case nil:
	case messages.Event:
		return true
	case command.Reply:
		return !out.Fault.OK()
	default:
		return visibleChange(out) != ""
	}
	if result, ok := e.Input.(effect.Result); ok {
		return !result.Failure().OK() && visibleChange(e.Answers) != ""
	}
	return e.Input == nil && e.Ended == nil
}

// Words returns who the entry is about, and what happened.
func (e Entry) Words() (who, what string) {
	who = timeline.ActorName(cmp.Or(e.Who, peer.NodeAddr))
	result, _ := e.Input.(effect.Result)
	switch {
	case e.Note != "":
		return "*", timeline.Clean(e.Note)
	case e.Ended != nil:
		return "world", timeline.Clean(fmt.Sprintf("%s#%d ends: %s", e.Ended.Run.Task, e.Ended.Run.Run, e.Ended.Exit))
	case e.Wrote != nil && e.Wrote.Inputs == "":
		return "world", timeline.Clean(fmt.Sprintf("%s has a new %s", e.Task, e.Wrote.Path))
	case e.Wrote != nil:
		return "world", timeline.Clean(fmt.Sprintf("%s has %s = %.60q", e.Task, e.Wrote.Path, e.Wrote.Content))
	case result != nil && !result.Failure().OK():
		fault := result.Failure()
		return who, timeline.Clean(fmt.Sprintf("<- %s %s: %s", e.Type(), fault.Kind, fault.Text))
	case e.From != "":
		return who, "<- " + timeline.Describe(e.Input) + " from " + timeline.ActorName(e.From)
	case e.Answers != nil:
		return who, "<- " + timeline.Describe(e.Input) + " for " + e.Type()
	case e.Input != nil:
		return who, "<- " + timeline.Describe(e.Input)
	}
	switch out := e.Output.(type) {
	case messages.Event:
		return who, timeline.Event(out)
	case command.Reply:
		if !out.Fault.OK() {
			return who, timeline.Clean(fmt.Sprintf("refused (%s): %s", out.Fault.Kind, out.Fault.Text))
		}
	}
	if text := visibleChange(e.Output); text != "" {
		return who, "-> " + timeline.Clean(text)
	}
	return who, "-> " + timeline.Describe(e.Output)
}

func (e Entry) String() string {
	who, what := e.Words()
	if e.Node != "" {
		who = timeline.Clean(e.Node) + ": " + who
	}
	return timeline.Line(timeline.Elapsed(e.At), who, what)
}

// visibleChange describes an effect that changes something a user can see. It returns "" for any other output.
func visibleChange(out effect.Output) string {
	var detail string
	switch e := out.(type) {
	case effect.StartTask:
		detail = fmt.Sprintf("#%d", e.Run.Run)
	case effect.SignalTask:
		detail = fmt.Sprintf("#%d %s", e.Run.Run, cmp.Or(e.Signal, "(stop signal)"))
	case effect.KillTask:
		detail = fmt.Sprintf("#%d", e.Run.Run)
	case effect.RunScript:
		detail = e.Script.Command
	case effect.FetchArtifact:
		detail = e.Artifact.Source
	case effect.RegisterService:
		detail = messages.TrimServicePrefix(e.ID)
	case effect.DeregisterService:
		detail = messages.TrimServicePrefix(e.ID)
	case effect.CreateIdentity:
		detail = e.Task.String()
	case effect.RevokeIdentity:
		detail = e.Task.String()
	case effect.CreateToken:
		detail = e.Task.String()
	case effect.RevokeLostToken:
		detail = strings.TrimSpace(e.Task.String() + " " + e.Cursor)
	case effect.RevokeToken:
		detail = e.Task.String()
	case effect.ReleaseAlloc:
		detail = string(e.Alloc)
	case effect.RemoveAlloc:
		detail = string(e.Alloc)
	case effect.Connect:
		detail = e.Server
	case effect.RegisterNode:
		detail = "with its " + string(e.As)
	case effect.UpdateAllocs:
		var states []string
		for _, a := range e.Allocs {
			states = append(states, strings.TrimSpace(fmt.Sprint(a.ID, " ", a.State, " ", a.Health)))
		}
		detail = strings.Join(states, ", ")
	case effect.SyncServices:
		detail = fmt.Sprintf("%s +%d -%d", e.Alloc, len(e.Register), len(e.Remove))
	case effect.Bootstrap, effect.WriteConfigEntry, effect.OpenSocket, effect.CloseSocket:
		return codec.Name(e)
	default:
		return ""
	}
	return codec.Name(out) + " " + detail
}
