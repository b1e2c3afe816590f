package jobspec_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/troupe/troupe/jobspec"
)

func TestNestedReferencesCannotMultiplyAJobsText(t *testing.T) {
	for block, prefix := range map[string]string{"meta": "NOMAD_META_", "env": ""} {
		for depth, refused := range map[int]bool{8: false, 100: true} {
			text := block + " {\nv0 = \"text\"\n"
			for i := range depth {
				text += fmt.Sprintf("v%d = \"${%sv%d}${%[2]sv%[3]d}\"\n", i+1, prefix, i)
			}
			err := parse(t, withDriver("exec", `command = "c"`, text+"}"), jobspec.Options{}).Validate().Err()
			if (err != nil) != refused || refused && !strings.Contains(err.Error(), "limit of 8 MiB") {
				t.Errorf("%s that doubles %d times gives %v", block, depth, err)
			}
		}
	}
}
