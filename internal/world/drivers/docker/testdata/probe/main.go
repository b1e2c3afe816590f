// Command probe is what the tests' containers run. Each argument is one step.
package main

import (
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"os/signal"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

func main() {
	for _, step := range os.Args[1:] {
		verb, arg, _ := strings.Cut(step, "=")
		n, _ := strconv.Atoi(arg)
		switch verb {
		case "say":
			fmt.Println(os.ExpandEnv(arg))
		case "warn":
			fmt.Fprintln(os.Stderr, arg)
		case "cat":
			content, err := os.ReadFile(arg)
			check(err)
			os.Stdout.Write(content)
		case "write":
			check(os.WriteFile(arg, []byte("written"), 0o644))
		case "append":
			path, line, _ := strings.Cut(arg, "=")
			file, err := os.OpenFile(path, os.O_WRONLY|os.O_APPEND, 0)
			check(err)
			fmt.Fprintln(file, line)
		case "echo":
			io.Copy(os.Stdout, os.Stdin)
		case "who":
			dir, _ := os.Getwd()
			host, _ := os.Hostname()
			var files syscall.Rlimit
			syscall.Getrlimit(syscall.RLIMIT_NOFILE, &files)
			fmt.Println(os.Getuid(), dir, host, files.Max)
		case "count":
			for i := range n {
				fmt.Println(i)
			}
		case "long":
			fmt.Print(strings.Repeat("x y", n), "\xff")
		case "fill":
			fmt.Print(strings.Repeat("a", n))
		case "await":
			for _, err := os.Stat(arg); err != nil; _, err = os.Stat(arg) {
				time.Sleep(5 * time.Millisecond)
			}
		case "rows":
			for size := new(unix.Winsize); int(size.Row) != n; time.Sleep(5 * time.Millisecond) {
				size, _ = unix.IoctlGetWinsize(1, unix.TIOCGWINSZ)
			}
		case "hup", "trap":
			signals := make(chan os.Signal, 1)
			signal.Notify(signals, syscall.SIGHUP, syscall.SIGINT, syscall.SIGQUIT, syscall.SIGTERM, syscall.Signal(37))
			fmt.Println("listening")
			fmt.Println(<-signals)
		case "ping":
			_, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM, unix.IPPROTO_ICMP)
			check(err)
		case "bind":
			_, err := net.Listen("tcp", arg)
			check(err)
		case "serve":
			listener, err := net.Listen("tcp", arg)
			check(err)
			for {
				conn, err := listener.Accept()
				check(err)
				fmt.Fprint(conn, "served")
				conn.Close()
			}
		case "dial":
			conn, err := net.Dial("tcp", arg)
			check(err)
			io.Copy(os.Stdout, conn)
		case "eat":
			var kept []string
			for range n {
				kept = append(kept, strings.Repeat("x", 1<<20))
			}
			fmt.Println(len(kept))
		case "child":
			fmt.Println(exec.Command("/probe", arg).Run())
		case "exit":
			os.Exit(n)
		}
	}
}

func check(err error) {
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}
