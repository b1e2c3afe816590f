package cli

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/spf13/cobra"

	"github.com/troupe/troupe/internal/agent/api"
	"github.com/troupe/troupe/internal/cli/client"
	"github.com/troupe/troupe/internal/cli/console"
	"github.com/troupe/troupe/internal/engine/timeline"
	"github.com/troupe/troupe/internal/sys/wait"
)

const (
	topInterval = 2 * time.Second
	// topPatience bounds how old the figures on the screen can be.
	topPatience = 10 * time.Second
)

// top is the command top.
type top struct {
	*remote
	target client.Target
	order  string
}

// topKeys has the orders, by the key that chooses each.
func topKeys() map[byte]string { return map[byte]string{'c': "cpu", 'm': "memory", 'n': "name"} }

func (a *app) top() *cobra.Command {
	t := &top{remote: a.remote(&cobra.Command{
		Use:   "top [NAME]",
		Short: "Show the CPU and memory that tasks use",
		Long: `Sets each running task's CPU against its cpu, which is a share that it may exceed, and
its memory against its limit: memory_max, or else memory. RESERVED is its memory.
The task that is nearest to that limit comes first.

On a terminal it keeps the figures current. The keys c, m and n sort by the CPU used,
the part of the memory limit used, and the name; q leaves.`,
		Args: argCount(0, 1),
	}).withNames().withTask().withJSON()}
	t.command.Flags().StringVar(&t.order, "sort", "memory", "sort by this `COLUMN`: cpu, memory or name")
	once := t.command.Flags().Bool("once", false, "print once, also on a terminal")
	return t.setAction(func(ctx context.Context, args []string) (err error) {
		if !slices.Contains(slices.Collect(maps.Values(topKeys())), t.order) {
			return usageError("--sort is %q, but must be cpu, memory or name", t.order)
		}
		if t.target.Job.Key.Namespace, t.target.Task = t.namespace, t.task; len(args) > 0 {
			if t.target, err = t.find(ctx, args[0]); err != nil {
				return err
			}
		}
		usage, err := t.measure(ctx)
		if err != nil {
			return err
		}
		if t.out.Terminal && !*once && !t.json && t.env.Get("TERM") != "dumb" {
			return t.live(ctx, usage)
		}
		t.sort(usage.Tasks)
		return t.show(usage, func() {
			for _, line := range topLines(usage, console.Size{}) {
				t.out.Linef(line.Style, "%s", line.Text)
			}
		})
	})
}

func (t *top) measure(ctx context.Context) (api.Usage, error) {
	target, query := t.target, client.In(t.target.Job.Key.Namespace)
	query.Set("job", target.Job.Key.ID)
	usage, err := client.Call[api.Usage](ctx, t.Client, http.MethodGet, api.PathUsage, query, nil)
	usage.Tasks = slices.DeleteFunc(usage.Tasks, func(u api.TaskUsage) bool {
		return cmp.Or(target.Group, u.Group) != u.Group || cmp.Or(target.Alloc, u.Alloc) != u.Alloc ||
			cmp.Or(target.Task, u.Task) != u.Task || target.Index != nil && *target.Index != u.Index
	})
	return usage, err
}

func (t *top) live(ctx context.Context, usage api.Usage) error {
	ctx, _, release := t.signalContexts(ctx)
	defer release()
	screen, err := t.out.Screen(t.stdin)
	if err != nil {
		return err
	}
	defer screen.Close()
	updates := make(chan api.Usage)
	go t.poll(ctx, updates)
	for {
		t.sort(usage.Tasks)
		size := screen.Size()
		size.Rows = max(size.Rows-1, 1)
		screen.Draw(append(topLines(usage, size), console.Line{Style: console.Dim, Text: "By " + t.order + ". Keys: c cpu, m memory, n name, q quit"}))
		select {
		case <-ctx.Done():
			return nil
		case <-screen.Resized:
		case usage = <-updates:
		case key := <-screen.Keys:
			if key == 'q' || key == console.CtrlC {
				return nil
			}
			t.order = cmp.Or(topKeys()[key], t.order)
		}
	}
}

// poll goes on through a restart of the agent. Meanwhile it sends the reason, and no old figures.
func (t *top) poll(ctx context.Context, updates chan<- api.Usage) {
	for wait.Sleep(ctx, topInterval) == nil {
		attempt, cancel := context.WithTimeoutCause(ctx, topPatience, fmt.Errorf("the agent has not answered for %s", topPatience))
		usage, err := t.measure(attempt)
		if cancel(); err != nil {
			usage = api.Usage{Trouble: err.Error()}
		}
		select {
		case updates <- usage:
		case <-ctx.Done():
		}
	}
}

func (t *top) sort(tasks []api.TaskUsage) {
	weight := func(u api.TaskUsage) float64 {
		switch {
		case t.order == "cpu" && u.CPUMHz != nil:
			return *u.CPUMHz
		case t.order == "memory":
			return memoryShare(u)
		default:
			return -1
		}
	}
	slices.SortStableFunc(tasks, func(a, b api.TaskUsage) int {
		return cmp.Or(cmp.Compare(weight(b), weight(a)), cmp.Compare(a.Job.ID, b.Job.ID), cmp.Compare(a.Job.Namespace, b.Job.Namespace), cmp.Compare(a.Group, b.Group), a.Index-b.Index)
	})
}

// memoryShare is the part of its limit that a task uses, or -1 if that is unknown.
func memoryShare(u api.TaskUsage) float64 {
	if u.Memory == nil || u.MemoryLimit == 0 {
		return -1
	}
	return float64(*u.Memory) / float64(u.MemoryLimit)
}

// topLines leaves out the last tasks and shortens the names to fit a window, unless that is zero.
func topLines(usage api.Usage, window console.Size) (lines []console.Line) {
	add := func(style console.Style, format string, args ...any) {
		lines = append(lines, console.Line{Style: style, Text: fmt.Sprintf(format, args...)})
	}
	if usage.TotalMemory > 0 {
		add(console.Plain, "Node: CPU %.0f/%.0f MHz, memory %s/%s MiB. Running tasks: %d.", usage.CPUMHz, usage.TotalMHz, mebibytes(usage.Memory), mebibytes(usage.TotalMemory), len(usage.Tasks))
	}
	if usage.Trouble != "" {
		add(console.Red, "%s", strings.ReplaceAll(usage.Trouble, "\n", "; "))
	}
	if len(usage.Tasks) == 0 {
		return lines
	}
	var notes []string
	tasks := usage.Tasks
	if room := max(window.Rows-len(lines)-2, 1); window.Rows > 0 && len(tasks) > room { // The heading and the notes take a line each.
		tasks, notes = tasks[:room], []string{fmt.Sprintf("%d more do not fit.", len(tasks)-room)}
	}
	if slices.ContainsFunc(tasks, func(u api.TaskUsage) bool { return !u.Enforced }) {
		notes = append(notes, "* Its driver enforces no limit.")
	}
	rows := [][]string{{"TASK", "ALLOC", "CPU MHz", "CPU%", "MEMORY MiB", "MEM%", "RESERVED"}}
	for _, u := range tasks {
		rows = append(rows, topRow(u))
	}
	for i, text := range alignRows(rows, window.Columns) {
		switch {
		case i == 0:
			add(console.Bold, "%s", text)
		case tasks[i-1].Enforced && memoryShare(tasks[i-1]) >= 0.9:
			add(console.Red, "%s", text)
		default:
			add(console.Plain, "%s", text)
		}
	}
	if len(notes) > 0 {
		add(console.Dim, "%s", strings.Join(notes, " "))
	}
	return lines
}

func topRow(u api.TaskUsage) []string {
	cpu, cpuPercent, memory, memoryPercent, mark := "-", "-", "-", "-", "*"
	if u.CPUMHz != nil {
		if cpu = fmt.Sprintf("%.0f", *u.CPUMHz); u.ReservedMHz > 0 {
			cpuPercent = fmt.Sprintf("%.0f%%", 100**u.CPUMHz/u.ReservedMHz)
		}
	}
	if share := memoryShare(u); share >= 0 {
		memory, memoryPercent = mebibytes(*u.Memory), fmt.Sprintf("%.0f%%", 100*share)
	}
	if u.Enforced {
		mark = " "
	}
	return []string{
		strings.ReplaceAll(console.Escape(timeline.Label(u.Job, u.Group, u.Index, u.Task)), "\t", " "), u.Alloc.Short(),
		fmt.Sprintf("%s/%.0f", cpu, u.ReservedMHz), cpuPercent, memory + "/" + mebibytes(u.MemoryLimit) + mark, memoryPercent, mebibytes(u.ReservedMemory),
	}
}

func mebibytes(bytes uint64) string { return fmt.Sprintf("%.0f", float64(bytes)/(1<<20)) }

// alignRows puts the name to the left, and the other columns to the right. To fit a width
// other than 0, it shortens the names, and then drops whole columns, so that no number is cut.
func alignRows(rows [][]string, width int) (lines []string) {
	const gap, leastName = 2, 16
	widths := make([]int, len(rows[0]))
	for _, row := range rows {
		for i, cell := range row {
			widths[i] = max(widths[i], utf8.RuneCountInString(cell)+min(i, 1)*gap)
		}
	}
	if width > 0 {
		for _, other := range widths[1:] {
			width -= other
		}
		for _, title := range []string{"RESERVED", "ALLOC", "CPU MHz", "MEMORY MiB"} {
			if i := slices.Index(rows[0], title); width < min(widths[0], leastName) {
				width, widths[i] = width+widths[i], 0
			}
		}
		widths[0] = min(widths[0], max(width, 1))
	}
	for _, row := range rows {
		name := []rune(row[0])
		if half := widths[0] / 2; len(name) > widths[0] { // The end of a name tells replicas apart.
			name = slices.Concat(name[:widths[0]-half-1], []rune("…"), name[len(name)-half:])
		}
		line := fmt.Sprintf("%-*s", widths[0], string(name))
		for i := 1; i < len(row); i++ {
			if widths[i] > 0 {
				line += fmt.Sprintf("%*s", widths[i], row[i])
			}
		}
		lines = append(lines, line)
	}
	return lines
}
