package troupe

import (
	"bytes"
	"encoding/json"
	"fmt"

	"github.com/rs/zerolog"

	"github.com/troupe/troupe/internal/cli/console"
)

// queueLog returns a logger that never blocks, whatever the given one does.
func queueLog(log zerolog.Logger) (zerolog.Logger, *console.LogQueue) {
	queue := console.NewLogQueue(relog{log}, log)
	if !log.Error().Enabled() {
		return zerolog.Nop(), queue
	}
	return zerolog.New(queue).Level(log.GetLevel()), queue
}

// relog gives each line to a logger, since that does not let others reach its output.
type relog struct{ log zerolog.Logger }

func (r relog) Write(line []byte) (int, error) {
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
