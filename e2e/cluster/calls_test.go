package cluster

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/creack/pty"
	"github.com/hashicorp/nomad/api"

	"github.com/troupe/troupe/internal/test/testenv"
)

// calledJob's task writes more than one log file, and then tells of each start and signal.
const calledJob = `job "called" {
	group "g" {
		network {
			port "closed" {}
		}
		service {
			provider = "nomad"
			name     = "called"
			port     = "closed"
			check {
				name     = "listens"
				type     = "tcp"
				interval = "1s"
				timeout  = "1s"
			}
		}
		task "t" {
			driver = "raw_exec"
			identity { env = true }
			logs { max_file_size = 1 }
			config {
				command = "/bin/sh"
				args = ["-c", <<-END
					trap 'echo signalled' USR1
					[ -e local/file ] || { seq 200000; printf 'one\ntwo\n' >local/file; }
					echo hunter2 >secrets/key; ln -sf ../secrets/key local/link
					echo complaint >&2; echo started
					while :; do sleep 1 & wait; done
				END
				]
			}
			%s
		}
	}
}`

// oneTaskJob is a job of one task t.
func oneTaskJob(id, kind, driver, script string) string {
	return fmt.Sprintf(`job %q {
		type = %q
		group "g" {
			task "t" {
				driver = %q
				config {
					command = "/bin/sh"
					args    = ["-c", %q]
				}
			}
		}
	}`, id, kind, driver, script)
}

// caller uses an allocation through a server.
type caller struct {
	*rig
	node   *node
	server *testenv.NomadAgent
	alloc  *api.Allocation
}

func (c caller) command(args ...string) *exec.Cmd {
	cmd := c.Command(args...)
	cmd.Env = append(cmd.Env, "NOMAD_ADDR="+c.server.URL)
	return cmd
}

// shows runs the nomad command until it exits with a code, and with output that matches.
func (c caller) shows(code int, pattern string, args ...string) string {
	c.Helper()
	var out []byte
	if !testenv.Poll(func() bool {
		cmd := c.command(args...)
		out, _ = cmd.CombinedOutput()
		return cmd.ProcessState.ExitCode() == code && regexp.MustCompile(pattern).Match(out)
	}) {
		c.Fatalf("nomad %s does not give %d and %q:\n%s", strings.Join(args, " "), code, pattern, out[max(0, len(out)-2000):])
	}
	return string(out)
}

// start runs a job, and returns a caller for its allocation once that is in a state.
func (c caller) start(id, text, state string) caller {
	c.Helper()
	c.run(text)
	alloc, _, err := c.Client.Allocations().Info(c.awaitAllocs(id, 1, state)[0].ID, nil)
	testenv.Check(c, err)
	c.alloc = alloc
	return c
}

func (c caller) allocDir() string { return filepath.Join(c.node.DataDir, "alloc", c.alloc.ID) }

// get returns the body of a route below /v1/client, or the error. Servers send some errors with status 200.
func (c caller) get(token, route string) string {
	body, err := c.server.Client.Raw().Response("/v1/client/"+route, &api.QueryOptions{AuthToken: token})
	if err != nil {
		return err.Error()
	}
	defer body.Close()
	text, _ := io.ReadAll(body)
	return string(text)
}

// exec runs a script in the task with a token.
func (c caller) exec(token, script string) (string, error) {
	var out bytes.Buffer
	_, err := c.server.Client.Allocations().Exec(c.Context(), c.alloc, "t", false, []string{"/bin/sh", "-c", script},
		strings.NewReader(""), &out, io.Discard, nil, &api.QueryOptions{AuthToken: token})
	return out.String(), err
}

func TestTheServersReachAllocationsForTheirUsers(t *testing.T) {
	options := testenv.NomadOptions{ACL: true, TLS: true, Servers: 2, Config: `acl { token_min_expiration_ttl = "1ms" }`}
	onEachVersion(t, options, func(r *rig) {
		action := ""
		if r.Version != "1.6.3" {
			action = `action "greet" {
				command = "/bin/echo"
				args    = ["hello", "there"]
			}`
		}
		// The node is connected to the other server.
		c := caller{rig: r, node: r.join("one", `meta = { rack = "a", zone = "z" }`), server: r.Agents[1]}
		c = c.start("called", fmt.Sprintf(calledJob, action), "running")
		for _, check := range []func(){c.readsLogs, c.readsFiles, c.execs, c.describes, c.changesMeta, c.honoursTokens, c.showsPage, c.collects} {
			check()
		}
		if action != "" {
			c.shows(0, "hello there", "action", "-job=called", "-alloc="+c.alloc.ID, "-task=t", "-i=false", "greet")
			c.shows(1, `no action "wave"`, "action", "-job=called", "-alloc="+c.alloc.ID, "-task=t", "-i=false", "wave")
		}
		c.shows(1, "does not have the call", "monitor", "-node-id="+c.node.ID)
		if _, err := c.server.Client.Agent().Host("", c.node.ID, nil); !strings.Contains(fmt.Sprint(err), `does not have the call "Agent.Host"`) {
			c.Errorf("an unknown call gave %v", err)
		}
	})
}

func (c caller) readsLogs() {
	id := c.alloc.ID
	var want strings.Builder
	for i := range 200000 {
		fmt.Fprintln(&want, i+1)
	}
	if all := c.shows(0, "started\n$", "alloc", "logs", id); all != want.String()+"started\n" {
		c.Errorf("the log has %d bytes, not %d", len(all), want.Len()+len("started\n"))
	}
	c.shows(0, `t\.stdout\.1`, "alloc", "fs", id, "alloc/logs")
	c.shows(0, "^200000\nstarted\n$", "alloc", "logs", "-tail", "-n=2", id)
	c.shows(0, "^complaint\n$", "alloc", "logs", "-stderr", id)

	follower := c.node.Launch(c.command("alloc", "logs", "-f", "-tail", "-c=8", "-stdout", id))
	follower.Await("^started$")
	c.shows(0, "", "alloc", "signal", "-s=SIGUSR1", id)
	follower.Await("^signalled$")
	c.shows(0, "", "alloc", "restart", id)
	follower.Await("signalled\nstarted$")
	follower.Stop()
	c.shows(1, "not the name of a signal", "alloc", "signal", "-s=SIGNOPE", id)
}

func (c caller) readsFiles() {
	id := c.alloc.ID
	c.shows(0, `-rw\S+ +8 B .* file\n`, "alloc", "fs", id, "t/local")
	c.shows(0, `8 B .*text/plain.* file\n`, "alloc", "fs", "-stat", id, "t/local/file")
	c.shows(0, "^one\ntwo\n$", "alloc", "fs", id, "/t/local/file")
	c.shows(0, "^two\n$", "alloc", "fs", "-tail", "-n=1", id, "t/local/file")
	c.shows(1, "404", "alloc", "fs", id, "t/local/nope")

	if part := c.get(c.Token, "fs/readat/"+id+"?path=t/local/file&offset=2&limit=3"); part != "e\nt" {
		c.Errorf("three bytes of the file are %q", part)
	}
	for _, path := range []string{"t/secrets/key", "t/local/link", "t/local/../secrets/key", "../" + id + "/t/secrets/key"} {
		if got := c.get(c.Token, "fs/cat/"+id+"?path="+path); !regexp.MustCompile("never served|not inside").MatchString(got) {
			c.Errorf("%s gave %q", path, got)
		}
	}
	c.shows(1, "secret", "alloc", "fs", id, "t/secrets")

	follower := c.node.Launch(c.command("alloc", "fs", "-f", id, "t/local/file"))
	follower.Await("^two$")
	_, err := c.exec(c.Token, "echo three >>local/file")
	testenv.Check(c, err)
	follower.Await("^three$")
	follower.Stop()
}

func (c caller) execs() {
	id := c.alloc.ID
	var stdout, stderr bytes.Buffer
	input := strings.Repeat("0123456789", 150_000)
	cmd := c.command("alloc", "exec", "-t=false", id, "/bin/sh", "-c", "cat; echo $NOMAD_TASK_NAME >&2; exit 3")
	cmd.Stdin, cmd.Stdout, cmd.Stderr = strings.NewReader(input), &stdout, &stderr
	if err := cmd.Run(); cmd.ProcessState.ExitCode() != 3 || stdout.String() != input || stderr.String() != "t\n" {
		c.Errorf("exec gave %v, %d bytes and %q", err, stdout.Len(), &stderr)
	}
	c.shows(1, "/program", "alloc", "exec", "-i=false", id, "/no/such/"+strings.Repeat("long", 40)+"/program")

	cmd = c.command("alloc", "exec", "-t", id, "/bin/sh", "-c",
		`size() { until [ "$(stty size)" = "$1" ]; do sleep 0.05; done; }; size "31 97"; echo sized; size "40 120"; exit 4`)
	terminal, err := pty.StartWithSize(cmd, &pty.Winsize{Rows: 31, Cols: 97})
	testenv.Check(c, err)
	defer terminal.Close()
	defer time.AfterFunc(time.Minute, func() { _ = cmd.Process.Kill() }).Stop()
	var word string
	_, _ = fmt.Fscan(terminal, &word)
	testenv.Check(c, pty.Setsize(terminal, &pty.Winsize{Rows: 40, Cols: 120}))
	if err := cmd.Wait(); word != "sized" || cmd.ProcessState.ExitCode() != 4 {
		c.Errorf("exec on a terminal gave %q and %v", word, err)
	}

	leaver := c.node.Launch(c.command("alloc", "exec", "-i=false", id, "/bin/sh", "-c", "echo $$; exec sleep 600"))
	pid, _ := strconv.Atoi(leaver.Await(`^(\d+)\n`)[1])
	leaver.Signal(syscall.SIGKILL)
	testenv.Eventually(c, "the command has ended with its caller", func() bool { return syscall.Kill(pid, 0) != nil })
}

func (c caller) describes() {
	c.shows(0, `(?s)Name += +listens.*Status += +failure.*refused`, "alloc", "checks", c.alloc.ID)
	c.shows(0, `(?s)Memory Stats\n[^\n]*RSS[^\n]*\n[^\n]*[1-9][\d.]* [KM]iB.*CPU Stats`, "alloc", "status", "-stats", c.alloc.ID)
	c.shows(0, `(?s)Uptime += +\d.*CPU Stats.*Memory Stats\nTotal += +[1-9].*Disk Stats`, "node", "status", "-stats", c.node.ID)
}

func (c caller) changesMeta() {
	c.shows(0, "", "node", "meta", "apply", "-node-id="+c.node.ID, "-unset=zone", "rack=b", "disk.kind=ssd")
	c.shows(0, `(?s)Dynamic Meta\ndisk.kind += ssd\nrack += b\nzone += <unset>.*Static Meta.*rack += a\nzone += z`, "node", "meta", "read", "-node-id="+c.node.ID)
	testenv.Eventually(c, "the servers have the new meta", func() bool {
		node, _, err := c.Client.Nodes().Info(c.node.ID, nil)
		return err == nil && node.Meta["rack"] == "b" && node.Meta["zone"] == "" && node.Status == api.NodeStatusReady
	})
}

func (c caller) policy(name, rules string, job *api.JobACL) {
	_, err := c.Client.ACLPolicies().Upsert(&api.ACLPolicy{Name: name, Rules: rules, JobACL: job}, nil)
	testenv.Check(c, err)
}

// token returns once every server knows a new token, and so all that was written before it.
func (c caller) token(token api.ACLToken) string {
	token.Type = "client"
	made, _, err := c.Client.ACLTokens().Create(&token, nil)
	testenv.Check(c, err)
	for _, server := range c.Agents {
		testenv.Eventually(c, "the server has the token", func() bool {
			_, _, err := server.Client.ACLTokens().Info(made.AccessorID, &api.QueryOptions{AllowStale: true})
			return err == nil
		})
	}
	return made.SecretID
}

func (c caller) honoursTokens() {
	const both = `{ capabilities = ["alloc-exec", "alloc-node-exec"] }`
	for name, rules := range map[string]string{
		"write":    `namespace "default" { policy = "write" }`,
		"node":     `namespace "default" { capabilities = ["alloc-node-exec"] }`,
		"json":     `{"namespace": {"def*": {"policy": "write", "capabilities": ["alloc-node-exec"]}}, "node": {"policy": "read"}}`,
		"anywhere": `namespace "*" ` + both,
		"closer":   `namespace "def*" { policy = "write" }`,
		"other":    `namespace "other" ` + both,
		"tie":      `namespace "*fault" { policy = "deny" }` + "\n" + `namespace "defau*" ` + both,
		"deny":     `namespace "default" { policy = "deny" }`,
		"logs":     `namespace "default" { capabilities = ["read-logs"] }`,
	} {
		c.policy(name, rules, nil)
	}
	role, _, err := c.Client.ACLRoles().Create(&api.ACLRole{Name: "admin", Policies: []*api.ACLRolePolicyLink{{Name: "node"}}}, nil)
	testenv.Check(c, err)
	with := func(policies ...string) string { return c.token(api.ACLToken{Policies: policies}) }
	const allowed, byNode, byAny = "^ran\n<nil>$", "^[^\n]*lacks alloc-node-exec", "^[^\n]*(Permission denied|expired)"
	try := func(c caller, who, token, want string) {
		c.Helper()
		var out string
		var err error
		// A server that refuses a session itself sometimes closes it before it has sent the reason.
		testenv.Poll(func() bool {
			out, err = c.exec(token, "echo ran")
			return want != byAny || out != "" || !strings.Contains(fmt.Sprint(err), "unexpected EOF")
		})
		if !regexp.MustCompile(want).MatchString(out + fmt.Sprint(err)) {
			c.Errorf("exec by %s gave %q and %v, not %q", who, out, err, want)
		}
	}
	for policies, want := range map[string]string{
		"write": byNode, "write node": allowed, "write node gone": allowed, "json": allowed, "anywhere": allowed, "tie": allowed,
		"anywhere closer": byNode, "anywhere write": byNode, "write other": byNode, "node": byAny, "write node deny": byAny,
	} {
		try(c, policies, with(strings.Fields(policies)...), want)
	}
	try(c, "a role", c.token(api.ACLToken{Policies: []string{"write"}, Roles: []*api.ACLTokenRoleLink{{ID: role.ID}}}), allowed)
	try(c, "an expired token", c.token(api.ACLToken{Policies: []string{"anywhere"}, ExpirationTTL: time.Millisecond}), byAny)

	identity, err := c.exec(c.Token, "printf %s $NOMAD_TOKEN")
	if testenv.Check(c, err); identity == "" {
		c.Fatal("the task has no identity")
	}
	anonymous := c
	anonymous.server = &testenv.NomadAgent{}
	anonymous.server.Client, err = api.NewClient(&api.Config{Address: c.server.URL, TLSConfig: &api.TLSConfig{CACert: c.Certs.CAFile}})
	testenv.Check(c, err)
	defer anonymous.server.Client.Close()
	for _, step := range [][2]string{{`{ policy = "write" }`, byNode}, {both, allowed}, {`{ policy = "read" }`, byAny}} {
		c.policy("anonymous", `namespace "default" `+step[0], nil)
		c.policy("workload", `namespace "default" `+step[0], &api.JobACL{Namespace: "default", JobID: "called"})
		with("logs")
		try(anonymous, "nobody", "", step[1])
		try(c, "a task", identity, step[1])
	}

	// A task that does not see the host's files needs no more than the servers ask for.
	try(c.start("isolated", oneTaskJob("isolated", "service", "exec", "exec sleep 600"), "running"), "write, when isolated", with("write"), allowed)

	logs, reader := with("logs"), with("json")
	const refused = "Permission denied"
	for _, call := range []struct{ token, route, want string }{
		{logs, "fs/logs/" + c.alloc.ID + "?task=t&type=stderr&plain=true", "complaint"},
		{logs, "fs/cat/" + c.alloc.ID + "?path=alloc/logs/t.stderr.0", refused},
		{logs, "allocation/" + c.alloc.ID + "/stats", refused},
		{logs, "stats?node_id=" + c.node.ID, refused},
		{reader, "fs/ls/" + c.alloc.ID, `"Name":"alloc"`},
		{reader, "allocation/" + c.alloc.ID + "/stats", "RSS"},
		{reader, "stats?node_id=" + c.node.ID, "Uptime"},
		{reader, "metadata?node_id=" + c.node.ID, "rack"},
		{reader, "gc?node_id=" + c.node.ID, refused},
	} {
		if got := c.get(call.token, call.route); !strings.Contains(got, call.want) {
			c.Errorf("%s gave %q, not %q", call.route, got, call.want)
		}
	}
}

func (c caller) collects() {
	if got := c.get(c.Token, "allocation/"+c.alloc.ID+"/gc"); !strings.Contains(got, "only one that has ended") {
		c.Errorf("collecting a running allocation gave %q", got)
	}
	runs := filepath.Join(c.node.Dir, "runs")
	first := c.start("first", oneTaskJob("first", "batch", "raw_exec", "echo >>"+runs), "complete")
	second := c.start("second", oneTaskJob("second", "batch", "raw_exec", "echo >>"+runs), "complete")
	collect := func(route string, left ...bool) {
		c.Helper()
		if got := c.get(c.Token, route); got != "" {
			c.Errorf("%s gave %q", route, got)
		}
		for i, one := range []caller{first, second, c} {
			if _, err := os.Stat(one.allocDir()); (err == nil) != left[i] {
				c.Errorf("the directory of %s: %v", one.alloc.JobID, err)
			}
		}
	}
	collect("allocation/"+first.alloc.ID+"/gc", false, true, true)
	collect("gc?node_id="+c.node.ID, false, false, true)

	c.shows(1, `404 .*Unknown allocation`, "alloc", "fs", first.alloc.ID)
	c.shows(1, `404 .*Unknown allocation`, "alloc", "logs", first.alloc.ID)
	c.awaitAllocs("first", 1, "complete")
	if text, err := os.ReadFile(runs); len(text) != 2 {
		c.Errorf("two jobs have run %d times (%v)", len(text), err)
	}
}

func TestWithoutACLsAnybodyMayExec(t *testing.T) {
	onEachVersion(t, testenv.NomadOptions{}, func(r *rig) {
		c := caller{rig: r, node: r.join("one", ""), server: r.Agents[0]}
		c = c.start("open", oneTaskJob("open", "service", "raw_exec", "exec sleep 600"), "running")
		for _, token := range []string{"", "5f0c8e0e-0c0b-4a52-9d55-0d0c5a3e7b11"} {
			if out, err := c.exec(token, "echo ran"); out != "ran\n" || err != nil {
				r.Errorf("exec with the token %q gave %q and %v", token, out, err)
			}
		}
	})
}
