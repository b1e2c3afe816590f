// App is the task of the end-to-end tests. What it does is set by its environment:
//
//	NOMAD_ADDR_http  answer there with $VERSION and local/config, as last read: at the
//	                 start and on SIGHUP. The status is 500 if the answer holds "bad".
//	LISTEN           answer here instead.
//	TICK             print 1, 2, 3 and so on.
//	EAT              use 256 MiB of memory.
//	DOUBLES          make a file in this folder if the task already has a process.
//
// SIGUSR1 ends it with exit code 7. Given a file's name, it only adds a line to that.
package main

import (
	"bytes"
	"cmp"
	"fmt"
	"log"
	"net/http"
	"os"
	"os/signal"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"
	"time"
)

func main() {
	if len(os.Args) > 1 {
		old, _ := os.ReadFile(os.Args[1]) // there is none at first
		if err := os.WriteFile(os.Args[1], append(old, '\n'), 0o644); err != nil {
			log.Fatal(err)
		}
		return
	}
	signals := make(chan os.Signal, 8)
	signal.Notify(signals, syscall.SIGHUP, syscall.SIGUSR1)
	local := os.Getenv("NOMAD_TASK_DIR")
	if doubles := os.Getenv("DOUBLES"); doubles != "" && !alone(local) {
		log.Fatal("the task runs twice; ", os.WriteFile(filepath.Join(doubles, os.Getenv("NOMAD_ALLOC_ID")), nil, 0o644))
	}
	var answer atomic.Pointer[string]
	read := func() {
		config, _ := os.ReadFile(filepath.Join(local, "config")) // a job may have none
		answer.Store(new(strings.TrimSpace(os.Getenv("VERSION") + " " + string(config))))
	}
	read()
	if address := cmp.Or(os.Getenv("LISTEN"), os.Getenv("NOMAD_ADDR_http")); address != "" {
		go serve(address, &answer)
	}
	if os.Getenv("TICK") != "" {
		go tick()
	}
	if os.Getenv("EAT") != "" {
		fmt.Println(bytes.Count(bytes.Repeat([]byte{1}, 256<<20), []byte{1}))
	}
	for received := range signals {
		if received == syscall.SIGUSR1 {
			os.Exit(7)
		}
		fmt.Fprintln(os.Stderr, "reloading")
		read()
	}
}

// alone takes a lock that lasts as long as the process.
func alone(dir string) bool {
	fd, err := syscall.Open(dir, syscall.O_RDONLY, 0)
	if err != nil {
		log.Fatal(err)
	}
	return syscall.Flock(fd, syscall.LOCK_EX|syscall.LOCK_NB) == nil
}

func serve(address string, answer *atomic.Pointer[string]) {
	log.Fatal(http.ListenAndServe(address, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		text := *answer.Load()
		if strings.Contains(text, "bad") {
			w.WriteHeader(http.StatusInternalServerError)
		}
		fmt.Fprint(w, text)
	})))
}

func tick() {
	for n := 1; ; n++ {
		fmt.Println(n)
		time.Sleep(20 * time.Millisecond)
	}
}
