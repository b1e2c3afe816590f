package api

import (
	"slices"
	"testing"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/troupe/troupe"
)

// A plan can stop canaries whatever the count does, so the count's own change decides.
func TestAChangedCountIsAnnotatedByItsDirection(t *testing.T) {
	for want, count := range map[string]*nomad.FieldDiff{
		"forces create":  {Name: "Count", Old: "9", New: "10"},
		"forces destroy": {Name: "Count", Old: "10", New: "9"},
	} {
		diff := &nomad.JobDiff{TaskGroups: []*nomad.TaskGroupDiff{{Name: "g", Fields: []*nomad.FieldDiff{count}}}}
		annotate(diff, troupe.Plan{Groups: []troupe.GroupPlan{{Group: "g", Create: 1, Stop: 1}}})
		if !slices.Equal(count.Annotations, []string{want}) {
			t.Errorf("%s to %s: got %q, want %q", count.Old, count.New, count.Annotations, want)
		}
	}
}
