package live

import (
	"reflect"

	"github.com/troupe/troupe/messages"
)

// failure returns a fault in the type of result that an actor expects of the effect.
func failure(effect messages.Effect, f messages.Fault) messages.Result {
	switch effect.(type) {
	case messages.ClaimPorts:
		return messages.PortsClaimed{Fault: f}
	case messages.PrepareAlloc:
		return messages.AllocPrepared{Fault: f}
	case messages.ListAllocs:
		return messages.AllocsFound{Fault: f}
	case messages.CloseSocket:
		return messages.SocketClosed{Fault: f}
	case messages.NextLaunch:
		return messages.LaunchTimes{Fault: f}
	case messages.StartTask, messages.InspectTask:
		return messages.TaskStarted{Fault: f}
	case messages.WaitTask:
		return messages.TaskExited{Fault: f}
	case messages.RunCheck:
		return messages.Checked{Fault: f}
	case messages.ListServices:
		return messages.ServicesFound{Fault: f}
	case messages.ListChecks:
		return messages.ChecksFound{Fault: f}
	case messages.ReadFacts:
		return messages.Facts{Fault: f}
	case messages.Render:
		return messages.Rendered{Fault: f}
	case messages.Fetch, messages.RenewLease:
		return messages.Fetched{Fault: f}
	case messages.Poll:
		return messages.Polled{Fault: f}
	case messages.CreateToken, messages.RenewToken:
		return messages.TokenIssued{Fault: f}
	default:
		return messages.Done{Fault: f}
	}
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
