package cli_test

import (
	"bufio"
	"errors"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/troupe/troupe/internal/test/testenv"
)

// fullPipe returns a pipe that takes no more until it is read.
func fullPipe(t *testing.T) (read, write *os.File) {
	t.Helper()
	read, write, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { read.Close(); write.Close() })
	_ = write.SetWriteDeadline(time.Now().Add(200 * time.Millisecond))
	if _, err := write.WriteString(strings.Repeat("\n", 4<<20)); !errors.Is(err, os.ErrDeadlineExceeded) {
		t.Fatal(err)
	}
	return read, write
}

func TestAnAgentWhoseLogIsNotReadWorksAndEnds(t *testing.T) {
	r := newHarness(t)
	_, write := fullPipe(t)
	cmd := r.Command("agent", "--data-dir", r.DataDir)
	cmd.Stderr = write
	agent := r.Launch(cmd)
	testenv.Eventually(t, "the agent answers", func() bool { return r.Run("status").Code == 0 })
	r.Must("run", shellJob{name: "web", script: forever, group: quickly}.file(r))
	r.Must("stop", "--purge", "web")
	agent.Stop().Expect(0)
}

func TestAnAgentSaysHowManyLinesItsLogHasDropped(t *testing.T) {
	r := newHarness(t)
	read, write := fullPipe(t)
	cmd := r.Command("agent", "--data-dir", r.DataDir, "--log-format", "json")
	cmd.Stderr = write
	agent := r.Launch(cmd)
	write.Close()
	testenv.Eventually(t, "the agent answers", func() bool { return r.Run("status").Code == 0 })
	// Each allocation logs the name of the program that is missing.
	loud := r.File("loud.hcl", `job "loud" {
		type = "batch"
		group "g" {
			reschedule { attempts = 0 }
			count = 20
			task "t" {
				driver = "raw_exec"
				config { command = "/`+strings.Repeat("missing/", 8000)+`" }
			}
		}
	}`)
	r.Run("run", "--detach", loud).Expect(0)
	r.Until(`dead|failed`, "status")
	_ = read.SetReadDeadline(time.Now().Add(time.Minute))
	lines, kept := bufio.NewScanner(read), 0
	lines.Buffer(nil, 1<<20)
	for lines.Scan() && !strings.Contains(lines.Text(), `"dropped":`) {
		kept += len(lines.Bytes())
	}
	if !strings.Contains(lines.Text(), `"level":"warn"`) || kept > 3<<20 {
		t.Errorf("after %d bytes the log has %.200q (%v)", kept, lines.Text(), lines.Err())
	}
	agent.Stop().Expect(0)
}

func TestUpWhoseOutputIsNotReadRunsItsJobsAndEndsAtOneSignal(t *testing.T) {
	r := newHarness(t)
	_, write := fullPipe(t)
	job := shellJob{name: "web", script: "echo up; touch " + r.Dir + "/began; exec sleep 600"}.file(r)
	cmd := r.Command("up", "--http", "127.0.0.1:0", job) // It has the API's address to tell before any job starts.
	cmd.Stdout, cmd.Stderr = write, write
	up := r.Launch(cmd)
	testenv.Eventually(t, "the task runs", func() bool {
		_, err := os.Stat(r.Dir + "/began")
		return err == nil
	})
	up.Stop().Expect(0)
	r.ExpectNothingLeft()
}
