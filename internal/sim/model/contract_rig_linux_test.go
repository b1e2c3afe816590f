package model_test

import (
	"context"
	"errors"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hashicorp/consul/api"
	vaultapi "github.com/hashicorp/vault/api"
	"github.com/rs/zerolog"

	"github.com/troupe/troupe/driver"
	"github.com/troupe/troupe/internal/sim/model"
	"github.com/troupe/troupe/internal/state/secret"
	"github.com/troupe/troupe/internal/state/store"
	"github.com/troupe/troupe/internal/state/variables"
	"github.com/troupe/troupe/internal/sys/allocdir"
	"github.com/troupe/troupe/internal/test/testenv"
	"github.com/troupe/troupe/internal/world"
	"github.com/troupe/troupe/internal/world/consul"
	"github.com/troupe/troupe/internal/world/drivers"
	"github.com/troupe/troupe/internal/world/drivers/driverconfig"
	"github.com/troupe/troupe/internal/world/drivers/rawexec"
	"github.com/troupe/troupe/internal/world/host"
	"github.com/troupe/troupe/internal/world/identity"
	"github.com/troupe/troupe/internal/world/keeper"
	"github.com/troupe/troupe/internal/world/template"
	"github.com/troupe/troupe/internal/world/template/renderer"
	"github.com/troupe/troupe/internal/world/tokens"
	"github.com/troupe/troupe/internal/world/vault"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/effect"
	"github.com/troupe/troupe/messages/peer"
)

func TestMain(m *testing.M) {
	keeper.RunIfHelper()
	renderer.RunIfHelper()
	os.Exit(m.Run())
}

// target is what the contract needs of the simulated and of the live world.
type target interface {
	// begin starts an effect. The func gives its result, or nil if none comes in time.
	begin(effect.Effect) func(patience time.Duration) effect.Result
	forget(effect.DepID)
	restartAgent()

	setKey(key, value string) // an empty value deletes it
	setSecret(path, value string)
	stopConsul()
	startConsulEmpty()
	stopVault()
	// loseReply loses Vault's reply to the next request for a token.
	loseReply()
	// vaultTokens counts the tokens that Vault has made for tasks, and not revoked.
	vaultTokens() int
}

// programs are what the contract's tasks run, and how the model is told of each.
var programs = map[string]model.Behaviour{
	`{"command":"/bin/sleep","args":["600"]}`:      {},
	`{"command":"/bin/sh","args":["-c","exit 3"]}`: {ExitAfter: time.Millisecond, ExitCode: 3},
	`{"command":"/no/such/program"}`:               {FailStart: effect.Fatal},
}

type simulated struct {
	*model.Machine
	requests uint64
}

func newSimulated(c contract) *simulated {
	w := model.New(model.Options{Behave: func(e effect.StartTask) model.Behaviour { return programs[string(e.Config)] }})
	w.Consul.Facts.ACLs, w.Vault.ChildrenOnly, w.Node.Drivers = c.acls, c.childrenOnly, drivers.Traits(nil)
	w.Vault.Logins = c.logins
	return &simulated{Machine: w}
}

func (s *simulated) begin(e effect.Effect) func(time.Duration) effect.Result {
	var result effect.Result
	s.requests++
	s.Do(s.requests, e, func(m peer.Message) { result, _ = m.(effect.Result) })
	return func(patience time.Duration) effect.Result {
		end := s.Now().Add(patience)
		for at, some := s.Next(); result == nil && some && at <= end; at, some = s.Next() {
			s.Step()
		}
		return result
	}
}

func (s *simulated) forget(id effect.DepID) { s.Notice(effect.Forget{Deps: []effect.DepID{id}}) }
func (s *simulated) restartAgent()          { s.CrashAgent() }
func (s *simulated) setSecret(path, value string) {
	s.Set(model.Datum{Kind: "secret", Name: path}, value)
}
func (s *simulated) stopConsul()       { s.SetConsul(model.Down) }
func (s *simulated) startConsulEmpty() { s.RestartConsul() }
func (s *simulated) stopVault()        { s.SetVault(model.Down) }

func (s *simulated) vaultTokens() int { return len(s.Vault.Tokens) + len(s.Vault.Lost) }

func (s *simulated) loseReply() {
	s.Inject(model.Injection{Effect: "CreateToken", Kind: effect.Unreachable, Late: true, Times: 1})
}

func (s *simulated) setKey(key, value string) {
	if value == "" {
		s.Delete(model.Datum{Kind: "key", Name: key})
	} else {
		s.Set(model.Datum{Kind: "key", Name: key}, value)
	}
}

// actual is the live world's parts, on real processes and servers.
type actual struct {
	t      *testing.T
	dir    string
	consul *testenv.Consul
	vault  *testenv.Vault

	signer        *identity.Signer
	vaultSettings vault.Settings
	losing        atomic.Bool

	parts    []world.World
	data     *template.World
	shutDown func()
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func newActual(t *testing.T, c contract) *actual {
	a := &actual{t: t, dir: t.TempDir()}
	if c.consul {
		a.consul = testenv.StartConsul(t, testenv.ConsulOptions{ACL: c.acls})
	}
	if c.vault {
		a.vault = testenv.StartVault(t, testenv.VaultOptions{})
		must(0, a.vault.Client.Sys().PutPolicy("app", `path "secret/*" { capabilities = ["read"] }`))
		proxy := httputil.NewSingleHostReverseProxy(must(url.Parse(a.vault.Addr)))
		proxy.ErrorLog = log.New(io.Discard, "", 0)
		proxy.ModifyResponse = func(*http.Response) error {
			if a.losing.Swap(false) {
				return errors.New("lost")
			}
			return nil
		}
		front := httptest.NewServer(proxy)
		t.Cleanup(front.Close)
		a.vaultSettings = vault.Settings{Address: front.URL, Token: a.vault.Token}
	}
	if c.childrenOnly {
		must(0, a.vault.Client.Sys().PutPolicy("node", `path "auth/token/create" { capabilities = ["update"] }`))
		a.vaultSettings.Token = must(a.vault.Client.Auth().Token().Create(&vaultapi.TokenCreateRequest{Policies: []string{"node"}})).Auth.ClientToken
	}
	if c.logins {
		a.vaultSettings.Token = ""
	}
	a.boot()
	if c.logins {
		a.trustSigner()
	}
	t.Cleanup(func() {
		for _, id := range a.handle(context.Background(), effect.ListAllocs{}).(effect.AllocsFound).Allocs {
			a.handle(context.Background(), effect.RemoveAlloc{Alloc: id})
		}
		a.shutDown()
	})
	return a
}

// trustSigner gives Vault an auth method for the node's keys, with the role "app".
func (a *actual) trustSigner() {
	set := must(a.signer.JWKS())
	keys := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { must(w.Write(set)) }))
	a.t.Cleanup(keys.Close)
	write := a.vault.Client.Logical().Write
	must(write("sys/auth/jwt-nomad", map[string]any{"type": "jwt"}))
	must(write("auth/jwt-nomad/config", map[string]any{"jwks_url": keys.URL}))
	must(write("auth/jwt-nomad/role/app", map[string]any{"role_type": "jwt", "bound_audiences": "vault.io", "user_claim": "nomad_task", "token_period": "1h"}))
}

func (a *actual) boot() {
	node := messages.Node{ID: "node", Datacenter: "dc1", Address: "127.0.0.1", AllocDir: filepath.Join(a.dir, "alloc")}
	db, secrets := must(must(store.Inspect(filepath.Join(a.dir, "state.db"))).Open()), secret.New([]byte("key"))
	settings := consul.Settings{Address: "unix://" + filepath.Join(a.dir, "no-consul")}
	if a.consul != nil {
		settings = consul.Settings{Address: a.consul.Addr, Token: a.consul.Token, Binary: a.consul.Binary}
	}
	held, client := must(tokens.Open(db, secrets)), must(consul.NewClient(settings, secrets))
	a.signer = &identity.Signer{
		Keyring: &identity.Keyring{Store: db, Tokens: held, RotateAfter: time.Hour, Now: time.Now},
		Allocs: func(messages.AllocID) (messages.AllocStatus, bool) {
			return messages.AllocStatus{Job: new(messages.Job)}, true
		},
	}
	v := vault.Config{Settings: a.vaultSettings, Dir: allocdir.Dir(node.AllocDir), Store: db, Secrets: secrets, Tokens: held}
	if v.Token == "" {
		v.Grantor = identity.Logins{Issuer: a.signer.Issue, Allocs: a.signer.Allocs}
	}
	credentials := must(vault.New(v))
	processes := keeper.NewClient(filepath.Join(a.dir, "keeper"), zerolog.Nop())
	identities := identity.New(identity.Config{Settings: identity.Settings{Issuer: a.signer.Issue}, Signer: a.signer, Dir: allocdir.Dir(node.AllocDir), Secrets: secrets, Tokens: held})
	machine := must(host.New(host.Config{
		OnRelease:   identities.Release,
		CheckSecret: func(ctx context.Context, check effect.SecretCheck) error { return a.data.CheckSecret(ctx, check) },
		Node:        node, Dir: filepath.Join(a.dir, "host"), Keeper: processes, Secrets: secrets, Tokens: held, ConsulDialer: client.Dialer,
		Drivers: map[string]driver.Driver{"raw_exec": rawexec.New(processes, driverconfig.Consents{Flags: map[string]bool{"raw_exec.enabled": true}})},
	}))
	a.data = template.New(template.Config{
		Dir: allocdir.Dir(node.AllocDir), Secrets: secrets, Tokens: held, Host: machine, Consul: client, Vault: credentials,
		Variables: must(variables.Open(db)), Catalog: variables.NewCatalog(node.ID, node.Datacenter),
	})
	services := consul.New(client, consul.Config{NodeID: node.ID, AllocDir: node.AllocDir, Tokens: held, Host: machine})
	a.parts = []world.World{services, credentials, a.data, identities, machine}
	a.shutDown = func() {
		a.data.Close()
		credentials.Close()
		client.Close()
		machine.Close()
		if err := db.Close(); err != nil {
			a.t.Error(err)
		}
		processes.Close()
	}
}

func (a *actual) handle(ctx context.Context, e effect.Effect) effect.Result {
	for _, part := range a.parts {
		if result, ok := part.Handle(ctx, e, func(effect.Progress) {}); ok {
			return result
		}
	}
	return nil
}

func (a *actual) begin(e effect.Effect) func(time.Duration) effect.Result {
	results := make(chan effect.Result, 1)
	go func() { results <- a.handle(a.t.Context(), e) }()
	return func(patience time.Duration) effect.Result {
		select {
		case result := <-results:
			return result
		case <-time.After(patience):
			return nil
		}
	}
}

func (a *actual) forget(id effect.DepID) {
	a.data.Forget(effect.Forget{Deps: []effect.DepID{id}})
}
func (a *actual) stopConsul()       { a.consul.Stop() }
func (a *actual) startConsulEmpty() { a.consul.Start() }
func (a *actual) stopVault()        { a.vault.Stop() }

func (a *actual) loseReply() { a.losing.Store(true) }

func (a *actual) vaultTokens() (count int) {
	for _, accessor := range must(a.vault.Client.Logical().List("auth/token/accessors")).Data["keys"].([]any) {
		if must(a.vault.Client.Auth().Token().LookupAccessor(accessor.(string))).Data["meta"] != nil {
			count++
		}
	}
	return count
}

func (a *actual) restartAgent() {
	a.shutDown()
	a.boot()
}

func (a *actual) setKey(key, value string) {
	if kv := a.consul.Client.KV(); value == "" {
		must(kv.Delete(key, nil))
	} else {
		must(kv.Put(&api.KVPair{Key: key, Value: []byte(value)}, nil))
	}
}

func (a *actual) setSecret(path, value string) {
	must(a.vault.Client.KVv2("secret").Put(a.t.Context(), strings.TrimPrefix(path, "secret/"), map[string]any{"value": value}))
}
