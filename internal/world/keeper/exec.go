package keeper

import (
	"context"
	"fmt"
	"io"
	"net"
	"os"
	"sync"
	"syscall"
	"time"

	"github.com/creack/pty"
	"golang.org/x/sys/unix"

	"github.com/troupe/troupe/driver"
	"github.com/troupe/troupe/internal/sys/wait"
	"github.com/troupe/troupe/internal/world/keeper/sandbox"
)

// Exec implements [driver.Driver]. The keeper starts the command on a connection
// of its own and kills it when that closes; the bytes do not pass through it.
func (r Runs) Exec(ctx context.Context, id driver.ID, cmd driver.Command) (int, error) {
	holder, err := r.client.holder(ctx, id)
	if err != nil {
		return 0, err
	}
	run, err := holder.call(ctx, request{Op: opInspect, ID: id})
	if err != nil {
		return 0, err
	}
	conn, err := holder.dial(ctx)
	if err == nil {
		defer conn.Close()
		_, err = handshake(ctx, conn, true)
	}
	if ctx.Err() != nil {
		return 0, timeoutError(ctx)
	} else if err != nil {
		return 0, driver.NodeTrouble(err)
	}
	defer context.AfterFunc(ctx, func() { conn.Close() })()

	s := &stdio{done: make(chan struct{})}
	defer s.close()
	if cmd.TTY {
		err = s.terminal(cmd, run.Init)
	} else {
		err = s.pipes(cmd)
	}
	if err != nil {
		return 0, err
	}
	rights := unix.UnixRights(int(s.theirs[0].Fd()), int(s.theirs[1].Fd()), int(s.theirs[2].Fd()))
	if _, _, err = conn.(*net.UnixConn).WriteMsgUnix([]byte{0}, rights, nil); err == nil {
		err = send(conn, request{Op: opExec, ID: id, Args: cmd.Args, TTY: cmd.TTY})
	}
	closeAll(s.theirs)
	var res response
	if err == nil {
		if cmd.Started != nil {
			cmd.Started()
		}
		res, err = receive[response](conn)
	}
	switch {
	case err != nil && ctx.Err() != nil:
		return 0, ctx.Err()
	case err != nil:
		return 0, fmt.Errorf("%w: %w", errLost, err)
	case res.Error != nil && res.Error.Kind == "": // An error in the command itself would be of the kind fatal.
		return 0, driver.NodeTrouble(res.Error)
	case res.Error != nil:
		return 0, res.Error
	}
	return res.Exit.Code, nil
}

// stdio connects a command's descriptors to the caller's readers and writers.
type stdio struct {
	theirs, ours []*os.File
	copying      sync.WaitGroup
	writing      sync.Mutex // Stdout and Stderr may be one writer.
	done         chan struct{}
}

func (s *stdio) pipes(cmd driver.Command) error {
	for i := range 3 {
		ours, theirs, err := os.Pipe()
		if err != nil {
			return err
		}
		if i == 0 {
			ours, theirs = theirs, ours
		}
		_ = theirs.Chmod(0o666) // so that any user can open /dev/stdout
		s.ours, s.theirs = append(s.ours, ours), append(s.theirs, theirs)
	}
	go func() { // It ends with the caller's reader, which cannot be interrupted.
		if cmd.Stdin != nil {
			_, _ = io.Copy(s.ours[0], cmd.Stdin)
		}
		s.ours[0].Close()
	}()
	s.copying.Go(func() { s.copyOut(cmd.Stdout, s.ours[1]) })
	s.copying.Go(func() { s.copyOut(cmd.Stderr, s.ours[2]) })
	return nil
}

// terminal opens one in the sandbox of init, unless that is 0. A terminal of the host
// would be open to the host's processes that have the task's uid.
func (s *stdio) terminal(cmd driver.Command, init int) (err error) {
	var blocking, tty *os.File
	if init != 0 {
		blocking, tty, err = sandbox.OpenTerminal(init)
	} else {
		blocking, tty, err = pty.Open()
	}
	if err != nil {
		return fmt.Errorf("open a terminal: %w", err)
	}
	defer blocking.Close()
	s.theirs = []*os.File{tty, tty, tty}
	fd, err := unix.FcntlInt(blocking.Fd(), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return err
	}
	_ = unix.SetNonblock(fd, true) // for deadlines
	master := os.NewFile(uintptr(fd), "terminal")
	s.ours = []*os.File{master}
	resize := func(size driver.Size) {
		_ = unix.IoctlSetWinsize(fd, unix.TIOCSWINSZ, &unix.Winsize{Row: size.Rows, Col: size.Columns})
	}
	resize(driver.Size{Rows: 24, Columns: 80})
	select {
	case size, ok := <-cmd.Resize:
		if ok {
			resize(size)
		}
	default:
	}
	s.copying.Go(func() {
		for size := range wait.Until(s.done, cmd.Resize) {
			resize(size)
		}
	})
	if cmd.Stdin != nil {
		go func() {
			_, _ = io.Copy(master, cmd.Stdin)
			_, _ = master.Write([]byte{4}) // Ctrl-D is a terminal's end of input.
		}()
	}
	s.copying.Go(func() { s.copyOut(cmd.Stdout, master) })
	return nil
}

// copyOut copies until the command has ended and what it wrote is out. It does not
// wait for a background process that keeps the descriptor open.
func (s *stdio) copyOut(w io.Writer, from *os.File) {
	buf := make([]byte, 32<<10)
	put := func(n int) {
		if w != nil && n > 0 {
			s.writing.Lock()
			defer s.writing.Unlock()
			_, _ = w.Write(buf[:n]) // A caller that has gone must not block the command.
		}
	}
	for {
		n, err := from.Read(buf)
		if put(n); err != nil {
			break
		}
	}
	raw, err := from.SyscallConn()
	if err != nil {
		return
	}
	_ = raw.Control(func(fd uintptr) {
		for range 32 { // the most that a pipe can hold
			n, _ := syscall.Read(int(fd), buf)
			if put(n); n <= 0 {
				return
			}
		}
	})
}

func (s *stdio) close() {
	closeAll(s.theirs)
	close(s.done)
	for _, f := range s.ours {
		_ = f.SetReadDeadline(time.Now())
	}
	s.copying.Wait()
	closeAll(s.ours)
}

func closeAll(files []*os.File) {
	for _, f := range files {
		f.Close()
	}
}
