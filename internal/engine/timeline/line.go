package timeline

import (
	"cmp"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/troupe/troupe/internal/engine/loop"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/peer"
)

// longID matches a UUID or a long hash, and captures its first eight digits.
var longID = regexp.MustCompile(`([0-9a-f]{8})(?:(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}|[0-9a-f]{24,})`)

// Clean shortens the ids in a text, and escapes unprintable characters.
func Clean(text string) string {
	return Escape(longID.ReplaceAllString(text, "$1"), func(r rune) bool { return !strconv.IsPrint(r) })
}

// Escape spells out bytes that are not UTF-8, and the unprintable characters for which unsafe holds.
func Escape(text string, unsafe func(rune) bool) string {
	var out strings.Builder
	for len(text) > 0 {
		r, size := utf8.DecodeRuneInString(text)
		if !unsafe(r) && (r != utf8.RuneError || size > 1) {
			out.WriteString(text[:size])
		} else {
			out.WriteString(strings.Trim(strconv.Quote(text[:size]), `"`))
		}
		text = text[size:]
	}
	return out.String()
}

// ActorName returns a short name for an actor, such as web/1a2b3c4d/server for
// node/job:default:web/alloc:1a2b3c4d-.../task:server.
func ActorName(addr peer.Addr) string {
	rest, below := strings.CutPrefix(string(addr), string(peer.NodeAddr)+"/")
	if !below {
		return Clean(string(addr))
	}
	segments := strings.Split(rest, "/")
	for i, segment := range segments {
		kind, _, named := strings.Cut(segment, ":")
		if !named {
			continue
		}
		name := loop.NameOf(peer.Addr(segment))
		if namespace, id, ok := strings.Cut(name, ":"); ok && kind == "job" {
			name = messages.JobKey{Namespace: namespace, ID: id}.String()
		}
		segments[i] = name
	}
	return Clean(strings.Join(segments, "/"))
}

// Elapsed formats a time since the start of a timeline, in seconds.
func Elapsed(d time.Duration) string {
	return fmt.Sprintf("%d.%03ds", d/time.Second, d%time.Second/time.Millisecond)
}

// Line lays out one line of a timeline.
func Line(when, who, what string) string { return fmt.Sprintf("%9s  %-28s %s", when, who, what) }

// Event returns an event's type and text.
func Event(e messages.Event) string {
	if text := e.Signed(); text != "" {
		return Clean(string(e.Type) + ": " + text)
	}
	return Clean(string(e.Type))
}

// Input describes an input and the actor that receives it.
func Input(in loop.Input) string {
	return ActorName(cmp.Or(in.To, peer.NodeAddr)) + " <- " + Describe(in.Message)
}

// Output describes an effect or a notice and the actor that sent it.
func Output(out loop.Output) string {
	if e, ok := out.Value.(messages.Event); ok {
		return ActorName(out.From) + " -> " + Event(e)
	}
	return ActorName(out.From) + " -> " + Describe(out.Value)
}

// Label names a job, one of its allocations or a task as JOB, JOB[INDEX] or
// JOB[INDEX]/TASK. A group with a name of its own shows as JOB.GROUP[INDEX].
func Label(job messages.JobKey, group string, index int, task string) string {
	if job.ID == "" {
		return "node"
	}
	label := job.String()
	if group == "" {
		return label
	}
	if parent, _, _ := strings.Cut(job.ID, "/"); group != parent {
		label += "." + group
	}
	label += fmt.Sprintf("[%d]", index)
	if task != "" {
		label += "/" + task
	}
	return label
}
