// Package logs writes and reads the rotated output of tasks, which is in
// alloc/logs/TASK.stdout.N and TASK.stderr.N. N counts up from 0, and a file is
// complete once a later one exists.
package logs

import (
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/troupe/troupe/internal/sys/allocdir"
	"github.com/troupe/troupe/internal/sys/proctab"
)

// Stream is one of a task's two outputs.
type Stream string

// The streams.
const (
	Stdout Stream = "stdout"
	Stderr Stream = "stderr"
)

// Log names one stream of one task.
type Log struct {
	Alloc  allocdir.Alloc
	Task   string
	Stream Stream
}

// Position is a place in a log.
type Position struct {
	File   int
	Offset int64
}

// Before reports whether p comes before q.
func (p Position) Before(q Position) bool {
	return p.File < q.File || p.File == q.File && p.Offset < q.Offset
}

// End returns the position after the log's last byte, or the zero Position if the log is empty or unreadable.
func (l Log) End() Position {
	dir, err := l.Alloc.OpenLogs()
	if err != nil {
		return Position{}
	}
	defer dir.Close()
	indexes, _ := l.indexes(dir)
	for _, index := range slices.Backward(indexes) {
		if info, err := dir.Lstat(l.name(index)); err == nil && info.Size() > 0 {
			return Position{index, info.Size()}
		}
	}
	return Position{}
}

func (l Log) prefix() string { return l.Task + "." + string(l.Stream) + "." }

func (l Log) name(index int) string { return l.prefix() + strconv.Itoa(index) }

// indexes lists the log's files in dir, oldest first.
func (l Log) indexes(dir *os.Root) ([]int, error) {
	names, err := allocdir.ListNames(dir)
	var indexes []int
	for _, name := range names {
		index, err := strconv.ParseUint(strings.TrimPrefix(name, l.prefix()), 10, 48)
		if err == nil && name == l.name(int(index)) {
			indexes = append(indexes, int(index))
		}
	}
	slices.Sort(indexes)
	return indexes, err
}

// canKeepOpen reports whether the process has enough descriptors to keep an idle file open.
func canKeepOpen(f *os.File) bool { return int(f.Fd()) < proctab.OpenFileLimit().Spare() }

// SkipWarning is the message for a user whose reader has skipped files.
func SkipWarning(files int) string {
	return fmt.Sprintf("rotation deleted %d of its files before they were read; raise max_files or max_file_size in the task's logs block", files)
}
