package keeper

import (
	"errors"
	"fmt"
	"io"
	"net"

	"golang.org/x/sys/unix"

	"github.com/troupe/troupe/driver"
	"github.com/troupe/troupe/internal/sys/proctab"
)

// serveExec runs one command inside a run, and kills it if the caller hangs up.
func (s *server) serveExec(conn *net.UnixConn) {
	command, err := s.startCommand(conn)
	if err != nil {
		_ = send(conn, response{Error: toWireError(err)})
		return
	}
	hungUp := make(chan struct{})
	go func() {
		_, _ = io.Copy(io.Discard, conn)
		close(hungUp)
	}()
	select {
	case status := <-command.exited:
		_ = send(conn, response{Exit: exitOf(status)})
	case <-hungUp:
		// A process that this misses is still part of the run, and ends with it.
		table, _ := s.scanner.Scan()
		_ = unix.Kill(-command.PID, unix.SIGKILL)
		killAll(table.WithDescendants(func(p proctab.Process) bool { return p.Session == command.PID }))
	}
}

func (s *server) startCommand(conn *net.UnixConn) (child, error) {
	defer s.execWork.Acquire()()
	stdio, err := receiveFDs(conn)
	defer closeFDs(stdio)
	if err != nil {
		return child{}, err
	}
	req, err := receive[request](conn)
	if err != nil {
		return child{}, err
	}
	if len(req.Args) == 0 {
		return child{}, driver.Fatal(errors.New("there is no command to run"))
	}
	if len(stdio) != 3 { // The kernel drops those that do not fit.
		return child{}, fmt.Errorf("take the command's input and output: %w", unix.EMFILE)
	}
	r := s.run(req.ID)
	if r == nil {
		return child{}, driver.ErrNotFound
	}
	r.execMu.Lock()
	defer r.execMu.Unlock()
	if r.ending {
		return child{}, driver.ErrNotFound
	}
	if user := r.Process.User; user != nil && req.TTY {
		_ = unix.Fchown(stdio[0], int(user.UID), -1) // Only programs that open it by name need this.
	}
	return r.spawn(req.Args, stdio, req.TTY)
}

func receiveFDs(conn *net.UnixConn) ([]int, error) {
	control := make([]byte, unix.CmsgSpace(3*4))
	_, n, _, _, err := conn.ReadMsgUnix(make([]byte, 1), control)
	if err != nil {
		return nil, err
	}
	parts, err := unix.ParseSocketControlMessage(control[:n])
	if err != nil || len(parts) == 0 {
		return nil, err
	}
	return unix.ParseUnixRights(&parts[0])
}
