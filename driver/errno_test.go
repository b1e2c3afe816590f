package driver_test

import (
	"testing"

	"github.com/troupe/troupe/driver"
)

func TestTheNodesTroubleIsFoundInAnotherProcesssWords(t *testing.T) {
	for text, want := range map[driver.TextError]bool{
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
