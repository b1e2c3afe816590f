package vault

import (
	"fmt"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/hashicorp/vault/api"

	"github.com/troupe/troupe/internal/state/secret"
	"github.com/troupe/troupe/internal/state/store"
	"github.com/troupe/troupe/internal/test/testenv"
	"github.com/troupe/troupe/internal/world/tokens"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/effect"
)

// Secrets and leases are tested in package template, through the templates that read them.

var task = messages.TaskRef{Alloc: "a1", Name: "t"}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func newWorld(t *testing.T, settings Settings) *World {
	db, secrets := must(must(store.Inspect(filepath.Join(t.TempDir(), "state.db"))).Open()), secret.New([]byte("key"))
	w := must(New(Config{Settings: settings, Store: db, Secrets: secrets, Tokens: must(tokens.Open(db, secrets))}))
	t.Cleanup(func() {
		w.Close()
		must(0, db.Close())
	})
	return w
}

func countTokens(v *testenv.Vault) int {
	return len(must(v.Client.Logical().List("auth/token/accessors")).Data["keys"].([]any))
}

func TestNoTaskGetsTheNodesRights(t *testing.T) {
	t.Parallel()
	v := testenv.StartVault(t, testenv.VaultOptions{})
	w := newWorld(t, Settings{Address: v.Addr, Token: v.Token})
	must(v.Client.Logical().Write("auth/token/roles/open", map[string]any{"orphan": true}))
	must(v.Client.Logical().Write("auth/token/roles/app", map[string]any{"allowed_policies": "app", "token_period": "1h"}))
	got := w.createToken(t.Context(), effect.CreateToken{Task: task, Vault: messages.Vault{Role: "open"}})
	if got.Kind != effect.Fatal || !strings.Contains(got.Text, "root policy") || countTokens(v) != 1 {
		t.Errorf("%+v, and Vault has %d tokens", got, countTokens(v))
	}
	for role, want := range map[string]string{"": "[default]", "app": "[app default]"} {
		w.createToken(t.Context(), effect.CreateToken{Task: task, Vault: messages.Vault{Role: role}})
		token, _ := w.config.Tokens.Vault.Get(task)
		if got := fmt.Sprint(must(v.Client.Auth().Token().Lookup(token.Login.Token)).Data["policies"]); got != want || w.config.Tokens.VaultEnv(task) != nil {
			t.Errorf("role %q gave %s", role, got)
		}
		w.revokeToken(t.Context(), task)
	}
	// With a role, another kind of token would be the same request.
	got = w.createToken(t.Context(), effect.CreateToken{Task: task, Vault: messages.Vault{Role: "missing"}})
	if got.OK() || !got.NotCreated || got.KindRefused {
		t.Errorf("a missing role: %+v", got)
	}
	v.Stop()
	w.client.http.CloseIdleConnections()
	if got = w.createToken(t.Context(), effect.CreateToken{Task: task}); !got.Temporary() || !got.NotCreated || got.KindRefused {
		t.Errorf("a refused connection: %+v", got)
	}
}

func TestALostTokenIsFoundOnAnyPage(t *testing.T) {
	t.Parallel()
	v := testenv.StartVault(t, testenv.VaultOptions{})
	w := newWorld(t, Settings{Address: v.Addr, Token: v.Token})
	w.searchPage = 2
	const lost = 8
	for i := range lost {
		must(v.Client.Auth().Token().Create(&api.TokenCreateRequest{Metadata: map[string]string{attemptMeta: strconv.Itoa(i)}}))
	}
	search := func(attempt string) (pages int) {
		for e := (effect.RevokeLostToken{Task: task, Attempt: attempt}); pages == 0 || e.Cursor != ""; pages++ {
			got := w.revokeLostToken(t.Context(), e)
			if e.Cursor = got.Cursor; !got.OK() || pages > lost {
				t.Fatalf("page %d: %+v", pages, got)
			}
		}
		return pages
	}
	if pages := search("never made"); pages != 5 || countTokens(v) != lost+1 {
		t.Errorf("%d pages left %d tokens", pages, countTokens(v))
	}
	for i := range lost {
		if search(strconv.Itoa(i)); countTokens(v) != lost-i {
			t.Fatalf("search %d left %d tokens", i, countTokens(v))
		}
	}
}

func TestVaultIsVerifiedUnlessThatIsOff(t *testing.T) {
	t.Parallel()
	v := testenv.StartVault(t, testenv.VaultOptions{TLS: true})
	for settings, want := range map[TLS]string{
		{}: "unknown authority", {CAFile: v.CAFile, ServerName: "other"}: "not other",
		{CAFile: v.CAFile}: "", {CAPath: v.CAFile}: "", {SkipVerify: true}: "",
	} {
		w := newWorld(t, Settings{Address: v.Addr, Token: v.Token, TLS: settings})
		if f := w.createToken(t.Context(), effect.CreateToken{Task: task}).Fault; f.OK() != (want == "") || !strings.Contains(f.Text, want) {
			t.Errorf("%+v: %+v", settings, f)
		}
	}
}
