package explain

import (
	"io"
	"strings"

	"github.com/troupe/troupe"
)

const (
	stderrLines = 10
	stderrBytes = 4 << 10
	// maxStderrs bounds the reads for one explanation, since replicas mostly crash alike.
	maxStderrs = 10
)

// AddStderr gives the first findings that have the Crash of a process the last lines of its stderr. It skips a log that open
// cannot give, and one that does not tell that run from a later one.
func AddStderr(findings []Finding, open func(troupe.TaskRef, troupe.LogOptions) (io.ReadCloser, error)) {
	reads := 0
	for i, f := range findings {
		if f.Crash == nil || f.Crash.Uptime == 0 || reads == maxStderrs {
			continue
		}
		reads++
		mixed := false
		log, err := open(f.Crash.Task, troupe.LogOptions{
			Stderr: true, Run: f.Crash.Run, FromEnd: true, Offset: stderrBytes, Lines: stderrLines, Inexact: func() { mixed = f.ranAgain },
		})
		if err != nil {
			continue
		}
		tail, _ := io.ReadAll(io.LimitReader(log, stderrBytes))
		log.Close()
		if text := strings.TrimRight(string(tail), "\r\n"); text != "" && !mixed {
			findings[i].Stderr = strings.Split(text, "\n")
		}
	}
}
