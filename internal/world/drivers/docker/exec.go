package docker

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/moby/moby/api/pkg/stdcopy"
	"github.com/moby/moby/api/types/container"

	"github.com/troupe/troupe/driver"
	"github.com/troupe/troupe/internal/sys/wait"
)

// Exec runs a command in a run's container.
func (d *Driver) Exec(ctx context.Context, id driver.ID, cmd driver.Command) (int, error) {
	var created container.ExecCreateResponse
	request := container.ExecCreateRequest{Cmd: cmd.Args, Tty: cmd.TTY, AttachStdin: cmd.Stdin != nil, AttachStdout: true, AttachStderr: true}
	err := d.engine.call(ctx, http.MethodPost, "/containers/"+d.name(id)+"/exec", request, &created)
	if hasStatus(err, http.StatusNotFound, http.StatusConflict) {
		return 0, driver.ErrNotFound
	} else if err != nil {
		return 0, err
	}
	path := "/exec/" + created.ID
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()

	var seenStarted atomic.Bool
	streams, err := d.engine.attach(ctx, path+"/start", container.ExecStartRequest{Tty: cmd.TTY})
	if err == nil {
		if cmd.Started != nil {
			// The engine responds before it starts the command, so ask whether it has.
			// The delay saves that request for most commands, which end sooner.
			defer time.AfterFunc(50*time.Millisecond, func() {
				if _, err := d.awaitExec(ctx, path, execStarted); err == nil {
					seenStarted.Store(true)
					cmd.Started()
				}
			}).Stop()
		}
		if cmd.TTY && cmd.Resize != nil {
			go d.resize(ctx, path, cmd.Resize)
		}
		err = relay(streams, cmd)
	}
	if err == nil {
		var state execState
		if state, err = d.awaitExec(ctx, path, func(s execState) bool { return s.ExitCode != nil }); err == nil {
			return *state.ExitCode, nil
		}
	}
	if hasStatus(err, http.StatusNotFound, http.StatusConflict) {
		return 0, driver.ErrNotFound
	}
	late := ctx.Err() != nil && cmd.Started != nil && !seenStarted.Load()
	if started := d.killExec(context.WithoutCancel(ctx), path); !started || late {
		return 0, driver.NodeTrouble(fmt.Errorf("the Docker engine has not started the command: %w", cmp.Or(ctx.Err(), err)))
	}
	return 0, cmp.Or(ctx.Err(), err)
}

// relay moves a command's input and output until the output ends.
func relay(streams io.ReadWriter, cmd driver.Command) error {
	if cmd.Stdin != nil {
		go func() {
			_, _ = io.Copy(streams, cmd.Stdin) // the command need not read it all
			// The engine would take the end of a terminal's input for the end of the session.
			if conn, ok := streams.(interface{ CloseWrite() error }); ok && !cmd.TTY {
				_ = conn.CloseWrite()
			}
		}()
	}
	out, errOut := cmp.Or(cmd.Stdout, io.Discard), cmp.Or(cmd.Stderr, io.Discard)
	var err error
	if cmd.TTY {
		_, err = io.Copy(out, streams)
	} else {
		_, err = stdcopy.StdCopy(out, errOut, streams)
	}
	// The connection is reset if the command leaves input unread.
	if errors.Is(err, syscall.ECONNRESET) {
		return nil
	}
	return err
}

func (d *Driver) resize(ctx context.Context, path string, sizes <-chan driver.Size) {
	if _, err := d.awaitExec(ctx, path, execStarted); err != nil {
		return
	}
	for size := range wait.Until(ctx.Done(), sizes) {
		// The command may have just ended.
		_ = d.engine.call(ctx, http.MethodPost, fmt.Sprintf("%s/resize?h=%d&w=%d", path, size.Rows, size.Columns), nil, nil)
	}
}

type execState = container.ExecInspectResponse

func execStarted(s execState) bool { return s.Pid != 0 || s.ExitCode != nil }

// awaitExec polls until done, as the engine has no request that waits for a command.
// It retries nothing: the first error ends it.
func (d *Driver) awaitExec(ctx context.Context, path string, done func(execState) bool) (state execState, err error) {
	for pause := time.Millisecond; ; pause = min(2*pause, 250*time.Millisecond) {
		if err := d.engine.call(ctx, http.MethodGet, path+"/json", nil, &state); err != nil || done(state) {
			return state, err
		}
		if err := wait.Sleep(ctx, pause); err != nil {
			return state, err
		}
	}
}

// killExec ends a command and its process group. The engine has no request for
// that, so this works only where the agent can signal the container's processes.
// It returns false if it cannot learn that the command has started.
func (d *Driver) killExec(ctx context.Context, path string) (started bool) {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	state, err := d.awaitExec(ctx, path, execStarted)
	if err != nil || state.ExitCode != nil {
		return err == nil || hasStatus(err, http.StatusNotFound)
	}
	// The engine may be in another PID namespace, so check that the PID is in the container.
	groups, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cgroup", state.Pid))
	if state.ContainerID == "" || !bytes.Contains(groups, []byte(state.ContainerID)) ||
		syscall.Kill(-state.Pid, syscall.SIGKILL) != nil && syscall.Kill(state.Pid, syscall.SIGKILL) != nil {
		d.config.Logger.Warn().Str("container", state.ContainerID).Int("pid", state.Pid).Msg("a cancelled command could not be killed, and may still run in its container")
	}
	return true
}
