package main

import (
	"bytes"
	"context"
	"encoding/json"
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

// asClient names the subject's figures as a client of a server, if joined is set.
func (s subject) asClient(joined bool) subject {
	if joined {
		return s + " client"
	}
	return s
}

// The ports are fixed, as the network namespace is the benchmark's own.
const (
	agentAddr  = "127.0.0.1:4646"
	serverAddr = "127.0.0.1:4647"
	consulPort = 8500
	consulAddr = "127.0.0.1:8500"
)

// agentCommand is all that differs between the subjects.
func (t *trial) agentCommand() *exec.Cmd {
	switch {
	case t.subject == nomad && t.joined:
		return t.nomadAgent("client", testenv.NomadClientConfig(serverAddr, "", t.dir), clientConfig)
	case t.subject == nomad:
		return must(testenv.NomadCommand(t.nomad, t.dir, consulAddr, ""))
	}
	cmd := exec.Command(t.work.runtime(), "agent", "--data-dir", t.path("data"), "--consul-addr", consulAddr, "--node-address", "127.0.0.1")
	cmd.Env = append(t.environment(), "TROUPE_DOCKER_HOST=unix://"+t.path("no-docker.sock"))
	if t.joined {
		cmd.Args, cmd.Env = append(cmd.Args, "--servers", serverAddr), append(cmd.Env, "TROUPE_RAW_EXEC_ENABLED=true", "TROUPE_CLUSTER_CPU_TOTAL_COMPUTE=100000")
	} else {
		cmd.Args = append(cmd.Args, "--http", agentAddr)
	}
	return cmd
}

func (t *trial) environment() []string {
	return []string{"PATH=" + os.Getenv("PATH"), "HOME=" + t.dir, "TMPDIR=" + t.dir}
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
		err := attempt(func() { t.agent.get("/v1/nodes", &nodes) })
		return err == nil && len(nodes) == 1 && nodes[0].Status == "ready"
	})
}

// client is a trial's HTTP client of an agent or of Consul.
type client struct {
	ctx         context.Context
	http        *http.Client
	addr, token string
}

func newClient(ctx context.Context, addr string) client {
	return client{ctx: ctx, addr: addr, http: &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: submitters, DisableCompression: true}}}
}

func (c client) open(method, path string, body []byte) io.ReadCloser {
	request := must(http.NewRequestWithContext(c.ctx, method, "http://"+c.addr+path, bytes.NewReader(body)))
	if c.token != "" {
		request.Header.Set("X-Nomad-Token", c.token)
	}
	response := must(c.http.Do(request))
	if response.StatusCode != http.StatusOK {
		defer response.Body.Close()
		text, _ := io.ReadAll(response.Body)
		failf("%s %s: %s: %s", method, path, response.Status, text)
	}
	return response.Body
}

// send reads the answer to its end, and drops it.
func (c client) send(method, path string, body []byte) {
	answer := c.open(method, path, body)
	defer answer.Close()
	must(io.Copy(io.Discard, answer))
}

func (c client) get(path string, into any) {
	answer := c.open(http.MethodGet, path, nil)
	defer answer.Close()
	check(json.NewDecoder(answer).Decode(into))
}
