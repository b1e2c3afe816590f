package main

import (
	"net"
	"os"
	"runtime"
	"slices"
	"testing"

	"github.com/troupe/troupe/internal/test/testenv"
)

func TestAProcessIsFoundAndMeasured(t *testing.T) {
	testenv.Require(t, runtime.GOOS == "linux", "Linux, for /proc")
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	for range 2 {
		conn, err := net.Dial("tcp", listener.Addr().String())
		if err != nil {
			t.Fatal(err)
		}
		defer conn.Close()
	}
	self := slices.DeleteFunc(listProcesses(), func(p process) bool { return p.PID != os.Getpid() })
	if program, _ := os.Executable(); len(self) != 1 || self[0].program != program {
		t.Fatalf("found %+v", self)
	}
	if pss, cpu := self[0].pss(), self[0].cpu(); pss < 1<<20 || pss > 1<<30 || cpu <= 0 {
		t.Errorf("it has %.0f bytes and has used %v", pss, cpu)
	}
	port := uint64(listener.Addr().(*net.TCPAddr).Port)
	if own, others := connections(self, port), connections(nil, port); own != 2 || others != 0 {
		t.Errorf("it has %d connections, and no process has %d", own, others)
	}
}
