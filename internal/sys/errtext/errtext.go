// Package errtext lets errors.Is find system errors in the text of an error.
package errtext

import (
	"strings"
	"syscall"
)

// Error is an error of which only the text is left, as when another process reports
// it. It matches each errno whose message starts the text or follows a colon, in upper or
// lower case, so driver.IsNodeTrouble works on it.
type Error string

func (e Error) Error() string { return string(e) }

// Is serves errors.Is.
func (e Error) Is(target error) bool {
	errno, ok := target.(syscall.Errno)
	return ok && strings.Contains(strings.ToLower(": "+string(e)), strings.ToLower(": "+errno.Error()))
}
