package docker

import (
	"fmt"
	"io"
	"os"
	"runtime"

	"golang.org/x/sys/unix"
)

func isHolder() bool { return len(os.Args) == 1 && os.Args[0] == holderProgram }

// The engine takes a process's namespace from its first thread, and only an init
// function is sure to run on that.
func init() {
	if isHolder() {
		runtime.LockOSThread()
	}
}

// RunIfHelper returns at once, unless this process is a network holder. It must
// be called from the main goroutine.
func RunIfHelper() {
	if !isHolder() {
		return
	}
	namespace, err := unix.Open(holderNamespace, unix.O_RDONLY, 0)
	if err == nil {
		err = unix.Setns(namespace, unix.CLONE_NEWNET)
	}
	if err != nil {
		fmt.Fprintf(os.Stderr, "cannot enter the namespace: %v; the engine must run as root and see the agent's mounts\n", err)
		os.Exit(1)
	}
	fmt.Print(holderReady)
	_, _ = io.Copy(io.Discard, os.Stdin) // any end of the input is the signal to go
	os.Exit(0)
}
