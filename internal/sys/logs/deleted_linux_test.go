package logs

import (
	"context"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/troupe/troupe/internal/test/testenv"
)

func follow(t *testing.T, log Log, hold bool) (expect func(text string)) {
	watcher := NewWatcher()
	ctx, cancel := context.WithTimeout(t.Context(), 30*time.Second)
	r, err := Open(ctx, log, Options{Follow: watcher, Hold: hold})
	must(t, err)
	t.Cleanup(func() { cancel(); r.Close(); watcher.Close() })
	return func(text string) {
		t.Helper()
		got := make([]byte, len(text))
		if _, err := io.ReadFull(r, got); err != nil || string(got) != text {
			t.Fatalf("the follower got %q and %v, want %q", got, err, text)
		}
	}
}

func TestADeletedLogIsBegunAgainAndFollowed(t *testing.T) {
	for name, remove := range map[string]func(file string) error{
		"the file":      os.Remove,
		"the directory": func(file string) error { return os.RemoveAll(filepath.Dir(file)) },
		"all of alloc/": func(file string) error { return os.RemoveAll(filepath.Dir(filepath.Dir(file))) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			log := newLog(t)
			must(t, os.WriteFile(log.path(3), nil, 0o644))
			d, task := newDrain(t, log, 3)
			plain, holding := follow(t, log, false), follow(t, log, true)
			for _, text := range []string{"a long first line\n", "two\n", "a third, longer than both\n"} {
				late := follow(t, log, false) // It may start while there is no log.
				_, _ = task.WriteString(text)
				d.Flush()
				if got, _ := os.ReadFile(log.path(3)); string(got) != text {
					t.Fatalf("the log has %q, want %q", got, text)
				}
				plain(text)
				holding(text)
				late(text)
				must(t, remove(log.path(3)))
			}
			d.Close()
			d, task = newDrain(t, log, 3) // The next keeper counts from 0.
			_, _ = task.WriteString("anew")
			d.Flush()
			plain("anew")
			holding("anew")
		})
	}
}

func TestABusyLogThatIsMovedAwayIsBegunAgain(t *testing.T) {
	t.Parallel()
	log := newLog(t)
	d, task := newDrain(t, log, 3)
	expect := follow(t, log, false)
	say := func() {
		_, _ = task.WriteString("x")
		d.Flush()
		expect("x")
	}
	say()
	must(t, os.Rename(log.path(0), log.path(0)+".old"))
	testenv.Eventually(t, "a new file", func() bool {
		say()
		_, err := os.Stat(log.path(0))
		return err == nil
	})
	say()
}

func TestOutputWaitsInItsPipeForADescriptor(t *testing.T) {
	log := newLog(t)
	d, task := newDrain(t, log, 3)
	var usual unix.Rlimit
	must(t, unix.Getrlimit(unix.RLIMIT_NOFILE, &usual))
	must(t, unix.Setrlimit(unix.RLIMIT_NOFILE, &unix.Rlimit{Cur: 3, Max: usual.Max}))
	_, _ = task.WriteString("kept")
	d.Flush()
	must(t, unix.Setrlimit(unix.RLIMIT_NOFILE, &usual))
	testenv.Eventually(t, "the output, unasked", func() bool { return read(t, log, Options{}) == "kept" })

	// A task that goes on printing is not held up.
	d, task = newDrain(t, log, 3)
	must(t, unix.Setrlimit(unix.RLIMIT_NOFILE, &unix.Rlimit{Cur: 3, Max: usual.Max}))
	_, _ = task.Write(make([]byte, 1<<20))
	must(t, unix.Setrlimit(unix.RLIMIT_NOFILE, &usual))
	_, _ = task.WriteString("again")
	d.Flush()
	if got := read(t, log, Options{}); !strings.Contains(got, "bytes of output were lost") || !strings.HasSuffix(got, "again") {
		t.Errorf("%.100q", got)
	}
}
