package cluster

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	consulapi "github.com/hashicorp/consul/api"
	"github.com/hashicorp/nomad/api"

	"github.com/troupe/troupe/internal/test/testenv"
)

// onEachVersionWith is onEachVersion for servers whose config depends on other programs, which start first.
func onEachVersionWith(t *testing.T, test func(t *testing.T, hasIdentities bool, start func(config string) *rig)) {
	t.Parallel()
	for _, version := range testenv.NomadVersions {
		t.Run(version, func(t *testing.T) {
			if t.Parallel(); testenv.InNetns(t) {
				test(t, version != "1.6.3", func(config string) *rig {
					return &rig{t, testenv.StartNomadCluster(t, testenv.NomadOptions{Version: version, ACL: true, Config: config})}
				})
			}
		})
	}
}

// awaitFile returns a file of an allocation once it is not empty.
func (r *rig) awaitFile(n *node, alloc, path string) string {
	r.Helper()
	var text []byte
	testenv.Eventually(r, "there is a "+path, func() bool {
		text, _ = os.ReadFile(filepath.Join(n.DataDir, "alloc", alloc, path))
		return len(text) > 0
	})
	return strings.TrimSpace(string(text))
}

// expectUnrecorded checks that neither the log nor the journal has a token.
func (r *rig) expectUnrecorded(n *node, tokens ...string) {
	r.Helper()
	recorded := n.Agent.Output() + n.Must("replay", "-v", n.DataDir)
	for _, token := range tokens {
		if strings.Contains(recorded, token) {
			r.Errorf("the log or the journal has the token %s", token)
		}
	}
}

const vaultJob = `job %q {
	group "g" {
		task "t" {
			driver = "raw_exec"
			config {
				command = "/bin/sleep"
				args    = ["600"]
			}
			vault { %s }
			template {
				data        = "{{ with secret \"secret/db\" }}{{ .Data.data.password }}{{ end }}"
				destination = "local/password"
			}
		}
	}
}`

const vaultSecretBlock = `secret "db" {
	provider = "vault"
	path     = "secret/db"
	config { engine = "kv_v2" }
}
env { PASSWORD = "${secret.db.password}" }
template {
	data        = "{{ env \"PASSWORD\" }}"
	destination = "local/from-block"
}`

func TestVaultTokensComeFromTheCluster(t *testing.T) {
	onEachVersionWith(t, func(t *testing.T, hasIdentities bool, start func(string) *rig) {
		vault := testenv.StartVault(t, testenv.VaultOptions{})
		write := func(path string, data map[string]any) {
			_, err := vault.Client.Logical().Write(path, data)
			testenv.Check(t, err)
		}
		write("secret/data/db", map[string]any{"data": map[string]string{"password": "hunter2"}})
		write("sys/policies/acl/db", map[string]any{"policy": `path "secret/data/db" { capabilities = ["read"] }`})
		var r *rig
		block, wantPath := `policies = ["db"]`, "auth/token/create/cluster"
		if hasIdentities {
			r = start("vault {\n enabled = true\n default_identity {\n aud = [\"vault.io\"]\n ttl = \"1h\"\n}\n}")
			block, wantPath = `role = "db"`, "auth/workloads/login"
			write("sys/auth/workloads", map[string]any{"type": "jwt"})
			testenv.Eventually(t, "Vault has the servers' keys", func() bool {
				_, err := vault.Client.Logical().Write("auth/workloads/config", map[string]any{"jwks_url": r.Agents[0].URL + "/.well-known/jwks.json"})
				return err == nil
			})
			write("auth/workloads/role/db", map[string]any{
				"role_type": "jwt", "bound_audiences": "vault.io", "user_claim": "nomad_job_id", "bound_claims": map[string]string{"nomad_job_id": "reader"},
				"token_policies": "db", "token_period": "6s",
			})
		} else {
			write("auth/token/roles/cluster", map[string]any{"allowed_policies": "db", "orphan": true, "token_period": "6s"})
			r = start(fmt.Sprintf("vault {\n enabled = true\n address = %q\n token = %q\n create_from_role = \"cluster\"\n}", vault.Addr, vault.Token))
		}
		// The node has a token that could make any other, and must not use it.
		n := r.join("one", fmt.Sprintf("vault {\n address = %q\n token = %q\n jwt_auth_backend_path = \"workloads\"\n}", vault.Addr, vault.Token))
		reader := fmt.Sprintf(vaultJob, "reader", block)
		if hasIdentities { // Those servers know the secret block too.
			reader = strings.Replace(reader, "template {", vaultSecretBlock+"\ntemplate {", 1)
		}
		r.run(reader)
		alloc := r.awaitAllocs("reader", 1, "running")[0].ID
		if password := r.awaitFile(n, alloc, "t/local/password"); password != "hunter2" {
			t.Errorf("the template has %q", password)
		}
		token := r.awaitFile(n, alloc, "t/secrets/vault_token")
		testenv.Eventually(t, "the token is renewed", func() bool {
			found, err := vault.Client.Auth().Token().Lookup(token)
			if err != nil || found.Data["path"] != wantPath {
				t.Fatalf("the task's token is %+v (%v)", found, err)
			}
			return found.Data["last_renewal_time"] != nil
		})

		if hasIdentities {
			if password := r.awaitFile(n, alloc, "t/local/from-block"); password != "hunter2" {
				t.Errorf("the secret block has %q", password)
			}
			r.run(fmt.Sprintf(vaultJob, "stranger", block))
			n.Agent.Await(`waiting for a Vault token: auth/workloads/login: Vault refused the request: .*nomad_job_id`)

			// This token would outlive the test.
			write("auth/workloads/role/db", map[string]any{"role_type": "jwt", "bound_claims": map[string]string{"nomad_job_id": "stranger"}, "token_period": "1h"})
			token = r.awaitFile(n, r.awaitAllocs("stranger", 1, "running")[0].ID, "t/secrets/vault_token")
			r.nomad("job", "stop", "-detach", "stranger")
			testenv.Eventually(t, "the token is revoked", func() bool {
				_, err := vault.Client.Auth().Token().Lookup(token)
				return err != nil && strings.Contains(err.Error(), "bad token")
			})
		}
		r.expectUnrecorded(n, token)
	})
}

// loginConsul is a real Consul behind a stand-in for the JWT auth method that it is too old for.
type loginConsul struct {
	*testenv.Consul
	Addr   string
	Logins func() []string
}

func startLoginConsul(t *testing.T) *loginConsul {
	consul := testenv.StartConsul(t, testenv.ConsulOptions{ACL: true})
	newer := testenv.StartNewerConsul(t, consul, testenv.NewerConsulOptions{})
	return &loginConsul{consul, newer.Addr, newer.Logins}
}

// grant makes a policy, and returns a token that has it.
func (c *loginConsul) grant(t *testing.T, name, rules string) string {
	_, _, err := c.Client.ACL().PolicyCreate(&consulapi.ACLPolicy{Name: name, Rules: rules}, nil)
	testenv.Check(t, err)
	token, _, err := c.Client.ACL().TokenCreate(&consulapi.ACLToken{Policies: []*consulapi.ACLTokenPolicyLink{{Name: name}}}, nil)
	testenv.Check(t, err)
	return token.SecretID
}

const (
	readerRules = `agent_prefix "" { policy = "read" }
		node_prefix "" { policy = "read" }
		service_prefix "" { policy = "read" }`

	// consulJob has a Connect-native task, and a service whose check passes once there is a file.
	consulJob = `job "shop" {
		group "g" {
			update { min_healthy_time = "100ms" }
			network {
				port "http" {}
			}
			service {
				name = "api"
				port = "http"
				task = "t"
				connect { native = true }
			}
			task "t" {
				driver = "raw_exec"
				config {
					command = "/bin/sh"
					args    = ["-c", "echo $CONSUL_HTTP_TOKEN > $NOMAD_TASK_DIR/token; exec sleep 600"]
				}
				service {
					name = "web-${NOMAD_ALLOC_INDEX}"
					check {
						type     = "script"
						command  = "/bin/sh"
						args     = ["-c", "cd $NOMAD_TASK_DIR; test -e ready || { printf x >> failures; exit 2; }"]
						interval = "1s"
						timeout  = "10s"
					}
				}
				%s
			}
		}
	}`
)

// awaitGatedDeployment lets consulJob's check fail and then pass. It returns the allocation and its Connect token.
func (r *rig) awaitGatedDeployment(n *node, consul *loginConsul) (alloc, token string) {
	r.Helper()
	alloc = r.awaitAllocs("shop", 1, "running")[0].ID
	token = r.awaitFile(n, alloc, "t/local/token")
	self, _, err := consul.Client.ACL().TokenReadSelf(&consulapi.QueryOptions{Token: token})
	if err != nil || len(self.ServiceIdentities) != 1 || self.ServiceIdentities[0].ServiceName != "api" {
		r.Fatalf("the task's token is %+v (%v)", self, err)
	}
	testenv.Eventually(r, "the catalog has the failing check", func() bool {
		checks, _, _ := consul.Client.Health().Checks("web-0", nil)
		return len(checks) == 1 && checks[0].Status == consulapi.HealthCritical
	})
	// Without its check, the allocation would be healthy after a tenth of a second.
	testenv.Eventually(r, "the check has failed twice", func() bool { return len(r.awaitFile(n, alloc, "t/local/failures")) > 1 })
	r.awaitDeployment("shop", 0, api.DeploymentStatusRunning)
	testenv.Check(r, os.WriteFile(filepath.Join(n.DataDir, "alloc", alloc, "t/local/ready"), nil, 0o644))
	r.awaitDeployment("shop", 0, api.DeploymentStatusSuccessful)
	if checks, _, err := consul.Client.Agent().AgentHealthServiceByName("web-0"); checks != consulapi.HealthPassing {
		r.Errorf("the deployment has succeeded while the service is %s (%v)", checks, err)
	}
	return alloc, token
}

func TestConsulTokensComeFromTheCluster(t *testing.T) {
	onEachVersionWith(t, func(t *testing.T, hasIdentities bool, start func(string) *rig) {
		consul := startLoginConsul(t)
		if !hasIdentities {
			// Consul is the real one alone here. The node may write services, but make no tokens.
			r := start(fmt.Sprintf("consul {\n address = %q\n token = %q\n}", consul.Consul.Addr, consul.Token))
			own := consul.grant(t, "node", strings.Replace(readerRules, `service_prefix "" { policy = "read" }`, `service_prefix "" { policy = "write" }`, 1))
			n := r.join("one", "", "--consul-addr", consul.Consul.Addr, "--consul-token", own)
			r.run(fmt.Sprintf(consulJob, ""))
			_, token := r.awaitGatedDeployment(n, consul)
			r.expectUnrecorded(n, token)
			return
		}

		identity := "{\n aud = [\"consul.io\"]\n ttl = \"1h\"\n}"
		r := start(fmt.Sprintf("consul {\n service_identity %s\n task_identity %[1]s\n}", identity))
		consul.grant(t, "tasks", `key_prefix "shop/" { policy = "read" }`)
		put := func(value string) {
			_, err := consul.Client.KV().Put(&consulapi.KVPair{Key: "shop/motd", Value: []byte(value)}, nil)
			testenv.Check(t, err)
		}
		put("open")
		n := r.join("one", `consul { task_auth_method = "tasks" }`, "--consul-addr", consul.Addr, "--consul-token", consul.grant(t, "node", readerRules))
		r.run(fmt.Sprintf(consulJob, `consul {}
			template {
				data        = "{{ key \"shop/motd\" }}"
				destination = "local/motd"
				change_mode = "noop"
			}`))
		alloc, token := r.awaitGatedDeployment(n, consul)
		if motd := r.awaitFile(n, alloc, "t/local/motd"); motd != "open" {
			t.Errorf("the template has %q", motd)
		}
		r.expectUnrecorded(n, token)

		// The next agent goes on with the same tokens.
		n.Agent.Signal(os.Kill)
		n.Agent.Wait()
		put("closed")
		n.Agent = n.Agent.Again()
		testenv.Eventually(t, "the template follows its key", func() bool { return r.awaitFile(n, alloc, "t/local/motd") == "closed" })
		if got, want := consul.Logins(), []string{"nomad-workloads api", "nomad-workloads api", "nomad-workloads web-0", "tasks t"}; !slices.Equal(got, want) {
			t.Errorf("the logins are %q, and should be %q", got, want)
		}

		r.nomad("job", "stop", "-detach", "shop")
		testenv.Eventually(t, "its services are gone, and its tokens logged out", func() bool {
			tokens, _, err := consul.Client.ACL().TokenList(nil)
			services, _, _ := consul.Client.Catalog().Services(nil)
			return err == nil && len(services) == 1 && !slices.ContainsFunc(tokens, func(token *consulapi.ACLTokenListEntry) bool { return token.Description == "login" })
		})
	})
}
