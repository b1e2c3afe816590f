package main

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"strings"
	"syscall"

	"github.com/troupe/troupe/internal/sys/subprocess"
	"github.com/troupe/troupe/internal/test/testenv"
)

// subject is a runtime that is measured.
type subject string

const (
	troupe subject = "troupe"
	nomad  subject = "nomad"
)

// The ports are fixed, as the network namespace is the benchmark's own.
const (
	agentAddr  = "127.0.0.1:4646"
	consulPort = 8500
	consulAddr = "127.0.0.1:8500"
)

// agentCommand is all that differs between the subjects.
func (t *trial) agentCommand() *exec.Cmd {
	if t.subject == nomad {
		return must(testenv.NomadCommand(t.nomad, t.dir, consulAddr, ""))
	}
	cmd := exec.Command(t.work.runtime(), "agent", "--data-dir", t.path("data"), "--http", agentAddr, "--consul-addr", consulAddr, "--node-address", "127.0.0.1")
	cmd.Env = []string{"PATH=" + os.Getenv("PATH"), "HOME=" + t.dir, "TMPDIR=" + t.dir, "TROUPE_DOCKER_HOST=unix://" + t.path("no-docker.sock")}
	return cmd
}

// startAgent returns once the agent's node would take the job.
func (t *trial) startAgent() {
	cmd := t.agentCommand()
	// A file, because a pipe would have this process working while the agent is timed.
	logFile := must(os.OpenFile(t.path("agent.log"), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600))
	defer logFile.Close()
	cmd.Stdout, cmd.Stderr, cmd.SysProcAttr = logFile, logFile, &syscall.SysProcAttr{Setsid: true}
	t.agentProcess = must(subprocess.Start(cmd))
	t.until("the agent is ready", func() bool {
		if !t.agentProcess.Running() {
			failf("it has ended: %s", cmd.ProcessState)
		}
		t.agent.token = strings.TrimSpace(readFile(t.path("data/token")))
		var nodes []struct{ Status string }
		return t.agent.get(t.ctx, "/v1/nodes", &nodes) == nil && len(nodes) == 1 && nodes[0].Status == "ready"
	})
}

// client is an HTTP client of an agent or of Consul.
type client struct {
	http        *http.Client
	addr, token string
}

func newClient(addr string) client {
	return client{addr: addr, http: &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: submitters, DisableCompression: true}}}
}

func (c client) open(ctx context.Context, method, path string, body []byte) (io.ReadCloser, error) {
	request, err := http.NewRequestWithContext(ctx, method, "http://"+c.addr+path, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	if c.token != "" {
		request.Header.Set("X-Nomad-Token", c.token)
	}
	response, err := c.http.Do(request)
	if err != nil {
		return nil, err
	}
	if response.StatusCode != http.StatusOK {
		defer response.Body.Close()
		text, _ := io.ReadAll(response.Body)
		return nil, fmt.Errorf("%s %s: %s: %s", method, path, response.Status, text)
	}
	return response.Body, nil
}

// send reads the answer to its end, and drops it.
func (c client) send(ctx context.Context, method, path string, body []byte) error {
	answer, err := c.open(ctx, method, path, body)
	if err != nil {
		return err
	}
	defer answer.Close()
	_, err = io.Copy(io.Discard, answer)
	return err
}

func (c client) get(ctx context.Context, path string, into any) error {
	answer, err := c.open(ctx, http.MethodGet, path, nil)
	if err != nil {
		return err
	}
	defer answer.Close()
	return json.NewDecoder(answer).Decode(into)
}
