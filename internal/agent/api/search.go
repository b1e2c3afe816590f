package api

import (
	"slices"
	"strings"

	nomad "github.com/hashicorp/nomad/api"
	"github.com/hashicorp/nomad/api/contexts"

	"github.com/troupe/troupe"
)

const maxMatches = 20

// search finds ids by a prefix, for `nomad status` and for shell completion.
func search(c *call, request nomad.SearchRequest) error {
	jobs, allocs := c.jobs(""), c.allocs(request.Prefix)
	evals := c.findEvals(func(e *nomad.Evaluation) bool { return c.inNamespace(e.Namespace) })
	variables := c.localVariables(c.namespace(), request.Prefix)
	ids := map[contexts.Context][]string{
		contexts.Jobs:        mapSlice(jobs, func(j troupe.Job) string { return j.Key.ID }),
		contexts.Allocs:      mapSlice(allocs, func(a troupe.Alloc) string { return string(a.ID) }),
		contexts.Evals:       mapSlice(evals, func(e *nomad.Evaluation) string { return e.ID }),
		contexts.Variables:   mapSlice(variables, func(v troupe.Variable) string { return v.Path }),
		contexts.Nodes:       {c.node.Info().ID},
		contexts.Deployments: {},
	}
	for _, job := range jobs {
		for _, deployment := range job.Deployments {
			ids[contexts.Deployments] = append(ids[contexts.Deployments], deployment.ID)
		}
	}
	response := nomad.SearchResponse{Matches: map[contexts.Context][]string{}, Truncations: map[contexts.Context]bool{}}
	for kind, found := range ids {
		if request.Context == contexts.All || request.Context == kind {
			found = slices.DeleteFunc(found, func(id string) bool { return !strings.HasPrefix(id, request.Prefix) })
			slices.Sort(found)
			response.Matches[kind], response.Truncations[kind] = found[:min(len(found), maxMatches)], len(found) > maxMatches
		}
	}
	return c.respond(response)
}
