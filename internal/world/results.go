package world

import (
	"context"
	"reflect"

	"github.com/troupe/troupe/messages"
)

// RedactTasks passes every text that the worlds have about a task through strike.
// Drivers and Consul are given values of its env templates, and quote them in errors.
func RedactTasks(worlds []World, strike func(task messages.TaskRef, text string) string) []World {
	wrapped := make([]World, len(worlds))
	for i, world := range worlds {
		wrapped[i] = taskRedactor{world, strike}
	}
	return wrapped
}

type taskRedactor struct {
	world  World
	strike func(messages.TaskRef, string) string
}

func (r taskRedactor) Handle(ctx context.Context, e messages.Effect, progress func(string)) (messages.Result, bool) {
	task, ok := subject(e)
	if !ok {
		return r.world.Handle(ctx, e, progress)
	}
	strike := func(text string) string { return r.strike(task, text) }
	result, ok := r.world.Handle(ctx, e, func(text string) { progress(strike(text)) })
	if result != nil {
		result = redact(result, strike)
	}
	return result, ok
}

// subject returns the task whose environment an effect's texts may quote. Scripts
// are left to the host, which can tell a driver's words from an exit code.
func subject(effect messages.Effect) (messages.TaskRef, bool) {
	switch e := effect.(type) {
	case messages.StartTask:
		return e.Run.Task, true
	case messages.CheckStart:
		return e.Next.Run.Task, true
	case messages.InspectTask:
		return e.Run.Task, true
	case messages.WaitTask:
		return e.Run.Task, true
	case messages.SignalTask:
		return e.Run.Task, true
	case messages.KillTask:
		return e.Run.Task, true
	case messages.RemoveRun:
		return e.Run.Task, true
	case messages.RegisterService:
		return e.Task, true
	}
	return messages.TaskRef{}, false
}

// redact strikes secrets from every text that a result has for people. The parts
// of the world do so too; this is the last check before the journal.
func redact(result messages.Result, strike func(string) string) messages.Result {
	inPlace := func(text *string) {
		if *text != "" {
			*text = strike(*text)
		}
	}
	switch r := result.(type) {
	case messages.TaskStarted:
		for i := range r.Warnings {
			inPlace(&r.Warnings[i])
		}
	case messages.Rendered:
		for i := range r.Templates {
			inPlace(&r.Templates[i].Fault.Text)
		}
	case messages.Polled:
		for i := range r.Answers {
			inPlace(&r.Answers[i].Text)
		}
	}
	fault := result.Failure()
	if inPlace(&fault.Text); fault == result.Failure() {
		return result
	}
	// Every result embeds its Fault.
	changed := reflect.New(reflect.TypeOf(result)).Elem()
	changed.Set(reflect.ValueOf(result))
	changed.FieldByName("Fault").Set(reflect.ValueOf(fault))
	result, _ = reflect.TypeAssert[messages.Result](changed)
	return result
}
