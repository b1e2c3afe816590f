package logs

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/troupe/troupe/internal/sys/allocdir"
	"github.com/troupe/troupe/internal/test/testenv"
	"github.com/troupe/troupe/messages"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newLog(t *testing.T) Log {
	alloc := allocdir.Dir(t.TempDir()).Alloc("a1")
	must(t, alloc.Prepare())
	return Log{alloc, "web", Stdout}
}

func (l Log) path(index int) string { return l.Alloc.SharedPath() + "/logs/" + l.name(index) }

func newDrain(t *testing.T, log Log, maxFiles int) (*Drain, *os.File) {
	path := filepath.Join(t.TempDir(), "pipe")
	must(t, syscall.Mkfifo(path, 0o600))
	pipe, err := os.OpenFile(path, os.O_RDWR, 0)
	must(t, err)
	task, err := os.OpenFile(path, os.O_WRONLY, 0)
	must(t, err)
	d := NewDrain(pipe, log, messages.Logs{MaxFiles: maxFiles, MaxFileSizeMB: 1}, 1)
	t.Cleanup(func() { task.Close(); d.Close() })
	return d, task
}

func lines(size int) (text []byte) {
	for i := 0; len(text) < size; i++ {
		text = fmt.Appendf(text, "this is line %d of the output\n", i)
	}
	return text
}

func read(t *testing.T, log Log, opts Options) string {
	r, err := Open(t.Context(), log, opts)
	must(t, err)
	defer r.Close()
	data, err := io.ReadAll(r)
	must(t, err)
	return string(data)
}

func TestRotationKeepsTheNewestFilesAndWholeLines(t *testing.T) {
	for _, maxFiles := range []int{1, 3} {
		log, text := newLog(t), lines(4<<20+1<<19)
		d, task := newDrain(t, log, maxFiles)
		_, err := task.Write(text)
		must(t, err)
		d.Flush()
		for index := range 6 {
			data, err := os.ReadFile(log.path(index))
			if kept := index > 4-maxFiles && index <= 4; kept != (err == nil) || kept && (len(data) > 1<<20 || !bytes.HasPrefix(data, []byte("this is"))) {
				t.Errorf("file %d of %d: %d bytes, %v", index, maxFiles, len(data), err)
			}
		}
		if !bytes.HasSuffix(text, []byte(read(t, log, Options{}))) {
			t.Error("the files are not the end of the output")
		}
	}
}

func TestFollowingLosesNothingAcrossRotations(t *testing.T) {
	log, watcher, until := newLog(t), NewWatcher(), make(chan struct{})
	defer watcher.Close()
	text := append(lines(3<<20), bytes.Repeat([]byte("x"), 2<<20)...)
	r, err := Open(t.Context(), log, Options{Follow: watcher, Until: until})
	must(t, err)
	defer r.Close()
	_, task := newDrain(t, log, 100)
	go func() { _, _ = task.Write(text) }()
	got := make([]byte, len(text))
	if _, err := io.ReadFull(r, got); err != nil || !bytes.Equal(got, text) {
		t.Fatalf("the output differs: %v", err)
	}
	close(until)
	if _, err := r.Read(got); !errors.Is(err, io.EOF) {
		t.Error(err)
	}
}

func TestAStalledReaderHoldsDeletedFilesAndReportsTheRest(t *testing.T) {
	log, watcher, until := newLog(t), NewWatcher(), make(chan struct{})
	defer watcher.Close()
	var got, want strings.Builder
	skipped := func(files int) { fmt.Fprintf(&got, "(%d skipped) ", files) }
	r, err := Open(t.Context(), log, Options{Follow: watcher, Until: until, Hold: true, Skipped: skipped, Whole: true})
	must(t, err)
	defer r.Close()

	const first, last = 2, 2 + maxHeldFiles + 3
	want.WriteString("(2 skipped) ")
	for index := first; index < last; index++ {
		must(t, os.WriteFile(log.path(index), fmt.Append(nil, index, " "), 0o644))
		if index < first+maxHeldFiles {
			fmt.Fprint(&want, index, " ")
			testenv.Eventually(t, "the file is held", func() bool {
				r.held.mu.Lock()
				defer r.held.mu.Unlock()
				return r.held.newest == index
			})
		}
		must(t, os.Remove(log.path(index)))
	}
	must(t, os.WriteFile(log.path(last), []byte("end"), 0o644))
	want.WriteString("(3 skipped) end")
	close(until)
	if _, err := io.Copy(&got, r); err != nil || got.String() != want.String() || r.Position() != log.End() {
		t.Errorf("%q up to %v, %v", got.String(), r.Position(), err)
	}
}

func TestFollowingEndsWithItsContextOrItsLog(t *testing.T) {
	log, watcher := newLog(t), NewWatcher()
	defer watcher.Close()
	ctx, cancel := context.WithCancel(t.Context())
	for want, end := range map[error]func(){context.Canceled: cancel, io.EOF: func() { _ = log.Alloc.Remove() }} {
		must(t, log.Alloc.Prepare())
		must(t, os.WriteFile(log.path(0), nil, 0o644))
		r, err := Open(map[error]context.Context{context.Canceled: ctx, io.EOF: t.Context()}[want], log, Options{Follow: watcher})
		must(t, err)
		ended := make(chan struct{})
		go func() { end(); close(ended) }()
		if _, err := r.Read(make([]byte, 1)); !errors.Is(err, want) {
			t.Errorf("got %v, want %v", err, want)
		}
		<-ended
		r.Close()
	}
}

func TestALogIsFollowedFromBeforeItsAllocationHasADirectory(t *testing.T) {
	log, watcher := Log{allocdir.Dir(t.TempDir()).Alloc("a1"), "web", Stdout}, NewWatcher()
	defer watcher.Close()
	ctx, cancel := context.WithCancel(t.Context())
	cancel() // so that a Read returns where it would wait
	r, err := Open(ctx, log, Options{Follow: watcher, FromEnd: true})
	must(t, err)
	defer r.Close()
	buf := make([]byte, 16)
	if _, err := r.Read(buf); !errors.Is(err, context.Canceled) {
		t.Fatalf("it does not wait for the directory: %v", err)
	}
	must(t, log.Alloc.Prepare())
	must(t, os.WriteFile(log.path(0), []byte("first"), 0o644))
	if n, err := r.Read(buf); string(buf[:n]) != "first" {
		t.Errorf("got %q, %v", buf[:n], err)
	}
}

func TestOffsetsCountFromEitherEnd(t *testing.T) {
	log := newLog(t)
	for index, text := range map[int]string{9: "abc", 10: "", 11: "defg"} {
		must(t, os.WriteFile(log.path(index), []byte(text), 0o644))
	}
	const all = "abcdefg"
	for offset := range len(all) + 3 {
		cut := min(offset, len(all))
		start, end := read(t, log, Options{Offset: int64(offset)}), read(t, log, Options{Offset: int64(offset), FromEnd: true})
		if start != all[cut:] || end != all[len(all)-cut:] {
			t.Errorf("offset %d: %q and %q", offset, start, end)
		}
	}
}

func TestOtherFilesInALogsPlaceAreLeftAlone(t *testing.T) {
	for _, plant := range []func(target, path string) error{os.Symlink, os.Link, func(_, path string) error { return syscall.Mkfifo(path, 0o644) }} {
		log, target := newLog(t), filepath.Join(t.TempDir(), "file")
		must(t, os.WriteFile(target, nil, 0o644))
		must(t, plant(target, log.path(0)))
		d, task := newDrain(t, log, 3)
		_, _ = task.WriteString("out")
		d.Flush()
		if outside, _ := os.ReadFile(target); len(outside) > 0 || read(t, log, Options{}) != "out" {
			t.Errorf("outside: %q, log: %q", outside, read(t, log, Options{}))
		}
	}
}

func TestALogThatCannotBeWrittenNeverBlocksItsTask(t *testing.T) {
	log := newLog(t)
	dir := filepath.Dir(log.path(0))
	must(t, errors.Join(os.Remove(dir), os.WriteFile(dir, nil, 0o644)))
	d, task := newDrain(t, log, 3)
	_, err := task.Write(make([]byte, 1<<20))
	must(t, err)
	d.Flush()
	must(t, os.Remove(dir))
	_, _ = task.WriteString("again")
	d.Flush()
	if got := read(t, log, Options{}); !strings.Contains(got, "1048576 bytes of output were lost") || !strings.HasSuffix(got, "again") {
		t.Errorf("%q", got)
	}
}
