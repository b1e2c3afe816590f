package template

import (
	"os"
	"testing"

	"github.com/troupe/troupe/internal/world/consul"
	"github.com/troupe/troupe/messages"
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

func TestARequestThatNobodyFetchesGoesWithTheLastAllocationThatMadeIt(t *testing.T) {
	r := newRig(t, consul.Settings{}, Config{})
	template := inline(`{{ key "app/unfetched" }}{{ key "watched" }}`)
	for _, read := range r.once(template).Reads {
		if read.Label == "key watched" {
			r.get(read.ID)
		}
	}
	r.task.Task.Alloc = "a2"
	r.once(template)
	// There are two keys, and the listings of "app/" and of the root.
	if r.Removed(messages.Removed{Alloc: "a1"}); len(r.deps) != 4 {
		t.Errorf("%d requests are left for the other allocation", len(r.deps))
	}
	if r.Removed(messages.Removed{Alloc: "a2"}); len(r.deps) != 2 {
		t.Errorf("%d requests are left for the watched key", len(r.deps))
	}
}
