//go:build linux

package jobs

import (
	"fmt"
	"strings"
	"testing"

	nomad "github.com/hashicorp/nomad/api"

	op "github.com/troupe/troupe/e2e/internal/operator"
)

func TestScalingStartingAndActions(t *testing.T) {
	t.Parallel()
	n := op.New(t).Boot("")
	file := n.File("web.hcl", op.Spec{
		ID: "web", Script: `echo "$DB_PASSWORD" >local/got; exec sleep 600`, Job: `update { min_healthy_time = "1ms" }`,
		Group: "scaling {\nmin = 1\nmax = 3\n}",
		Task: `env { DB_PASSWORD = "hunter2hunter2" }
			action "show" {
				command = "/bin/sh"
				args    = ["-c", "echo $NOMAD_ALLOC_INDEX $0; cat; exit 7", "--password=swordfish99"]
			}`,
	}.String())
	n.Must("run", file)
	first := n.Running("web", 1)[0]

	n.Run("scale", "web", "4").Expect(1, "the max of the scaling block is 3")
	n.Run("scale", "web", "many").Expect(2, "not a count")
	n.Run("scale", "web", "other", "2").Expect(3, `no group "other"`)
	n.Run("scale", "web", "g", "3").Expect(0, `scales group "g" from 1 to 3`, "version 1")
	n.Run("scale", "web", "3").Expect(0, "unchanged")
	_, _, err := n.API.Jobs().Scale("web", "g", nil, "no metrics", true, map[string]any{"tries": 2}, nil)
	op.Check(t, err)
	_, _, err = n.API.Jobs().ScaleWithRequest("web", &nomad.ScalingRequest{Count: new(int64(2)), Target: map[string]string{"Group": "g"}, JobModifyIndex: 1}, nil)
	op.Check(t, op.Want(strings.Contains(fmt.Sprint(err), "Enforcing job modify index"), "an old index gives %v", err))

	n.Agent.Kill()
	n.Again()
	allocs := n.Running("web", 3)
	n.Undisturbed(first)
	for _, alloc := range allocs { // The new version has the job's credentials.
		op.Eventually(t, func() error {
			return op.Want(n.Read(alloc, "main/local/got") == "hunter2hunter2\n", "%s lacks the password", alloc.ID)
		})
	}
	status, _, err := n.API.Jobs().ScaleStatus("web", nil)
	op.Check(t, err)
	g := status.TaskGroups["g"]
	op.Check(t, op.Want(g.Desired == 3 && g.Running == 3 && g.Healthy == 3 && len(g.Events) == 3, "the status is %+v", g))
	note, scale := g.Events[0], g.Events[2]
	op.Check(t, op.Want(note.Error && note.Count == nil && note.Meta["tries"] == 2.0 && *scale.Count == 3 && scale.PreviousCount == 1, "the events are %+v", g.Events))
	n.Run("history", "web").Expect(0, `g Count: "1" -> "3"`)
	n.Run("run", "--preserve-counts", file).Expect(0, "unchanged, and version 1")

	listed := n.Must("action", "web")
	op.Check(t, op.Want(strings.Contains(listed, "web.g/main") && !strings.Contains(listed, "swordfish"), "the list is %s", listed))
	n.RunWithInput("input", "action", "web", "show").Expect(7, "0 --password=swordfish99\ninput")
	n.Run("action", string(allocs[2].ID), "show").Expect(7, fmt.Sprint(allocs[2].Index, " --password"))
	n.Run("action", "web", "shwo").Expect(3, `did you mean "show"`)

	n.Run("start", "web").Expect(0, "unchanged")
	n.Must("stop", "web")
	n.Run("scale", "web", "2").Expect(1, "is stopped")
	n.Run("action", "web", "show").Expect(1, "nothing of web is running")
	n.Run("start", "web").Expect(0, "starts the job again", "version 2")
	n.Running("web", 3)
	n.Must("run", file)
	n.Running("web", 1)
}
