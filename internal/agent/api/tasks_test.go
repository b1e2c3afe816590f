package api

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/url"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/troupe/troupe/internal/test/testenv"
)

func TestFileRoutesServeNoSecretAndNothingOutside(t *testing.T) {
	r := newFixture(t, Options{})
	outside := filepath.Join(t.TempDir(), "outside")
	r.ok(os.WriteFile(outside, []byte("hunter2"), 0o600))
	alloc := r.start(script{id: "web", run: fmt.Sprintf(`printf hunter2 >secrets/key; cd local; printf 0123456789 >plain; mkfifo pipe
ln -s plain alias; ln -s loop loop; ln -s ../secrets/key link; ln -s ../secrets dir; ln -s %s out; echo ready; %s`, outside, idle)})
	r.shows("/v1/client/fs/logs/"+alloc+"?plain", "ready")
	at := func(route, path string) string {
		return "/v1/client/fs/" + route + "/" + alloc + "?follow=false&path=" + url.QueryEscape(path)
	}

	equal(t, "cat", r.want("GET", at("cat", "/t/local/alias"), "", 200), "0123456789")
	equal(t, "readat", r.want("GET", at("readat", "t/local/plain")+"&offset=2&limit=3", "", 200), "234")
	equal(t, "readat past the end", r.want("GET", at("readat", "t/local/plain")+"&offset=99&limit=-1", "", 200), "")
	r.want("GET", at("stream", "t/local/plain")+"&origin=end&offset=3", "", 200, `"Offset":10`, `"Data":"Nzg5"`)
	r.want("GET", at("stat", "t/local/plain"), "", 200, `"Size":10`, `"ContentType":"text/plain`)
	r.want("GET", at("ls", "/"), "", 200, `"Name":"alloc"`, `"Name":"t"`)
	r.want("GET", at("ls", "t/local/plain"), "", 400, "not a directory")
	r.want("GET", at("cat", "t/local"), "", 400, "not a regular file")
	r.want("GET", at("cat", "t/local/pipe"), "", 403)
	r.want("GET", at("cat", "t/local/nope"), "", 404)
	for _, path := range []string{"t/local/plain/below", "t/local/loop", "t/\x00", strings.Repeat("long", 100)} {
		if status, text := r.do("GET", at("cat", path), ""); status/100 != 4 {
			t.Errorf("%q: %d %s", path, status, text)
		}
	}

	for _, path := range []string{
		"t/secrets", "t/secrets/key", "/t//secrets/./key", "t/local/../secrets/key", "t/local/link", "t/local/dir/key",
		"t/local/out", "..", "../" + alloc + "/t/secrets/key", strings.Repeat("../", 20) + outside,
	} {
		for _, route := range []string{"cat", "readat", "stream", "ls", "stat"} {
			r.want("GET", at(route, path), "", 403)
		}
	}
}

// readUntil collects frames until their data and events end in want.
func readUntil(t *testing.T, frames *json.Decoder, want string) {
	t.Helper()
	for got := ""; !strings.HasSuffix(got, want); {
		var frame nomad.StreamFrame
		if err := frames.Decode(&frame); err != nil {
			t.Fatalf("%v after %q, waiting for %q", err, got, want)
		}
		got += string(frame.Data) + frame.FileEvent
	}
}

func TestAFollowedFileReportsGrowthTruncationAndDeletion(t *testing.T) {
	r := newFixture(t, Options{})
	alloc := r.start(script{id: "web", run: idle})
	path := filepath.Join(r.node.Info().AllocDir, alloc, "t", "local", "file")
	r.ok(os.WriteFile(path, []byte("first"), 0o600))
	frames := json.NewDecoder(r.open("GET", "/v1/client/fs/stream/"+alloc+"?path=t/local/file", "").Body)
	readUntil(t, frames, "first")
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_APPEND, 0)
	r.ok(err)
	defer file.Close()
	fmt.Fprint(file, "second")
	readUntil(t, frames, "second")
	r.ok(file.Truncate(2))
	readUntil(t, frames, "file truncatedfi")
	r.ok(os.Remove(path))
	readUntil(t, frames, "file deleted")
}

func TestFollowedLogsCrossARestartAndEndWithTheAllocation(t *testing.T) {
	r := newFixture(t, Options{})
	alloc := r.start(script{id: "web", run: "echo out; echo err >&2; " + idle})
	logs := "/v1/client/fs/logs/" + alloc
	r.shows(logs+"?plain&type=stderr", "err\n")
	frames := json.NewDecoder(r.open("GET", logs+"?follow=true", "").Body)
	readUntil(t, frames, "out\n")
	r.want("PUT", "/v1/client/allocation/"+alloc+"/restart", "", 200)
	readUntil(t, frames, "out\n")
	equal(t, "the tail", r.want("GET", logs+"?plain&origin=end&offset=6", "", 200), "t\nout\n")
	r.want("DELETE", "/v1/job/web", "", 200)
	for err := error(nil); !errors.Is(err, io.EOF); {
		r.ok(err)
		err = frames.Decode(&struct{}{})
	}
}

func (r *fixture) exec(ctx context.Context, alloc string, sizes chan nomad.TerminalSize, stdin io.Reader, stdout, stderr io.Writer, command ...string) (int, error) {
	return r.Allocations().Exec(ctx, &nomad.Allocation{ID: alloc, NodeID: r.node.Info().ID}, "t", sizes != nil, command, stdin, stdout, stderr, sizes, nil)
}

func TestExecCarriesInputOutputAndTheExitCode(t *testing.T) {
	r := newFixture(t, Options{})
	alloc := r.start(script{id: "web", run: idle})
	input := strings.Repeat("0123456789", 30_000)
	var stdout, stderr bytes.Buffer
	code, err := r.exec(r.ctx, alloc, nil, strings.NewReader(input), &stdout, &stderr, "/bin/sh", "-c", "cat; echo $NOMAD_TASK_NAME >&2; exit 3")
	r.ok(err)
	equal(t, "the exit code", code, 3)
	equal(t, "stdout is stdin", stdout.String() == input, true)
	equal(t, "stderr", stderr.String(), "t\n")

	sizes := make(chan nomad.TerminalSize, 1)
	sizes <- nomad.TerminalSize{Height: 31, Width: 97}
	keyboard, typing := io.Pipe()
	defer typing.Close()
	code, err = r.exec(r.ctx, alloc, sizes, keyboard, io.Discard, io.Discard, "/bin/sh", "-c", `until [ "$(stty size)" = "31 97" ]; do sleep 0.02; done; exit 4`)
	r.ok(err)
	equal(t, "the exit code on a terminal", code, 4)

	stderr.Reset()
	_, err = r.exec(r.ctx, alloc, nil, strings.NewReader(""), io.Discard, &stderr, "/no/such/"+strings.Repeat("é", 80)+"/program")
	wantText(t, "the error", fmt.Sprint(err), "/no/such/")
	wantText(t, "stderr", stderr.String(), "/program")
	r.streamsOpen(0)
}

func TestExecEndsWhenItsClientLeaves(t *testing.T) {
	r := newFixture(t, Options{})
	alloc := r.start(script{id: "web", run: idle})
	ctx, leave := context.WithCancel(r.ctx)
	defer leave()
	printed, stdout := io.Pipe()
	go func() {
		_, err := r.exec(ctx, alloc, nil, strings.NewReader(""), stdout, io.Discard, "/bin/sh", "-c", "echo $$; "+idle)
		stdout.CloseWithError(err)
	}()
	var line string
	_, err := fmt.Fscanln(printed, &line)
	r.ok(err)
	pid, err := strconv.Atoi(line)
	r.ok(err)
	leave()
	testenv.Eventually(t, "the end of the command", func() bool { return syscall.Kill(pid, 0) != nil })
	r.streamsOpen(0)
}
