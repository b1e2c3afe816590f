package sandbox

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"runtime/debug"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

const (
	initName     = "troupe-init"
	buildTimeout = 30 * time.Second
)

type buildRequest struct {
	Spec       Spec
	ResolvConf string
}

// Start starts an init process through fork, which must arrange for its reaping and record it. Until
// fork has returned, the process exits with the keeper, so one without a record is never left behind.
//
// The process then builds the sandbox, with the given /etc/resolv.conf or else the host's. From
// then on it stays until it is killed, or until it has had SIGTERM and the task has ended.
func Start(spec Spec, resolvConf string, fork func(path string, argv []string, attr *syscall.ProcAttr) error) error {
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	_ = unix.SetNonblock(fds[0], true) // Otherwise the deadline fails.
	conn := os.NewFile(uintptr(fds[0]), initName)
	defer conn.Close()
	err = fork("/proc/self/exe", []string{initName}, &syscall.ProcAttr{
		Env:   []string{"GOMAXPROCS=1"},
		Files: []uintptr{uintptr(fds[1]), uintptr(fds[1]), uintptr(fds[1])},
		Sys:   &syscall.SysProcAttr{Setsid: true, Cloneflags: uintptr(spec.namespaces())},
	})
	unix.Close(fds[1])
	if err != nil {
		return err
	}
	if err := conn.SetDeadline(time.Now().Add(buildTimeout)); err != nil {
		return err
	}
	if err := json.NewEncoder(conn).Encode(buildRequest{spec, resolvConf}); err != nil {
		return err
	}
	answer, err := io.ReadAll(io.LimitReader(conn, 4096))
	if string(answer) == built {
		return nil
	}
	return errors.Join(fmt.Errorf("build the sandbox: %s", answer), err)
}

const built = "built"

// RunIfHelper returns at once unless this process is an init process.
func RunIfHelper() {
	if len(os.Args) != 1 || os.Args[0] != initName {
		return
	}
	_ = os.WriteFile("/proc/self/comm", []byte(initName), 0)
	var o buildRequest
	err := json.NewDecoder(os.Stdin).Decode(&o)
	if err == nil {
		err = build(o.Spec, o.ResolvConf)
	}
	if err != nil {
		fmt.Print(err)
		os.Exit(1)
	}
	signal.Ignore() // With SIGCHLD ignored, the kernel reaps the task's orphans.
	terminated := make(chan os.Signal, 1)
	signal.Notify(terminated, unix.SIGTERM)
	fmt.Print(built)
	_ = unix.Shutdown(0, unix.SHUT_RDWR)
	debug.FreeOSMemory()

	// The last phase of a shutdown sends SIGTERM to every process, the keeper included, and
	// waits for them all. The end of process 1 would kill the task, so wait for the task to end first.
	<-terminated
	for os.Getpid() == 1 && unix.Kill(-1, 0) == nil {
		time.Sleep(100 * time.Millisecond)
	}
	os.Exit(0)
}

func (s Spec) namespaces() int {
	flags := unix.CLONE_NEWNS | unix.CLONE_NEWUTS
	if !s.HostPID {
		flags |= unix.CLONE_NEWPID
	}
	if !s.HostIPC {
		flags |= unix.CLONE_NEWIPC
	}
	return flags
}
