package docker

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
	"runtime"

	"golang.org/x/sys/unix"
)

func isHelper() bool { return len(os.Args) > 0 && os.Args[0] == helperProgram }

// The engine takes a process's namespace from its first thread, and only an init
// function is sure to run on that.
func init() {
	if isHelper() {
		runtime.LockOSThread()
	}
}

// RunIfHelper returns at once, unless this process is in a helper container. It must
// be called from the main goroutine.
func RunIfHelper() {
	if !isHelper() {
		return
	}
	work := holdNetwork
	if len(os.Args) > 1 {
		work = pinForAgent
	}
	if err := work(); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	fmt.Print(helperReady)
	_, _ = io.Copy(io.Discard, os.Stdin) // any end of the input is the signal to go
	os.Exit(0)
}

// holdNetwork enters the allocation's network, and prints the /etc/hosts that the engine has made.
func holdNetwork() error {
	if err := enter(holderNamespace, unix.CLONE_NEWNET); err != nil {
		return fmt.Errorf("cannot enter the namespace: %w; the engine must run as root and see the agent's mounts", err)
	}
	hosts, err := os.ReadFile(hostsTarget)
	fmt.Print(string(hosts))
	return err
}

// pinForAgent works among the mounts of its parent, which is the part of the engine that starts containers.
func pinForAgent() error {
	var set pinSet
	if err := json.Unmarshal([]byte(os.Args[1]), &set); err != nil {
		return err
	}
	err := unix.Unshare(unix.CLONE_FS) // A thread that shares its root with others cannot leave it.
	if err == nil {
		err = enter(fmt.Sprintf("/proc/%d/ns/mnt", os.Getppid()), unix.CLONE_NEWNS)
	}
	if err != nil {
		return fmt.Errorf("cannot reach the engine's mounts: %w", err)
	}
	return set.apply()
}

func enter(namespace string, kind int) error {
	fd, err := unix.Open(namespace, unix.O_RDONLY, 0)
	if err != nil {
		return err
	}
	return unix.Setns(fd, kind)
}
