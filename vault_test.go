package troupe_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/hashicorp/vault/api"

	"github.com/troupe/troupe"
	"github.com/troupe/troupe/internal/engine/codec"
	"github.com/troupe/troupe/internal/state/store"
	"github.com/troupe/troupe/internal/test/testenv"
	"github.com/troupe/troupe/messages"
)

func TestTheNodeRenewsItsOwnVaultTokenAndATemplateSeesTheTasks(t *testing.T) {
	t.Parallel()
	vault := testenv.StartVault(t, testenv.VaultOptions{})
	tokens := vault.Client.Auth().Token()
	own := must(tokens.Create(&api.TokenCreateRequest{Period: "1h"})).Auth.ClientToken
	r := newRig(t, troupe.Config{Vault: troupe.VaultConfig{Address: vault.Addr, Token: own}})
	testenv.Eventually(t, "a renewal", func() bool { return must(tokens.Lookup(own)).Data["last_renewal_time"] != nil })

	s := reloading("web", `token={{ env "VAULT_TOKEN" }}`)
	s.task += `vault {}`
	ref := r.start(s).Task
	token := r.vaultToken(ref)
	r.secrets = []string{own, token}
	r.prints(ref, "token="+token)
}

func TestAModestNodeTokenMakesRenewableChildren(t *testing.T) {
	t.Parallel()
	vault := testenv.StartVault(t, testenv.VaultOptions{})
	tokens := vault.Client.Auth().Token()
	must(0, vault.Client.Sys().PutPolicy("node", `path "auth/token/create" { capabilities = ["update"] }`))
	own := must(tokens.Create(&api.TokenCreateRequest{Policies: []string{"node"}})).Auth.ClientToken
	r := newRig(t, troupe.Config{Vault: troupe.VaultConfig{Address: vault.Addr, Token: own}})
	ref := r.start(script{id: "web", task: `vault {}`, run: "exec sleep 600"}).Task
	if data := must(tokens.Lookup(r.vaultToken(ref))).Data; data["renewable"] != true || data["orphan"] != false {
		t.Errorf("the token is %v", data)
	}
	// Vault denies two of the four kinds of token, and says why it refuses the others.
	ref = r.latest(r.submit(script{id: "greedy", task: `vault { policies = ["app"] }`, run: "exec sleep 600"}).Job)
	testenv.Eventually(t, "Vault's reason", func() bool { return strings.Contains(fmt.Sprintf("%+v", must(r.Task(r.ctx, ref))), "subset") })
}

func (r *rig) vaultToken(ref troupe.TaskRef) string {
	return string(must(os.ReadFile(filepath.Join(r.Info().AllocDir, string(ref.Alloc), ref.Name, "secrets/vault_token"))))
}

func TestATokenThatVaultMakesWhileTheNodeClosesIsRevoked(t *testing.T) {
	t.Parallel()
	for _, earlierRelease := range []bool{false, true} {
		vault := testenv.StartVault(t, testenv.VaultOptions{})
		proxy := httputil.NewSingleHostReverseProxy(must(url.Parse(vault.Addr)))
		var lose atomic.Bool
		lost := make(chan *api.SecretAuth, 1)
		proxy.ModifyResponse = func(resp *http.Response) error {
			if strings.Contains(resp.Request.URL.Path, "token/create") && lose.Swap(false) {
				lost <- must(api.ParseSecret(resp.Body)).Auth
				<-resp.Request.Context().Done()
			}
			return nil
		}
		front := httptest.NewServer(proxy)
		t.Cleanup(front.Close)
		r := newRig(t, troupe.Config{Vault: troupe.VaultConfig{Address: front.URL, Token: vault.Token}})
		other := r.start(script{id: "other", task: `vault {}`, run: "exec sleep 600"})
		kept := r.vaultToken(other.Task)
		lose.Store(true)
		ref := r.latest(r.submit(script{id: "web", task: `vault {}`, run: "exec sleep 600"}).Job)
		auth := <-lost
		r.secrets = []string{auth.ClientToken, auth.Accessor}
		r.ok(r.Close(r.ctx, troupe.LeaveTasks))
		if earlierRelease { // It noted the attempt in the token's record, and not in the actor's.
			db := must(must(store.Inspect(filepath.Join(r.config.DataDir, "state.db"))).Open())
			record := codec.Marshal(struct {
				Task    messages.TaskRef
				Attempt string
			}{ref, auth.Metadata["troupe_attempt"]})
			key := "node/vault#attempt/" + ref.String()
			if must(db.Get(store.Records, key)) == nil {
				t.Fatal("the actor has saved no attempt")
			}
			r.ok(db.Apply([]store.Write{
				{Bucket: store.Records, Key: key},
				{Bucket: store.Secrets, Key: "vault/token/" + ref.String(), Value: record},
			}))
			r.ok(db.Close())
		}
		r.open()
		r.running(ref, 1)
		tokens := vault.Client.Auth().Token()
		must(tokens.Lookup(r.vaultToken(ref)))
		if _, err := tokens.Lookup(auth.ClientToken); err == nil {
			t.Errorf("earlier release %v: the lost token is still valid", earlierRelease)
		}
		if must(tokens.Lookup(kept)); r.vaultToken(other.Task) != kept || r.running(other.Task, 1).PID != other.PID {
			t.Error("the other task has been disturbed")
		}
	}
}
