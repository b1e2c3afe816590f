// Command task is task.c for a machine without a C compiler.
package main

import (
	"fmt"
	"os"
	"os/signal"
	"syscall"
	"time"
)

func main() {
	signals := make(chan os.Signal, 8)
	signal.Notify(signals, syscall.SIGHUP, syscall.SIGINT, syscall.SIGTERM)
	fifo, err := os.OpenFile(os.Args[len(os.Args)-1], os.O_WRONLY, 0)
	if err != nil {
		fmt.Fprintln(os.Stderr, "usage: task FIFO:", err)
		os.Exit(1)
	}
	record := func(kind rune) { fmt.Fprintf(fifo, "%c %d %d\n", kind, os.Getpid(), time.Now().UnixNano()) }
	record('S')
	for <-signals == syscall.SIGHUP {
		record('H')
	}
	record('T')
}
