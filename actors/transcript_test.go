package actors_test

import (
	"testing"

	"github.com/troupe/troupe/actors"
	"github.com/troupe/troupe/internal/test/transcript"
)

// TestTranscripts runs the scripts in testdata. Package transcript explains their
// commands, and -rewrite records what they print.
func TestTranscripts(t *testing.T) { transcript.Run(t, "testdata", actors.Kinds()) }
