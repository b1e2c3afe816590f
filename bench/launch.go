package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"

	"github.com/vishvananda/netlink"

	"github.com/troupe/troupe/internal/sys/fingerprint"
)

// insideVariable holds the work directory, in the process that runs inside the namespaces.
const insideVariable = "TROUPE_BENCH_WORK"

// workDir holds the built programs, and a directory for each trial.
type workDir string

func (w workDir) path(name string) string { return filepath.Join(string(w), name) }
func (w workDir) runtime() string         { return w.path("runtime") }
func (w workDir) task() string            { return w.path("task") }

// launch builds the programs, and runs this one again in namespaces of its own. With
// only loopback, Nomad can reach nothing. With its own process ids, every helper process
// is seen and counted, and none can outlive the benchmark.
func launch(ctx context.Context, o options) {
	if runtime.GOOS != "linux" || os.Geteuid() != 0 {
		failf("the benchmark needs Linux and root, to make namespaces")
	}
	dir := must(filepath.Abs(must(os.MkdirTemp(o.dir, "troupe-bench-"))))
	if o.keep {
		defer log.Printf("kept %s", dir)
	} else {
		defer os.RemoveAll(dir)
	}
	workDir(dir).build(ctx, o)
	self := must(os.Executable())
	// The shell is the namespace's init: it reaps orphans, and lets Ctrl-C end the trial in order.
	args := []string{"--net", "--pid", "--mount-proc", "--kill-child", "sh", "-c", `trap : INT; "$@"; exit`, "init", self}
	cmd := exec.Command("unshare", append(args, os.Args[1:]...)...)
	cmd.Env = append(os.Environ(), insideVariable+"="+dir)
	cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
	check(cmd.Run())
}

// checkIsolation refuses to go on outside the namespaces that launch makes, and raises loopback.
func checkIsolation() {
	for _, i := range must(net.Interfaces()) {
		if i.Flags&net.FlagUp != 0 {
			failf("%s is set, but this is no new network namespace: %s is up", insideVariable, i.Name)
		}
	}
	if len(listProcesses()) != 2 {
		failf("%s is set, but this is no new PID namespace", insideVariable)
	}
	check(netlink.LinkSetUp(must(netlink.LinkByName("lo"))))
}

func (w workDir) build(ctx context.Context, o options) {
	root := must(output(ctx, "go", "list", "-m", "-f", "{{.Dir}}"))
	must(output(ctx, "cc", "-static", "-Os", "-s", "-o", w.task(), filepath.Join(root, "bench/task.c")))
	program := o.runtime
	if program == "" {
		program = w.runtime() + ".built"
		args := []string{"-o", program}
		if o.profile != "" {
			args = append(args, "-overlay", w.probeOverlay(root))
		}
		must(output(ctx, filepath.Join(root, "scripts/build.sh"), args...))
	}
	// Run a copy, as an installation would, and as Nomad does. It shares no pages with a process
	// elsewhere, and the kernel maps fewer of its pages than of a file fresh from the linker.
	must(output(ctx, "cp", "--", program, w.runtime()))
}

// probeOverlay adds package probe to the program, with no change to the checkout.
func (w workDir) probeOverlay(root string) string {
	const source = "package main\n\nimport _ \"github.com/troupe/troupe/bench/probe\"\n"
	overlay, err := json.Marshal(struct{ Replace map[string]string }{
		map[string]string{filepath.Join(root, "cmd/runtime/probe.go"): w.path("probe.go")},
	})
	path := w.path("overlay.json")
	check(errors.Join(err, os.WriteFile(w.path("probe.go"), []byte(source), 0o600), os.WriteFile(path, overlay, 0o600)))
	return path
}

func output(ctx context.Context, program string, args ...string) (string, error) {
	cmd := exec.CommandContext(ctx, program, args...)
	var stderr strings.Builder
	cmd.Env, cmd.Stderr = append(os.Environ(), "CHECKPOINT_DISABLE=1"), &stderr
	out, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("%s: %w\n%s", cmd, err, &stderr)
	}
	return strings.TrimSpace(string(out)), nil
}

// describeMachine says what is measured, and on what.
func describeMachine(b *bench) string {
	firstLine := func(program string, args ...string) string {
		out, _ := output(context.Background(), program, args...)
		line, _, _ := strings.Cut(out, "\n")
		return line
	}
	programs := []string{firstLine(b.work.runtime(), "version"), firstLine("consul", "version")}
	if !b.skipNomad {
		programs = append(programs, firstLine(b.nomad, "version"))
	}
	machine := fingerprint.Read()
	text := fmt.Sprintf("Medians of %d runs. %s.\n%d cores (%s), %.0f GiB, %s, data on %s. Load average before: %s.\n",
		b.runs, strings.Join(programs, ", "), machine.Cores, machine.Attributes()["cpu.modelname"],
		float64(machine.MemoryBytes)/(1<<30), firstLine("uname", "-sr"),
		firstLine("findmnt", "-no", "FSTYPE", "-T", string(b.work)), strings.Fields(readFile("/proc/loadavg"))[0])
	if b.profile != "" {
		text += "Troupe was being profiled, which costs time and memory.\n"
	}
	return text
}
