package templates_test

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"testing"

	consulapi "github.com/hashicorp/consul/api"
	nomad "github.com/hashicorp/nomad/api"

	"github.com/troupe/troupe/e2e/internal/operator"
	"github.com/troupe/troupe/internal/agent/api"
	"github.com/troupe/troupe/internal/sys/sock"
	"github.com/troupe/troupe/internal/test/testenv"
)

func TestATaskLogsInToVaultOnANodeThatHasNoToken(t *testing.T) {
	n := newNode(t)
	v := vault{testenv.StartVault(t, testenv.VaultOptions{}), t}
	v.write("sys/policies/acl/app", fields{"policy": `path "secret/data/app" { capabilities = ["read"] }`})
	v.write("secret/data/app", fields{"data": fields{"password": "first-of-v2"}})
	address := fmt.Sprint("127.0.0.1:", testenv.FreePort(t))
	n.Boot(fmt.Sprintf("log { level = \"trace\" }\nhttp { address = %q }\nidentity { issuer = \"http://%[1]s\" }\nvault { address = %q }", address, v.Addr))
	deploy := func(id, more string) {
		n.Deploy(operator.Spec{ID: id, Task: "vault { role = \"app\" }\n" + template("secrets/password", readsV2) +
			secretBlock("s", "vault", "secret/app", `engine = "kv_v2"`) + "env { PASSWORD = \"${secret.s.password}\" }\n" + more})
	}
	reads := func(id string) (api.Alloc, string) {
		alloc := n.Running(id, 1)[0]
		awaitFile(t, n, alloc, "main/secrets/password", "first-of-v2")
		expectEnv(t, alloc, "PASSWORD=first-of-v2")
		return alloc, n.Read(alloc, "main/secrets/vault_token")
	}
	role := func(period string) {
		v.write("auth/jwt-nomad/role/app", fields{
			"role_type": "jwt", "bound_audiences": []string{"vault.io", "prod"}, "user_claim": "nomad_job_id", "token_policies": "app", "token_period": period,
			"bound_claims":   fields{"nomad_namespace": "default", "nomad_job_id": []string{"app", "later"}, "nomad_task": "main"},
			"claim_mappings": fields{"sub": "sub", "/aud": "aud"},
		})
	}

	// The task says what Vault still lacks.
	deploy("app", "")
	n.Says("app", "Vault has no auth method there")
	v.write("sys/auth/jwt-nomad", fields{"type": "jwt"})
	v.write("auth/jwt-nomad/config", fields{"jwks_url": "http://" + address + api.PathJWKS, "bound_issuer": "http://" + address})
	n.Says("app", "could not be found; create that role")
	role("6s")
	first, token := reads("app")
	lookUp := func(token string) fields { return v.write("auth/token/lookup", fields{"token": token}).Data }
	if meta := fmt.Sprint(lookUp(token)["meta"]); meta != "map[aud:vault.io role:app sub:global:default:app:g:main:vault_default]" {
		t.Errorf("the login has %s", meta)
	}
	deploy("stranger", "")
	n.Says("stranger", "auth/jwt-nomad/login: Vault refused the request: .*nomad_job_id")
	n.Stop("stranger")

	// Vault has cached the first key, and must follow to one that the next agent signs with.
	n.Run("keyring", "rotate").Expect(0, "is active")
	n.Agent.Signal(syscall.SIGKILL)
	n.Agent.Wait()
	log := n.Agent.Output()
	n.Again()
	n.Run("keyring", "list").Expect(0, ` inactive .*\n.* active `)
	role("1h")
	deploy("later", "identity {\nname = \"vault_default\"\naud = [\"prod\"]\n}")
	_, later := reads("later")
	if meta := fmt.Sprint(lookUp(later)["meta"]); !strings.Contains(meta, "aud:prod") {
		t.Errorf("the login has %s", meta)
	}
	testenv.Eventually(t, "the first token is renewed", func() bool { return lookUp(token)["last_renewal_time"] != nil })
	n.Undisturbed(first)
	n.Stop("later")
	testenv.Eventually(t, "the token is revoked", func() bool {
		_, err := v.Client.Auth().Token().Lookup(later)
		return err != nil && strings.Contains(err.Error(), "bad token")
	})

	// A rollout asks with the rights that the successor will have, which the replica's token lacks.
	v.write("sys/policies/acl/more", fields{"policy": `path "secret/data/more" { capabilities = ["read"] }`})
	v.write("secret/data/more", fields{"data": fields{"password": "of-more"}})
	roll := func(role string) {
		n.Deploy(operator.Spec{ID: "app", Task: fmt.Sprintf("vault { role = %q }\nidentity {\nname = \"vault_default\"\naud = [\"next\"]\n}\n", role) +
			secretBlock("s", "vault", "secret/more", `engine = "kv_v2"`) + `env { PASSWORD = "${secret.s.password}" }`})
	}
	roll("typo")
	n.Until(`could not start its new version: .*"typo" could not be found`, "why", "app")
	n.Undisturbed(first)
	v.write("auth/jwt-nomad/role/app", fields{"role_type": "jwt", "token_policies": "app,more", "bound_audiences": "next", "bound_claims": fields{"vault_role": "app"}})
	roll("app")
	expectEnv(t, n.Await("app", "the successor", func(j operator.Job) bool { return j.Runs(1) && j.Live()[0].ID != first.ID }).Live()[0], "PASSWORD=of-more")
	testenv.Eventually(t, "only the root's token and the successor's", func() bool {
		list, err := v.Client.Logical().List("auth/token/accessors")
		return err == nil && len(list.Data["keys"].([]any)) == 2
	})
	role("1h")

	// Keys that Vault cannot fetch hold a task up, and discovery leads to the right ones.
	gone := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, `{"keys": []}`) }))
	v.write("auth/jwt-nomad/config", fields{"jwks_url": gone.URL})
	gone.Close()
	deploy("later", "")
	n.Says("later", "Vault cannot fetch the signing keys")
	v.write("auth/jwt-nomad/config", fields{"oidc_discovery_url": "http://" + address})
	reads("later")
	expectNoLeak(t, n, log, token, later, "first-of-v2", "of-more", "eyJhbGci")
}

func TestTheTaskAPIGivesATaskOnlyItsOwnRights(t *testing.T) {
	n := newNode(t)
	address := fmt.Sprint("127.0.0.1:", testenv.FreePort(t))
	n.Boot(fmt.Sprintf("http { address = %q }\nvariable_grant {\njob = \"app\"\npaths = [\"shared/*\"]\n}", address))
	for _, path := range []string{"nomad/jobs/app", "nomad/jobs/other", "shared/db"} {
		_, _, err := n.API.Variables().Create(&nomad.Variable{Path: path, Items: nomad.VariableItems{"k": "of " + path}}, nil)
		operator.Check(t, err)
	}
	n.Deploy(operator.Spec{ID: "plain", Task: template("local/var", `{{ range nomadVarList }}{{ .Path }}{{ end }}.`)})
	n.Running("plain", 1)
	if keys := n.Must("keyring", "list", "--json"); strings.TrimSpace(keys) != "[]" {
		t.Errorf("a job without an identity has made the keys %s", keys)
	}

	const identities = "identity {\nenv = true\nfile = true\n}\nidentity {\nname = \"aws\"\naud = [\"sts\"]\nttl = \"2s\"\nfile = true\n}\n"
	n.Deploy(operator.Spec{ID: "app", Task: identities + "service {\nname = \"web\"\nprovider = \"nomad\"\nport = \"http\"\n}"})
	n.Deploy(operator.Spec{ID: "other", Task: identities})
	alloc, other := n.Running("app", 1)[0], n.Running("other", 1)[0]
	own, aws, others := n.Read(alloc, "main/secrets/nomad_token"), n.Read(alloc, "main/secrets/nomad_aws.jwt"), n.Read(other, "main/secrets/nomad_token")
	socket := n.Path(alloc, "main/secrets/api.sock")
	if environ := operator.Proc(operator.MainTask(alloc).PID, "environ"); !strings.Contains(environ, "NOMAD_TOKEN="+own) || !strings.Contains(environ, "NOMAD_UNIX_ADDR=unix://"+socket) {
		t.Errorf("the environment is %q", environ)
	}
	client := &http.Client{Transport: &http.Transport{
		DisableKeepAlives: true, DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) { return sock.Dial(ctx, socket) },
	}}
	ask := func(token, request string, want ...string) {
		t.Helper()
		method, path, _ := strings.Cut(request, " ")
		operator.Eventually(t, func() error {
			r, _ := http.NewRequestWithContext(t.Context(), method, "http://localhost"+path, nil)
			r.Header.Set("Authorization", "Bearer "+token)
			response, err := client.Do(r)
			if err != nil {
				return err
			}
			defer response.Body.Close()
			body, _ := io.ReadAll(response.Body)
			got := response.Status + string(body)
			lacks := func(text string) bool { // or has one that begins with !
				text, unwanted := strings.CutPrefix(text, "!")
				return strings.Contains(got, text) == unwanted
			}
			return operator.Want(!slices.ContainsFunc(want, lacks), "%s gave %s, want %q", request, got, want)
		})
	}
	ask(own, "GET /v1/var/nomad/jobs/app", "200", "of nomad/jobs/app")
	ask(own, "GET /v1/var/shared/db", "200", "of shared/db")
	ask(own, "GET /v1/vars?namespace=*", "nomad/jobs/app", "shared/db", "!other")
	ask(own, "GET /v1/service/web", "200", string(alloc.ID))
	for _, request := range []string{
		"GET /v1/var/nomad/jobs/other", "GET /v1/var/nomad/jobs/app?namespace=prod", "PUT /v1/var/nomad/jobs/app", "DELETE /v1/var/nomad/jobs/app",
		"GET /v1/jobs", "GET /v1/event/stream", "PUT " + api.PathRotateKey,
	} {
		ask(own, request, "403 Forbidden")
	}
	ask("", "GET /v1/services", "401")
	ask(aws, "GET /v1/services", "403", "audience")
	ask(others, "GET /v1/var/nomad/jobs/other", "200")
	n.Stop("other")
	ask(others, "GET /v1/var/nomad/jobs/other", "403", "has ended")

	// Nomad's command manages the keys. The task keeps its token through a rotation and a new agent.
	keyring := func(args ...string) string {
		cmd := exec.Command(testenv.Binary(t, "nomad-1.11.3"), append([]string{"operator", "root", "keyring"}, args...)...)
		cmd.Env = []string{"NOMAD_ADDR=unix://" + n.DataDir + "/agent.sock"}
		output, err := cmd.CombinedOutput()
		if err != nil {
			t.Fatalf("%v: %s", err, output)
		}
		return string(output)
	}
	old := strings.Fields(strings.Split(n.Must("keyring", "list"), "\n")[1])[0]
	if keyring("rotate", "-now"); !strings.Contains(keyring("list"), old[:8]+"  inactive") {
		t.Errorf("the keys are %s", keyring("list"))
	}
	n.Agent.Stop().Expect(0)
	log := n.Agent.Output()
	n.Again()
	ask(own, "GET /v1/var/nomad/jobs/app", "200")
	testenv.Eventually(t, "a renewed token", func() bool { return n.Read(alloc, "main/secrets/nomad_aws.jwt") != aws })
	n.Undisturbed(alloc)

	// A token whose key has been removed is refused, and replaced by a restart.
	n.Run("keyring", "remove", old).Expect(1, "may still be valid")
	n.Must("keyring", "remove", "--force", old)
	ask(own, "GET /v1/services", "403", "no key of this node")
	n.Must("restart", "app")
	testenv.Eventually(t, "a new token", func() bool { return n.Read(alloc, "main/secrets/nomad_token") != own })
	ask(n.Read(alloc, "main/secrets/nomad_token"), "GET /v1/services", "200")
	expectNoLeak(t, n, log, "eyJhbGci")
}

func TestServicesAndTasksLogInToConsulIfTheNodeHasAuthMethods(t *testing.T) {
	n := newNode(t)
	consul := testenv.StartConsul(t, testenv.ConsulOptions{ACL: true})
	front := testenv.StartNewerConsul(t, consul, testenv.NewerConsulOptions{JWKS: func() ([]byte, error) { return n.Get(api.PathJWKS) }})
	acl := consul.Client.ACL()
	for name, rules := range map[string]string{
		"tasks": `key "greeting" { policy = "read" }`,
		"node":  "agent_prefix \"\" { policy = \"read\" }\nnode_prefix \"\" { policy = \"read\" }\nservice_prefix \"\" { policy = \"read\" }",
	} {
		_, _, err := acl.PolicyCreate(&consulapi.ACLPolicy{Name: name, Rules: rules}, nil)
		operator.Check(t, err)
	}
	reader, _, err := acl.TokenCreate(&consulapi.ACLToken{Policies: []*consulapi.ACLTokenPolicyLink{{Name: "node"}}}, nil)
	operator.Check(t, err)
	n.SetKey(consul, "greeting", "hello")
	n.Setenv("CONSUL_HTTP_ADDR", front.Addr)
	n.Boot(fmt.Sprintf("consul {\ntoken = %q\nservice_auth_method = \"services\"\ntask_auth_method = \"tasks\"\n}", reader.SecretID))

	// The node's token can neither register the service nor read the key.
	n.Deploy(operator.Spec{ID: "app", Task: "consul {}\nservice {\nname = \"web-${NOMAD_ALLOC_INDEX}\"\nport = \"http\"\n}\n" + template("local/out", `{{ key "greeting" }}`)})
	awaitFile(t, n, n.Running("app", 1)[0], "main/local/out", "hello")
	has := func(services, logins int) func() error {
		return func() error {
			registered, _ := consul.Client.Agent().Services()
			tokens, _, err := acl.TokenList(nil)
			tokens = slices.DeleteFunc(tokens, func(token *consulapi.ACLTokenListEntry) bool { return token.Description != "login" })
			return operator.Want(err == nil && len(registered) == services && len(tokens) == logins, "Consul has %d services and %d logins: %v", len(registered), len(tokens), err)
		}
	}
	operator.Eventually(t, has(1, 2))
	if logins := fmt.Sprint(front.Logins()); logins != "[services web-0 tasks main]" {
		t.Errorf("the logins are %s", logins)
	}
	n.Stop("app")
	operator.Eventually(t, has(0, 0))
}
