package docs

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/troupe/troupe/jobspec"
)

const (
	taskBody = "driver = \"raw_exec\"\nconfig { command = \"true\" }\n"
	inJob    = "job \"example\" {\n%s}\n"
	inGroup  = "job \"example\" {\ngroup \"example\" {\n%s\ntask \"example\" {\n" + taskBody + "}\n}\n}\n"
	inTask   = "job \"example\" {\ntask \"example\" {\n%s\n" + taskBody + "}\n}\n"
)

// wrappers make a whole job of an example, by the type of its first block.
var wrappers = map[string]string{
	"job": "%s", "group": inJob, "task": inJob,
	"restart": inGroup, "update": inGroup, "ephemeral_disk": inGroup,
	"template": inTask, "vault": inTask,
}

func TestEveryJobInTheManualIsValidWithoutWarnings(t *testing.T) {
	checked := 0
	for _, page := range pages() {
		if name := filepath.Base(page); name == "config.md" || name == "cluster.md" {
			continue // Its HCL is the agent's config, which internal/agent/config tests.
		}
		for _, block := range fenced.FindAllStringSubmatch(read(t, page), -1) {
			if block[1] != "hcl" {
				continue
			}
			checked++
			first, _, _ := strings.Cut(block[2], " ")
			wrapper, ok := wrappers[first]
			if !ok {
				t.Errorf("%s has an example that begins with %q; add that block to wrappers", page, first)
				continue
			}
			job := fmt.Sprintf(wrapper, block[2])
			file, err := jobspec.Parse("example", []byte(job), jobspec.Options{})
			if err != nil {
				t.Errorf("%s: %v\n%s", page, err, job)
			} else if problems := file.Validate(); len(problems) > 0 {
				t.Errorf("%s: %v\n%s", page, []jobspec.Problem(problems), job)
			}
		}
	}
	if checked == 0 {
		t.Error("no example was found")
	}
}
