package cli_test

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/troupe/troupe/internal/test/e2e"
	"github.com/troupe/troupe/internal/test/testenv"
)

func TestTokensWithRoles(t *testing.T) {
	r := newHarness(t)
	address := fmt.Sprintf("127.0.0.1:%d", testenv.FreePort(t))
	agent := r.Agent("--http", address)
	var secrets []string
	token := func(name string, flags ...string) func(args ...string) *e2e.Process {
		secret := r.Must(append([]string{"token", "create", name}, flags...)...)
		if !regexp.MustCompile(`^troupe_\w{26}\n$`).MatchString(secret) {
			t.Fatalf("the output is %q", secret)
		}
		secrets = append(secrets, strings.TrimSpace(secret))
		return func(args ...string) *e2e.Process {
			command := r.Command(args...)
			command.Env = append(command.Env, "TROUPE_AGENT="+address, "TROUPE_TOKEN="+strings.TrimSpace(secret))
			return r.Launch(command)
		}
	}
	metrics, reader := token("prometheus", "--role", "metrics"), token("ann", "--role", "read", "--ttl", "90d")
	confined, ci := token("intern", "--role", "deploy"), token("ci", "--role", "deploy", "--namespace", "team", "--allow-raw-exec")
	for _, alias := range []string{"--expiry", "--expires"} {
		r.Run("token", "create", "x", "--role", "read", alias, "soon").Expect(2, `--ttl is "soon"`)
	}
	r.Run("token", "create", "x").Expect(2, "needs a role")
	r.Run("token", "create", "x", "--role", "read", "--namespace", "").Expect(2, "--namespace is empty")
	r.Run("token", "create", "x", "--role", "read", "--ttl", "").Expect(2, "must be a duration")

	web := shellJob{name: "web", script: forever, group: quickly, task: `env { PLAIN = "marker" }`}.file(r)
	metrics("status").Wait().Expect(1, "needs the role read, deploy or admin")
	reader("run", web).Wait().Expect(1, `needs the role deploy or admin, and the token "ann" has the role read`)
	confined("run", web).Wait().Expect(1, "has not been allowed raw_exec")
	ci("token", "list").Wait().Expect(1, "needs the role admin")
	ci("run", web).Wait().Expect(0, "web@team")
	ci("var", "put", "a", "b=c").Wait().Expect(0)
	ci("var", "list").Wait().Expect(0, "^a +team")
	ci("var", "list", "--namespace", "default").Wait().Expect(1, `limited to the namespace "team"`)
	ci("exec", "web", "sh", "-c", "echo $PLAIN").Wait().Expect(0, "marker")
	reader("exec", "web", "true").Wait().Expect(1, "needs the role deploy")

	agent.Await(`a token has made a request.* by=ci .*path=/v1/var/a`)
	agent.Kill()
	agent = r.Agent("--http", address)
	for command, pattern := range map[string]string{
		"status": "^web@team ", "status web": "submitted .* by ci", "why web": "web@team", "logs web": "up", "top": "web@team", "services": "",
		"history web": "^version 0, .* by ci", "events web": `version 0 submitted \(by ci\)`,
	} {
		reader(strings.Fields(command)...).Wait().Expect(0, pattern)
	}
	ci("restart", "web").Wait().Expect(0)
	r.Run("token", "list").Expect(0, `^ann +read +\* .* 2\d\d\d-`, `^ci +deploy, raw_exec +team .* never`)

	events, logs := reader("events", "--follow"), reader("logs", "--follow", "web")
	events.Await("submitted")
	logs.Await("up")
	r.Run("token", "revoke", "ann").Expect(0, "is revoked")
	events.Wait().Expect(4, "refuses the token")
	logs.Wait().Expect(4, "refuses the token")
	r.Run("token", "revoke", "ann").Expect(3, "no token")
	agent.Await("a token is revoked.* name=ann")
	backup, restored := filepath.Join(r.Dir, "backup"), filepath.Join(r.Dir, "restored")
	r.Must("backup", backup)
	r.Must("restore", "--data-dir", restored, backup)
	agent.Stop().Expect(0)
	r.Run("replay", filepath.Join(r.DataDir, "journal")).Expect(0, `was asked for \(by ci\)`)

	file := filepath.Join(r.DataDir, "tokens.json")
	stored, _ := os.ReadFile(file)
	if info, err := os.Stat(file); err != nil || info.Mode() != 0o600 {
		t.Errorf("the file of the tokens: %v, %v", info, err)
	}
	if copied, _ := os.ReadFile(filepath.Join(restored, "tokens.json")); string(copied) != string(stored) {
		t.Errorf("the restored tokens are %q", copied)
	}
	for _, secret := range secrets {
		if strings.Contains(string(stored)+agent.Output(), secret) {
			t.Errorf("%s is in the file or in the log", secret)
		}
	}
}
