package cli

import (
	"context"
	"os"
	"os/signal"
	"slices"
	"syscall"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/troupe/troupe"
	"github.com/troupe/troupe/driver"
	"github.com/troupe/troupe/internal/cli/client"
	"github.com/troupe/troupe/internal/sys/wait"
)

func (a *app) exec() *cobra.Command {
	r := a.remote(&cobra.Command{
		Use:   "exec NAME [--] COMMAND [ARG...]",
		Short: "Run a command inside a task",
		Long: `Runs as the task's user, inside its isolation, and exits with the command's exit code.
Of several replicas it takes the first that runs. The command gets a terminal if
this one's input and output are terminals.`,
		Example: "  runtime exec web/server sh",
		Args:    argCount(2, anyNumber),
	}).withNames().withTask()
	flags, session := r.command.Flags(), r.session()
	flags.SetInterspersed(false)
	// Flags may follow the name too. Those after the command are its own.
	r.command.PreRunE = func(command *cobra.Command, args []string) error {
		if err := flags.Parse(args[1:]); err != nil {
			return flagError(command, err)
		}
		return command.Args(command, append(args[:1:1], flags.Args()...))
	}
	return r.setAction(onTarget(r.findExact, func(ctx context.Context, target client.Target) error {
		task, err := oneTask(target, func(string, string) bool { return true })
		if err != nil {
			return err
		}
		return session(ctx, func(ctx context.Context, command driver.Command) (int, error) {
			command.Args = flags.Args()
			return r.Exec(ctx, task, command)
		})
	}))
}

// runner runs a command in a task, and returns its exit code.
type runner func(context.Context, driver.Command) (int, error)

// session adds the flag --tty. It returns what gives a runner this process's input, output and terminal, and passes on its exit code.
func (r *remote) session() func(context.Context, runner) error {
	flags := r.command.Flags()
	tty := flags.BoolP("tty", "t", false, "give the command a terminal, or with --tty=false none")
	return func(ctx context.Context, run runner) error {
		ctx, release := signal.NotifyContext(ctx, os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
		defer release()
		file, _ := r.stdin.(*os.File)
		interactive := file != nil && term.IsTerminal(int(file.Fd()))
		command := driver.Command{Stdin: r.stdin, Stdout: r.out, Stderr: r.err, TTY: *tty || !flags.Changed("tty") && interactive && r.out.Terminal}
		if command.TTY && interactive {
			state, err := term.MakeRaw(int(file.Fd()))
			if err != nil {
				return err
			}
			defer func() { _ = term.Restore(int(file.Fd()), state) }()
			command.Resize = sizes(ctx, file)
		}
		code, err := run(ctx, command)
		if err == nil && code != 0 {
			return exitError{code: code}
		}
		return err
	}
}

// oneTask finds the running task that a target means, among those that qualify.
func oneTask(target client.Target, qualifies func(group, task string) bool) (troupe.TaskRef, error) {
	var first troupe.TaskRef
	var kinds []string
	for _, a := range target.Current() {
		for _, task := range target.Tasks(a) {
			if kind := taskKind(target.Job.Key, a.Group, task.Task.Name); task.Phase.Alive() && qualifies(a.Group, task.Task.Name) && !slices.Contains(kinds, kind) {
				first, kinds = task.Task, append(kinds, kind)
			}
		}
	}
	switch len(kinds) {
	case 0:
		return first, errNotRunning(target)
	case 1:
		return first, nil
	default:
		return first, usageError("%s has several running tasks; name one of %q", target, kinds)
	}
}

// sizes yields a terminal's size, now and after each change.
func sizes(ctx context.Context, terminal *os.File) <-chan driver.Size {
	sizes, changes := make(chan driver.Size), make(chan os.Signal, 1)
	signal.Notify(changes, syscall.SIGWINCH)
	go func() {
		defer signal.Stop(changes)
		for ctx.Err() == nil {
			columns, rows, _ := term.GetSize(int(terminal.Fd()))
			select {
			case sizes <- driver.Size{Rows: uint16(rows), Columns: uint16(columns)}:
			case <-ctx.Done():
			}
			_ = wait.For(ctx, changes)
		}
	}()
	return sizes
}
