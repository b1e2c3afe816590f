// Package journaltest lets an end-to-end test replay its own journal.
package journaltest

import (
	"context"
	"testing"

	"github.com/troupe/troupe/actors"
	"github.com/troupe/troupe/internal/engine/journal"
)

// Replay fails the test unless the actors, run on the journal in a data directory,
// do exactly what they did. Call it last, best once the node has closed or been killed.
func Replay(t testing.TB, dataDir string) journal.Report {
	t.Helper()
	// The agent may be a binary with a version, built from the same code as the test.
	report, err := journal.Replay(context.Background(), dataDir, journal.Options{Kinds: actors.Kinds(), Force: true})
	switch {
	case err != nil:
		t.Errorf("replaying the journal: %v", err)
	case report.Difference != nil:
		t.Errorf("replaying the journal: %v", report.Difference)
	case report.Checked == 0:
		t.Errorf("replaying the journal: it has no message to check: %q", report.Notes)
	}
	return report
}
