package foreground

import (
	"bytes"
	"io"
	"time"

	"github.com/rs/zerolog"

	"github.com/troupe/troupe"
	"github.com/troupe/troupe/internal/agent/config"
	"github.com/troupe/troupe/internal/cli/console"
	"github.com/troupe/troupe/internal/engine/timeline"
	"github.com/troupe/troupe/internal/sys/logs"
	"github.com/troupe/troupe/jobspec"
	"github.com/troupe/troupe/messages"
)

// display shows a run, to people or as JSON. Its methods are safe from any goroutine.
type display interface {
	event(e messages.Event)
	// output is a line from the task that an event names.
	output(from messages.Event, stream logs.Stream, line string)
	// note shows a message of the run itself about a job, or about the node for the zero key.
	note(job troupe.JobKey, title, text string)
	warn(p jobspec.Problem)
}

// newDisplay also returns the node's logger.
func newDisplay(config config.Config, jobs []*messages.Job, out, log *console.Console) (display, zerolog.Logger) {
	logTo := func(w io.Writer) zerolog.Logger {
		return zerolog.New(withoutEvents{w}).Level(config.LogLevel).With().Timestamp().Logger()
	}
	if config.LogJSON {
		return jsonDisplay{zerolog.New(out)}, logTo(log)
	}
	for _, job := range jobs {
		for _, group := range job.Groups {
			for _, task := range group.Tasks {
				out.Reserve(timeline.Label(job.Key, group.Name, max(group.Count-1, 0), task.Name))
			}
		}
	}
	return textDisplay{out, log, config.LogLevel <= zerolog.DebugLevel}, logTo(log.LogWriter())
}

// withoutEvents keeps the node from logging the events that the display shows.
type withoutEvents struct{ to io.Writer }

func (w withoutEvents) Write(record []byte) (int, error) {
	if bytes.Contains(record, []byte(`,"event":"`)) { // inside a JSON string, the quotes would be escaped
		return len(record), nil
	}
	return w.to.Write(record)
}

// textDisplay is the display for people.
type textDisplay struct {
	out, log *console.Console
	routine  bool // show the events that every task has
}

func (l textDisplay) event(e messages.Event) {
	if l.routine || !console.Routine(e) {
		l.out.Event(e)
	}
}

func (l textDisplay) output(from messages.Event, stream logs.Stream, line string) {
	l.out.Output(timeline.Label(from.Job, from.Group, from.Index, from.Task), stream == logs.Stderr, line)
}

func (l textDisplay) note(job troupe.JobKey, title, text string) {
	l.out.Status(time.Now(), timeline.Label(job, "", 0, ""), console.Bold, title, text)
}

func (l textDisplay) warn(p jobspec.Problem) { l.log.Linef(console.Yellow, "%s", p) }

// jsonDisplay is the display for programs: one JSON object on each line.
type jsonDisplay struct{ log zerolog.Logger }

func (r jsonDisplay) record(at time.Time, where messages.Event) *zerolog.Event {
	record := r.log.Info().Str(zerolog.TimestampFieldName, at.Format(time.RFC3339Nano))
	if where.Job.ID != "" {
		record.Stringer("job", where.Job)
	}
	if where.Alloc != "" {
		record.Str("alloc", string(where.Alloc)).Str("group", where.Group).Int("index", where.Index)
	}
	if where.Task != "" {
		record.Str("task", where.Task)
	}
	return record
}

func (r jsonDisplay) event(e messages.Event) {
	r.record(e.At.Std(), e).Str("event", string(e.Type)).Msg(e.Text)
}

func (r jsonDisplay) output(from messages.Event, stream logs.Stream, line string) {
	r.record(time.Now(), from).Str("stream", string(stream)).Str(zerolog.MessageFieldName, line).Send()
}

func (r jsonDisplay) note(job troupe.JobKey, title, text string) {
	r.record(time.Now(), messages.Event{Job: job}).Str("event", title).Msg(text)
}

func (r jsonDisplay) warn(p jobspec.Problem) { r.log.Warn().Timestamp().Msg(p.String()) }
