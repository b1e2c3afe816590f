package jobspec_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/troupe/troupe/jobspec"
)

func TestReferencesCannotMultiplyAJobsText(t *testing.T) {
	job := func(references int) *jobspec.File {
		return parse(t, withDriver("exec", fmt.Sprintf("command = %q", strings.Repeat("${WIDE}", references)), fmt.Sprintf(
			"meta { big = %q }\nenv { WIDE = %q }", strings.Repeat("x", 10_000), strings.Repeat("${NOMAD_META_big}", 40))), jobspec.Options{})
	}
	if err := job(4).Validate().Err(); err != nil {
		t.Errorf("2 MB of text is refused: %v", err)
	}
	if err := job(40).Validate().Err(); err == nil || !strings.Contains(err.Error(), "limit of 8 MiB") {
		t.Errorf("16 MB of text gives %v", err)
	}
}
