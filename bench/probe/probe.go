// Package probe profiles a process from its very start. The benchmark's -profile flag
// links it into Troupe, so the agent, the keeper and the renderer all have it. A
// released program never does, and the benchmark itself must not import it.
//
// A client of the socket @troupe-probe-PID sends a path prefix and a newline. The process
// writes there what it has gathered since the last time, and answers with any error.
package probe

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"net"
	"os"
	"runtime"
	"runtime/pprof"
	"runtime/trace"
	"strings"
)

var cpu, events bytes.Buffer

func init() {
	listener, err := net.Listen("unix", fmt.Sprint("@troupe-probe-", os.Getpid()))
	if err != nil {
		return
	}
	runtime.MemProfileRate = 16 << 10 // fine enough for a heap of a few MiB
	err = begin()
	go func() {
		for {
			conn, acceptErr := listener.Accept()
			if acceptErr != nil {
				return
			}
			prefix, readErr := bufio.NewReader(conn).ReadString('\n')
			if readErr == nil && err == nil {
				err = errors.Join(end(strings.TrimSuffix(prefix, "\n")), begin())
			}
			if err != nil {
				fmt.Fprint(conn, err)
			}
			conn.Close()
		}
	}()
}

func begin() error { return errors.Join(pprof.StartCPUProfile(&cpu), trace.Start(&events)) }

func end(prefix string) error {
	trace.Stop()
	pprof.StopCPUProfile()
	err := errors.Join(save(prefix+".cpu.prof", &cpu), save(prefix+".trace", &events))
	runtime.GC() // The heap profile is as of the last collection.
	for _, name := range []string{"heap", "goroutine"} {
		var profile bytes.Buffer
		err = errors.Join(err, pprof.Lookup(name).WriteTo(&profile, 0), save(prefix+"."+name+".prof", &profile))
	}
	return err
}

// save lets go of the buffer's memory, which would show in the heap profile.
func save(path string, data *bytes.Buffer) error {
	defer func() { *data = bytes.Buffer{} }()
	return os.WriteFile(path, data.Bytes(), 0o644)
}
