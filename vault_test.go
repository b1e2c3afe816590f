package troupe_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/hashicorp/vault/api"

	"github.com/troupe/troupe"
	"github.com/troupe/troupe/internal/test/testenv"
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
	token := string(must(os.ReadFile(filepath.Join(r.Info().AllocDir, string(ref.Alloc), "t/secrets/vault_token"))))
	r.secrets = []string{own, token}
	r.prints(ref, "token="+token)
}
