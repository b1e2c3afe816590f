package driver

import (
	"strings"
	"syscall"
)

// TextError is an error of which only the text is left, as when another process reports
// it. It matches each errno whose words start the text or follow a colon, in upper or
// lower case, so [IsNodeTrouble] works on it.
type TextError string

func (e TextError) Error() string { return string(e) }

// Is serves errors.Is.
func (e TextError) Is(target error) bool {
	errno, ok := target.(syscall.Errno)
	return ok && strings.Contains(strings.ToLower(": "+string(e)), strings.ToLower(": "+errno.Error()))
}
