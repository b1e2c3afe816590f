package cli_test

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/troupe/troupe/internal/test/testenv"
)

func TestTasksOutliveTheAgent(t *testing.T) {
	r := newHarness(t)
	r.DataDir = filepath.Join(r.Dir, strings.Repeat("a long path ", 12), "däta")
	agent := r.Agent()
	r.Must("run", shellJob{name: "web", script: forever, group: quickly}.file(r))
	before := pids(t, r, "web")
	r.Run("agent").Expect(1, "in use|another")

	agent.Signal(syscall.SIGHUP)
	for _, signal := range []os.Signal{syscall.SIGTERM, os.Interrupt, os.Kill} {
		r.Must("status")
		agent.Signal(signal)
		if result := agent.Wait(); signal != os.Kill {
			result.Expect(0, "its tasks go on")
		}
		r.Run("status").Expect(4, "no agent answers at .*däta/agent.sock")
		agent = agent.Again()
		if after := pids(t, r, "web"); !slices.Equal(after, before) || syscall.Kill(before[0], 0) != nil {
			t.Fatalf("after %v, the task is process %v and not %v", signal, after, before)
		}
	}
}

func TestAnOrdinaryUsersCommandsFindTheirAgent(t *testing.T) {
	r := newHarness(t)
	r.Unprivileged()
	r.DataDir = filepath.Join(r.Dir, ".local/state/troupe")
	r.Setenv("CONSUL_HTTP_TOKEN", "agents-secret")
	r.Setenv("TZ", "UTC")
	r.Launch(r.Command("agent", "--config", r.File("agent.hcl", `task_env { ADDED = "too" }`))).Await("the agent is ready")
	job := shellJob{name: "env", kind: "batch", script: "echo $TZ $ADDED $CONSUL_HTTP_TOKEN$TROUPE_ADDRESS."}.file(r)
	r.Launch(r.Command("run", job)).Wait().Expect(0)
	equal(t, r.Must("logs", "env"), "UTC too .\n")

	info, err := os.Stat(filepath.Join(r.DataDir, "agent.sock"))
	if err != nil || info.Mode().Perm() != 0o600 {
		t.Errorf("the socket: %v, %v", info, err)
	}
	if _, err := os.Stat(filepath.Join(r.DataDir, "token")); err == nil {
		t.Error("there is a token, although TCP is off")
	}
}

func TestTCPNeedsTheToken(t *testing.T) {
	r := newHarness(t)
	address, token := fmt.Sprintf("127.0.0.1:%d", testenv.FreePort(t)), filepath.Join(r.DataDir, "token")
	agent := r.Agent("--http", address)
	if info, err := os.Stat(token); err != nil || info.Mode() != 0o600 {
		t.Fatalf("the token's file: %v, %v", info, err)
	}
	r.Run("status", "--address", address).Expect(4, "needs a token")
	r.Run("status", "--address", address, "--token-file", r.File("wrong", "wrong")).Expect(4, "refuses the token")
	r.Run("status", "--address", address, "--data-dir", r.DataDir).Expect(0, "No jobs")

	content, _ := os.ReadFile(token)
	agent.Kill()
	certs := testenv.NewCerts(t)
	agent = r.Agent("--http", address, "--http-cert", certs.CertFile, "--http-key", certs.KeyFile)
	r.Setenv("TROUPE_TOKEN", string(content))
	r.Setenv("TROUPE_AGENT", "https://"+address)
	r.Run("status").Expect(4, "certificate")
	r.Setenv("TROUPE_CA_FILE", certs.CAFile)
	r.Must("run", shellJob{name: "box", script: forever, group: quickly}.file(r))
	equal(t, r.Must("exec", "box", "echo", "over TLS"), "over TLS\n")

	agent.Stop().Expect(0)
	if err := os.Chmod(token, 0o644); err != nil {
		t.Fatal(err)
	}
	r.Run("agent", "--http", address).Expect(1, "has mode 0644")
}

func TestAnAgentThatCannotServeSaysWhyAndEnds(t *testing.T) {
	r := newHarness(t)
	taken, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer taken.Close()
	r.Run("agent", "--http", taken.Addr().String()).Expect(1, "address already in use; choose another address with --http")
	r.Run("agent", "--config", r.File("bad.hcl", "\nconsul {\n  adress = \"x\"\n}\n")).Expect(1, `bad\.hcl:3: unknown key "consul.adress"; did you mean "address"\?`)
	r.ExpectNothingLeft()
}

func TestTheAgentTellsSystemdAndLogsJSON(t *testing.T) {
	r := newHarness(t)
	testenv.Binary(t, "consul")
	socket := filepath.Join(r.Dir, "notify")
	systemd, err := net.ListenPacket("unixgram", socket)
	if err != nil {
		t.Fatal(err)
	}
	defer systemd.Close()
	expect := func(want string) {
		t.Helper()
		state := make([]byte, 100)
		_ = systemd.SetReadDeadline(time.Now().Add(time.Minute))
		n, _, _ := systemd.ReadFrom(state)
		equal(t, string(state[:n]), want)
	}
	r.Setenv("NOTIFY_SOCKET", socket)
	agent := r.Start("agent", "--log-format", "json", "--dev-consul")
	expect("READY=1")
	r.Must("run", "--detach", example(t, "greeter"))
	r.Until("serving: Hello", "logs", "greeter")
	r.Must("stop", "greeter")
	log := agent.Stop().Expect(0, `"dev_consul":"127\.0\.0\.1:\d+"`, `"event":"Started"`).Stderr
	expect("STOPPING=1")
	for line := range strings.Lines(log) {
		if record := decode[struct{ Level, Time string }](t, line); record.Level == "" || record.Time == "" {
			t.Errorf("a record lacks its level or time: %s", line)
		}
	}
}
