package logs

import (
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

func (l Log) indexPath() string { return filepath.Join(l.Alloc.Path(), l.indexName()) }

func second(n int) time.Time { return time.Unix(1_700_000_000+int64(n), 0) }

// output is written to a file at a second by a run. One of run -1 gets no mark.
type output struct {
	file, second, run int
	text              string
}

func writeLog(t *testing.T, outputs ...output) Log {
	log, before := newLog(t), second(0)
	for _, o := range outputs {
		old, _ := os.ReadFile(log.path(o.file))
		if o.run >= 0 {
			must(t, log.addMark(mark{Position{o.file, int64(len(old))}, before, second(o.second), o.run}, 0, maxMarks))
		}
		before = second(o.second)
		must(t, errors.Join(os.WriteFile(log.path(o.file), append(old, o.text...), 0o644), os.Chtimes(log.path(o.file), before, before)))
	}
	return log
}

// expect compares a part of a log, with a ~ in front if it is inexact.
func expect(t *testing.T, log Log, opts Options, want string) {
	t.Helper()
	got := ""
	opts.Inexact = func() { got += "~" }
	if text := read(t, log, opts); got+text != want {
		t.Errorf("%+v gave %.200q, and not %.200q", opts, got+text, want)
	}
}

func TestAPartOfALogIsChosenByTimeRunAndLines(t *testing.T) {
	log := writeLog(t, output{0, 10, 1, "a\nb"}, output{0, 20, 1, "b\nc"}, output{0, 30, 2, "d\n"}, output{1, 40, 2, "e\nf\n"}, output{1, 50, 4, "g\nh"})
	for _, c := range []struct {
		opts Options
		want string
	}{
		{Options{Since: second(5)}, "a\nbb\ncd\ne\nf\ng\nh"},
		{Options{Since: second(15)}, "bb\ncd\ne\nf\ng\nh"},
		{Options{Since: second(35)}, "e\nf\ng\nh"},
		{Options{Since: second(50)}, "g\nh"},
		{Options{Since: second(51)}, ""},
		{Options{Since: second(35), Lines: 3}, "f\ng\nh"},
		{Options{Since: second(45), Lines: 9}, "g\nh"},
		{Options{Since: second(35), Offset: 2}, "f\ng\nh"},
		{Options{Lines: 5}, "cd\ne\nf\ng\nh"},
		{Options{Run: 1}, "a\nbb\nc"},
		{Options{Run: 2}, "d\ne\nf\n"},
		{Options{Run: 3}, ""},
		{Options{Run: 4}, "g\nh"},
		{Options{Run: 5}, ""},
		{Options{Run: 2, Lines: 2}, "e\nf\n"},
		{Options{Run: 2, Lines: 9}, "d\ne\nf\n"},
		{Options{Run: 2, Offset: 5, FromEnd: true}, "\ne\nf\n"},
		{Options{Run: 2, Offset: 99, FromEnd: true}, "d\ne\nf\n"},
		{Options{Run: 2, Offset: 99}, ""},
		{Options{Run: 2, Since: second(25)}, "d\ne\nf\n"},
		{Options{Run: 2, Since: second(45)}, ""},
	} {
		expect(t, log, c.opts, c.want)
	}

	watcher := NewWatcher()
	watcher.Close()
	expect(t, log, Options{Since: second(51), Follow: watcher}, "h") // The rest of that line is yet to come.

	must(t, os.Remove(log.path(0)))
	expect(t, log, Options{Run: 1}, "")
	expect(t, log, Options{Run: 2}, "e\nf\n")
	expect(t, log, Options{Since: second(5)}, "e\nf\ng\nh")
}

func TestWhereTheIndexIsSilentAReaderGetsMoreAndIsTold(t *testing.T) {
	old := []output{{0, 10, -1, "a\n"}, {1, 20, -1, "b\n"}, {1, 30, -1, "c\n"}}
	log := writeLog(t, old...)
	expect(t, log, Options{Since: second(25)}, "~b\nc\n")
	expect(t, log, Options{Since: second(35)}, "")
	expect(t, log, Options{Run: 1, Lines: 1}, "~c\n")

	// A later keeper takes over, and learns of the next run. Then a mark is lost.
	log = writeLog(t, append(old, output{1, 40, 0, "d\n"}, output{1, 50, 3, "e\n"}, output{1, 60, -1, "f\n"}, output{1, 70, 3, "g\n"})...)
	expect(t, log, Options{Since: second(25)}, "~b\nc\nd\ne\nf\ng\n")
	expect(t, log, Options{Since: second(35)}, "d\ne\nf\ng\n")
	expect(t, log, Options{Since: second(55)}, "~e\nf\ng\n")
	expect(t, log, Options{Run: 2}, "~a\nb\nc\nd\n")
	expect(t, log, Options{Run: 3}, "e\nf\ng\n")

	index, err := os.ReadFile(log.indexPath())
	must(t, err)
	index[markSize+3]++
	must(t, os.WriteFile(log.indexPath(), append(index, "torn"...), 0o600))
	must(t, log.addMark(mark{Position{1, 12}, second(70), second(80), 4}, 0, maxMarks))
	if marks := log.marks(); len(marks) != 3 || marks[2].run != 4 {
		t.Errorf("the marks are %v", marks)
	}
	expect(t, log, Options{Since: second(45)}, "~d\ne\nf\ng\n")
	expect(t, log, Options{Since: second(65)}, "g\n")
}

func TestAnIndexStaysSmallAndKeepsItsRunsAndItsLatestTimes(t *testing.T) {
	const limit, seconds = 200, 3000
	log := newLog(t)
	for i := range seconds {
		must(t, log.addMark(mark{Position{i / 1000, int64(i)}, second(i - 1), second(i), 1 + i/301}, i/1000-1, limit))
		if info, err := os.Stat(log.indexPath()); err != nil || info.Size() > limit*markSize {
			t.Fatalf("after %d marks: %v, %v", i, info.Size(), err)
		}
	}
	marks := log.marks()
	if marks[0].File != 0 || marks[1].File != 1 {
		t.Errorf("the first file has gone, and the index begins with %v", marks[:2])
	}
	for i, m := range marks[1:] {
		gap := m.after.Sub(marks[i].after)
		if m.run != marks[i].run && m.Offset%301 != 0 || gap > 3*time.Minute || m.Offset > seconds-limit/2 && gap != time.Second {
			t.Errorf("after %v comes %v", marks[i], m)
		}
	}
}

func TestADrainMarksRunsAcrossRotationAndTruncation(t *testing.T) {
	log := newLog(t)
	d, task := newDrain(t, log, 5)
	if _, err := os.Stat(log.indexPath()); err == nil {
		t.Error("a silent log has an index")
	}
	began, runs := time.Now(), []string{"first", string(lines(5 << 19)), "", "last\n"}
	for i, text := range runs {
		d.SetRun(i + 1)
		_, err := io.WriteString(task, text)
		must(t, err)
	}
	d.Flush()
	for i, text := range runs {
		expect(t, log, Options{Run: i + 1}, text)
	}
	expect(t, log, Options{Since: began.Add(-time.Second)}, strings.Join(runs, ""))
	if marks := log.marks(); len(marks) > 3+int(time.Since(began)/markEvery) {
		t.Errorf("there are %d marks", len(marks))
	}

	must(t, os.Truncate(log.path(2), 0))
	_, _ = task.WriteString("anew\n")
	d.Flush()
	expect(t, log, Options{Run: 4}, "anew\n")
}

func TestOtherFilesInAnIndexsPlaceAreLeftAlone(t *testing.T) {
	for _, plant := range []func(target, path string) error{os.Symlink, os.Link} {
		log, target, held := newLog(t), filepath.Join(t.TempDir(), "file"), mark{}.appendTo(nil)
		must(t, errors.Join(os.WriteFile(target, held, 0o644), plant(target, log.indexPath())))
		d, task := newDrain(t, log, 3)
		_, _ = task.WriteString("out")
		d.Flush()
		if outside, _ := os.ReadFile(target); string(outside) != string(held) || read(t, log, Options{Run: 1}) != "out" {
			t.Errorf("outside: %q, log: %q", outside, read(t, log, Options{Run: 1}))
		}
	}
}
