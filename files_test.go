package troupe_test

import (
	"errors"
	"io"
	"io/fs"
	"testing"

	"github.com/troupe/troupe"
)

func TestReadersOfLogsAndFilesSayWhereTheyAre(t *testing.T) {
	t.Parallel()
	r := newRig(t, troupe.Config{})
	task := r.start(script{id: "web", task: "logs { max_file_size = 1 }", run: "yes | head -c 1100000; echo end; " + idle}).Task
	r.prints(task, "end")

	ends := map[string]int64{}
	note := func(file string, offset int64) { ends[file] = offset }
	r.output(task, troupe.LogOptions{Offset: 7, Position: note})
	for _, name := range []string{"alloc/logs/t.stdout.0", "alloc/logs/t.stdout.1"} {
		if size := must(fs.Stat(must(r.Files(r.ctx, task.Alloc)), name)).Size(); ends[name] != size {
			t.Errorf("%s has %d bytes, and the reader has told of %v", name, size, ends)
		}
	}

	const last = "alloc/logs/t.stdout.1"
	size := ends[last]
	clear(ends)
	file := must(r.OpenFile(r.ctx, task.Alloc, last, troupe.FileOptions{FromEnd: true, Offset: 4, Follow: true, Position: note}))
	defer file.Close()
	if tail := must(io.ReadAll(io.LimitReader(file, 4))); string(tail) != "end\n" || ends[last] != size {
		t.Errorf("the tail is %q, at %v", tail, ends)
	}
	fails(t, errOf(r.OpenFile(r.ctx, task.Alloc, last, troupe.FileOptions{Offset: -1})), troupe.ErrInvalid, "negative")
	fails(t, errOf(r.OpenFile(r.ctx, task.Alloc, "alloc", troupe.FileOptions{})), fs.ErrInvalid, "not a regular file")
	fails(t, errOf(r.OpenFile(r.ctx, task.Alloc, "t/secrets/x", troupe.FileOptions{})), fs.ErrPermission, "")

	r.reopen()
	if _, err := file.Read(make([]byte, 1)); !errors.Is(err, troupe.ErrClosed) {
		t.Errorf("a read on a closed node gave %v", err)
	}
}
