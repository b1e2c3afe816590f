package template

import (
	"os"
	"testing"

	"github.com/troupe/troupe/internal/world/consul"
)

func TestEnvSeesACredentialOfTheEnvBlock(t *testing.T) {
	r := newRig(t, consul.Settings{}, Config{})
	r.task.Env = map[string]string{"DB_PASSWORD": string(r.config.Secrets.Seal("hunter222"))}
	r.renders(`{{ env "DB_PASSWORD" }}`, "hunter222")
}

func TestAFileIsVouchedForWithoutItsData(t *testing.T) {
	r := newRig(t, consul.Settings{}, Config{})
	waiting := inline(`{{ key "unanswered" }}`)
	waiting.Have = r.renders("last good", "last good").File
	if got := r.once(waiting); !got.Intact || got.File.Rev != "" {
		t.Errorf("a whole file gives %+v", got)
	}
	check(os.Truncate(r.path("local/out"), 4))
	if got := r.once(waiting); got.Intact {
		t.Error("a torn file is called intact")
	}
}
