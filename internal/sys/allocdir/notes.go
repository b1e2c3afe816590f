package allocdir

import (
	"os"
	"path/filepath"
	"strconv"
	"strings"
)

// ReservedPrefix starts the names of the files that the agent writes for itself.
const ReservedPrefix = ".troupe-"

// note is a number about a task, kept in a file at the top of its allocation, where
// an isolated task cannot reach it. Notes are not synced: after a power cut one may be
// missing or out of date.
type note string

const runNote note = "run"

func (t Task) noteName(n note) string { return ReservedPrefix + string(n) + "-" + t.name }

func (t Task) removeNote(n note) error {
	return os.Remove(filepath.Join(t.alloc.Path(), t.noteName(n)))
}

func (t Task) writeNote(n note, number int) error {
	top, err := t.alloc.open()
	if err != nil {
		return err
	}
	defer top.Close()
	if err := IgnoreNotExist(top.Remove(t.noteName(n))); err != nil {
		return err
	}
	return top.WriteFile(t.noteName(n), []byte(strconv.Itoa(number)+"\n"), 0o600)
}

// readNote returns 0 for a note that is missing or truncated.
func (t Task) readNote(n note) int {
	top, err := t.alloc.open()
	if err != nil {
		return 0
	}
	defer top.Close()
	f, _, err := OpenRegular(top, t.noteName(n), os.O_RDONLY)
	if err != nil {
		return 0
	}
	defer f.Close()
	var text [24]byte
	size, _ := f.Read(text[:])
	digits, whole := strings.CutSuffix(string(text[:size]), "\n")
	if number, err := strconv.Atoi(digits); err == nil && whole {
		return number
	}
	return 0
}
