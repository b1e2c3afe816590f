package templates_test

import (
	"os"
	"testing"

	"github.com/troupe/troupe/e2e/internal/operator"
)

func TestRenderShowsTheFilesOrWhatIsMissingAndRunsNothing(t *testing.T) {
	n := newNode(t)
	consul, v := n.UseConsul(), startVault(t)
	n.Setenv("VAULT_ADDR", v.Addr)
	n.Setenv("VAULT_TOKEN", v.Token)
	n.Setenv("VAULT_CACERT", v.CAFile)
	job := n.File("app.hcl", operator.Spec{ID: "app", Script: "touch " + n.Dir + "/ran",
		Task: withVault + template("local/word", `word={{ key "word" }}`) + template("secrets/password", "password="+readsV2)}.String())

	n.Run("render", job).Expect(1, `local/word`, `missing.* word`, `password=first-of-v2`)
	n.SetKey(consul, "word", "hello")
	n.Run("render", job).Expect(0, `word=hello`, `password=first-of-v2`)
	consul.Stop()
	n.Run("render", job).Expect(1, `Consul is unreachable`)

	if _, err := os.Stat(n.Dir + "/ran"); err == nil {
		t.Error("the task ran")
	}
	n.ExpectNothingLeft()
}
