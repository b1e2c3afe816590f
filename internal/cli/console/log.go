package console

import (
	"fmt"
	"time"

	"github.com/rs/zerolog"
)

// LogWriter returns what turns zerolog's JSON into lines for people.
func (c *Console) LogWriter() zerolog.ConsoleWriter {
	return zerolog.ConsoleWriter{
		Out: c, NoColor: !c.Colour, TimeFormat: time.TimeOnly,
		// The library quotes the fields, and leaves the message as it is.
		FormatMessage: func(message any) string {
			if message == nil {
				return ""
			}
			return Escape(fmt.Sprint(message))
		},
	}
}
