// Command runtime is cmd/runtime with a wall clock that a test can set. All that its
// processes read from time.Now is ahead by the seconds in the file beside the program.
package main

import (
	"os"
	"syscall"
	"unsafe"

	"github.com/troupe/troupe"
	"github.com/troupe/troupe/internal/cli"
)

var (
	offset      *int64
	kernelClock uintptr
)

// divertClock has Go's runtime call offsetClock in place of the kernel's clock_gettime.
func divertClock()

func main() {
	program := must(os.Executable())
	file := must(os.Open(program + ".offset"))
	offset = (*int64)(unsafe.Pointer(&must(syscall.Mmap(int(file.Fd()), 0, 8, syscall.PROT_READ, syscall.MAP_SHARED))[0]))
	divertClock()

	troupe.RunHelper()
	os.Exit(cli.Run(os.Args[1:], os.Environ(), os.Stdin, os.Stdout, os.Stderr))
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}
