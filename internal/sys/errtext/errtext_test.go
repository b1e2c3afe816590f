package errtext_test

import (
	"testing"

	"github.com/troupe/troupe/driver"
	"github.com/troupe/troupe/internal/sys/errtext"
)

func TestTheNodesTroubleIsFoundInAnotherProcesssWords(t *testing.T) {
	for text, want := range map[errtext.Error]bool{
		"too many open files":                         true,
		"open /x: read-only file system":              true,
		"fatal: write error: No space left on device": true,
		"open /x: permission denied":                  false,
		`no image "too many open files"`:              false,
	} {
		if got := driver.IsNodeTrouble(text); got != want {
			t.Errorf("%q: got %v", text, got)
		}
	}
}
