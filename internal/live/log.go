package live

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"

	"github.com/rs/zerolog"

	"github.com/troupe/troupe/internal/engine/view"
	"github.com/troupe/troupe/internal/sys/logqueue"
	"github.com/troupe/troupe/messages"
)

// queueLog returns a logger that never blocks, even if the given one does.
func queueLog(log zerolog.Logger) (zerolog.Logger, *logqueue.Queue) {
	queue := logqueue.New(forwarder{log}, log)
	if !log.Error().Enabled() {
		return zerolog.Nop(), queue
	}
	return zerolog.New(queue).Level(log.GetLevel()), queue
}

// forwarder decodes each line and logs it again, because a zerolog.Logger does not expose its writer.
type forwarder struct{ log zerolog.Logger }

func (r forwarder) Write(line []byte) (int, error) {
	var fields map[string]any
	decoder := json.NewDecoder(bytes.NewReader(line))
	decoder.UseNumber()
	if err := decoder.Decode(&fields); err != nil {
		return 0, err
	}
	level, _ := zerolog.ParseLevel(fmt.Sprint(fields[zerolog.LevelFieldName])) // or no level
	message, _ := fields[zerolog.MessageFieldName].(string)
	delete(fields, zerolog.LevelFieldName)
	delete(fields, zerolog.MessageFieldName)
	r.log.WithLevel(level).Fields(fields).Msg(message)
	return len(line), nil
}

// logEvents writes the node's events to its log, until the node stops.
func (n *Node) logEvents(cursor *view.Cursor) {
	log := n.config.Logger
	for {
		e, err := cursor.Next(context.Background(), n.view.Until)
		if err != nil {
			return
		}
		if e.Missed > 0 {
			log.Warn().Uint64("missed", e.Missed).Msg("the log fell behind, and lacks some events")
		}
		line := log.WithLevel(eventLevel(e.Event)).Str("event", string(e.Type))
		if e.Job.ID != "" {
			line.Stringer("job", e.Job)
		}
		if e.Alloc != "" {
			line.Str("alloc", e.Alloc.Short())
		}
		if e.Task != "" {
			line.Str("task", e.Task)
		}
		if e.By != "" {
			line.Str("by", e.By)
		}
		line.Msg(e.Text)
	}
}

func eventLevel(e messages.Event) zerolog.Level {
	switch e.Type {
	case messages.EventPanic:
		return zerolog.ErrorLevel
	case messages.EventWarning, messages.EventSetupFailed, messages.EventArtifactFailed, messages.EventDriverFailed, messages.EventNotRestarting:
		return zerolog.WarnLevel
	case messages.EventReceived, messages.EventSetup:
		return zerolog.DebugLevel
	default:
		return zerolog.InfoLevel
	}
}
