package cli_test

import (
	"io"
	"os"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"testing"
	"unicode/utf8"

	"github.com/creack/pty"
	"golang.org/x/term"

	"github.com/troupe/troupe/internal/agent/api"
	"github.com/troupe/troupe/internal/sys/subprocess"
	"github.com/troupe/troupe/internal/test/e2e"
	"github.com/troupe/troupe/internal/test/testenv"
)

// window is a command on a terminal of 70 by 10.
type window struct {
	*e2e.Process
	t       *testing.T
	control *os.File
	sent    subprocess.Buffer
	before  *term.State
}

func openWindow(t *testing.T, r *e2e.Harness, args ...string) *window {
	t.Helper()
	control, terminal, err := pty.Open()
	testenv.Check(t, err)
	defer terminal.Close()
	t.Cleanup(func() { control.Close() })
	w := &window{t: t, control: control}
	w.resize(70, 10)
	w.before, err = term.GetState(int(control.Fd()))
	testenv.Check(t, err)
	cmd := r.Command(append(args, "--data-dir", r.DataDir)...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr, cmd.SysProcAttr.Setctty = terminal, terminal, terminal, true
	w.Process = r.Launch(cmd)
	go func() { _, _ = io.Copy(&w.sent, control) }() // It ends with EIO.
	return w
}

func (w *window) resize(columns, rows uint16) {
	testenv.Check(w.t, pty.Setsize(w.control, &pty.Winsize{Cols: columns, Rows: rows}))
}

func (w *window) press(keys string) {
	_, err := w.control.WriteString(keys)
	testenv.Check(w.t, err)
}

// shows waits until what was drawn last matches, and returns its lines.
func (w *window) shows(pattern string) []string {
	w.t.Helper()
	var screen string
	if !testenv.Poll(func() bool {
		frames := strings.Split(w.sent.String(), "\x1b[H")
		screen = regexp.MustCompile("\x1b\\[[0-9]*[mKJ]|\r").ReplaceAllString(frames[len(frames)-1], "")
		return regexp.MustCompile(pattern).MatchString(screen)
	}) {
		w.t.Fatalf("the screen never matched %q:\n%s", pattern, screen)
	}
	return strings.Split(screen, "\n")
}

func (w *window) expectRestored() {
	w.t.Helper()
	w.Wait().Expect(0)
	w.shows(regexp.QuoteMeta("\x1b[?7h\x1b[?25h\x1b[?1049l") + "$")
	if after, err := term.GetState(int(w.control.Fd())); err != nil || *after != *w.before {
		w.t.Errorf("the terminal was %v, and is %v: %v", w.before, after, err)
	}
}

func TestTop(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("measuring the host needs Linux")
	}
	r := newHarness(t)
	r.Run("top").Expect(4, "no agent answers")
	agent := r.Agent()
	r.Run("top").Expect(0, `^Node: CPU \d+/[1-9]\d* MHz, memory [1-9]\d*/[1-9]\d* MiB\. Running tasks: 0\.\n\z`)
	const idle = "a-job-that-is-idle-and-has-a-long-name"
	r.Must("run", "--detach",
		shellJob{name: idle, script: forever, group: "count = 9", task: "resources {\nmemory = 500\nmemory_max = -1\n}"}.file(r),
		shellJob{name: "busy", script: "while :; do :; done", task: "resources {\ncpu = 50\nmemory = 1000\n}"}.file(r),
		shellJob{name: "large", script: "held=$(head -c 20971520 /dev/zero | tr '\\0' x); sleep 600; echo $held", task: "resources {\nmemory = 64\nmemory_max = 128\n}"}.file(r),
	)
	r.Until(`Running tasks: 11\.\nTASK +ALLOC +CPU MHz +CPU% +MEMORY MiB +MEM% +RESERVED\nlarge\[0\]/main +\w{8} +\d+/100 +\d+% +[2-6]\d/128\* +[1-5]\d% +64\n(.*\n){10}\* Its driver enforces no limit\.\n\z`, "top")
	r.Until(`RESERVED\nbusy\[0\]/main +\w{8} +[1-9]\d*/50 +[1-9]\d*% +\d+/1000\* +\d% +1000\n`, "top", "--sort", "cpu")
	r.Run("top", "--sort", "size").Expect(2, "must be cpu, memory or name")
	r.Run("top", "nope").Expect(3)
	equal(t, len(decode[api.Usage](t, r.Must("top", "--json", "a-job")).Tasks), 9)
	equal(t, len(decode[api.Usage](t, r.Must("top", "--json", "--namespace", "other")).Tasks), 0)
	usage := decode[api.Usage](t, r.Must("top", "--json", idle+"[3]"))
	if task := usage.Tasks[0]; len(usage.Tasks) != 1 || task.Index != 3 || task.ReservedMemory != 500<<20 || task.MemoryLimit != usage.TotalMemory || *task.Memory == 0 {
		t.Errorf("the usage is %+v", usage)
	}

	w := openWindow(t, r, "top")
	fits := func(lines []string, columns, rows int) {
		t.Helper()
		if len(lines) != rows || slices.ContainsFunc(lines, func(line string) bool { return utf8.RuneCountInString(line) > columns }) {
			t.Errorf("want %d lines of at most %d characters:\n%s", rows, columns, strings.Join(lines, "\n"))
		}
	}
	fits(w.shows(`(?s)TASK[^\n]*\nlarge.*\na-job.*….*\]/main .*%( +500)?\n5 more do not fit\..*q quit$`), 70, 10)
	w.press("n")
	w.shows(`(?s)TASK[^\n]*\na-job[^\n]*\[0\]/main .*By name`)
	w.resize(30, 5)
	fits(w.shows(`\nTASK +CPU% +MEM%\na-job.*% +0%\n10 more do not fit.*\nBy name.*…$`), 30, 5)
	w.resize(100, 30)
	w.shows(`\n` + idle + `\[8\]/main .* 500\nbusy`)
	r.Must("stop", "busy")
	w.shows(`Running tasks: 10\.`)

	for _, end := range []func(*window){func(w *window) { w.press("\x03") }, func(w *window) { w.Signal(syscall.SIGTERM) }} {
		other := openWindow(t, r, "top", "large")
		other.shows("q quit")
		end(other)
		other.expectRestored()
	}
	once := openWindow(t, r, "top", "--once")
	once.Wait().Expect(0)
	once.shows(`^Node: `)

	agent.Kill()
	w.shows(`^no agent answers.*\nBy name`)
	agent.Again()
	w.shows(`Running tasks: 10\.`)
	w.press("q")
	w.expectRestored()
}
