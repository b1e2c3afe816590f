package keeper

import (
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"strconv"
	"sync/atomic"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/troupe/troupe/driver"
	"github.com/troupe/troupe/internal/world/keeper/sandbox"
)

// canLaunch is set by RunIfHelper. Without that call, executing this program again would run its main.
var canLaunch atomic.Bool

// RunIfHelper returns at once in an ordinary process. In a keeper, or in the init
// process of a sandbox, it does that work and exits.
func RunIfHelper() {
	canLaunch.Store(true)
	sandbox.RunIfHelper()
	if len(os.Args) != 2 || os.Args[0] != helperName {
		return
	}
	if err := runKeeper(os.Args[1]); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	os.Exit(0)
}

// launch starts a keeper, and returns a connection that it inherits.
func launch(dir string) (net.Conn, error) {
	if !canLaunch.Load() {
		return nil, driver.Fatal(errors.New("call troupe.RunHelper() first in main or TestMain"))
	}
	if err := os.MkdirAll(filepath.Join(dir, recordsDir), 0o700); err != nil {
		return nil, err
	}
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	ours, theirs := os.NewFile(uintptr(fds[0]), "keeper"), os.NewFile(uintptr(fds[1]), "agent")
	defer ours.Close()
	defer theirs.Close()
	cmd := &exec.Cmd{
		Path: "/proc/self/exe", Args: []string{helperName, dir}, Env: []string{}, Dir: "/",
		ExtraFiles: []*os.File{theirs}, SysProcAttr: &syscall.SysProcAttr{Setsid: true},
	}
	// It prints nothing unless it crashes.
	if crashes, err := os.OpenFile(filepath.Join(dir, "keeper.log"), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600); err == nil {
		defer crashes.Close()
		cmd.Stderr = crashes
	}
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	go func() { _ = cmd.Wait() }()
	return net.FileConn(ours)
}

func runKeeper(dir string) error {
	inherited := os.NewFile(3, "agent")
	first, err := net.FileConn(inherited)
	if err != nil {
		return err
	}
	inherited.Close()
	resetProcessState()

	s, listener, err := newServer(dir)
	if errors.Is(err, unix.EWOULDBLOCK) {
		return nil
	} else if err != nil {
		return send(first, hello{Version: version, Error: err.Error()})
	}
	defer listener.Close()
	s.serve(listener, first)
	return nil
}

// resetProcessState keeps tasks from inheriting the agent's umask, ignored signals and descriptors.
func resetProcessState() {
	_ = os.WriteFile("/proc/self/comm", []byte(helperName), 0)
	unix.Umask(0o022)
	// A signal that is ignored here would be ignored in tasks. One that is caught is not.
	signal.Notify(make(chan os.Signal, 1), unix.SIGHUP, unix.SIGINT, unix.SIGPIPE, unix.SIGTSTP, unix.SIGTTIN, unix.SIGTTOU, unix.SIGCONT)
	resetReservedSignals()
	open, _ := os.ReadDir("/proc/self/fd")
	for _, entry := range open {
		if fd, _ := strconv.Atoi(entry.Name()); fd > 2 {
			unix.CloseOnExec(fd)
		}
	}
}

// resetReservedSignals undoes the ignoring of the C library's own signals, which
// posix_spawn leaves behind and which package signal cannot reach.
func resetReservedSignals() {
	const ignore, maskSize = 1, 8
	type action struct{ handler, flags, restorer, mask uint64 }
	for sig := uintptr(32); sig <= 34; sig++ {
		var old, standard action
		_, _, errno := unix.RawSyscall6(unix.SYS_RT_SIGACTION, sig, 0, uintptr(unsafe.Pointer(&old)), maskSize, 0, 0)
		if errno == 0 && old.handler == ignore {
			_, _, _ = unix.RawSyscall6(unix.SYS_RT_SIGACTION, sig, uintptr(unsafe.Pointer(&standard)), 0, maskSize, 0, 0)
		}
	}
}
