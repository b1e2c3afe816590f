//go:build linux

package jobs

import (
	"fmt"
	"strings"
	"testing"

	op "github.com/troupe/troupe/e2e/internal/operator"
)

func TestAContainerThatReachesIntoOthersIsRefusedOnSubmission(t *testing.T) {
	t.Parallel()
	n := op.New(t).Boot("")
	for config, key := range map[string]string{
		`volumes = ["../db/secrets:/x"]`:                                "docker.allow_host_mounts",
		`volumes = ["..:/x"]`:                                           "docker.allow_host_mounts",
		`mounts = [{ type = "bind", source = "../db", target = "/x" }]`: "docker.allow_host_mounts",
		`network_mode = "container:db"`:                                 "docker.allow_host_namespaces",

		`mounts = [{ target = "/x", volume_options = { driver_config = { options = { type = "none", o = "bind", device = "/srv" } } } }]`: "docker.allow_host_mounts",

		`volumes = [".:/a", "../web/local:/b", "../$${NOMAD_TASK_NAME}/local:/c", "../alloc:/d"]`: "",
	} {
		// With a count of 0, a job that is taken starts nothing.
		err := n.Offer(fmt.Sprintf("job \"j\" {\ngroup \"g\" {\ncount = 0\ntask \"web\" {\ndriver = \"docker\"\nconfig {\nimage = \"i\"\n%s\n}\n}\n}\n}", config))
		if (err == nil) != (key == "") || err != nil && !strings.Contains(err.Error(), key) {
			t.Errorf("%s: got %v, want the key %q", config, err, key)
		}
	}
}
