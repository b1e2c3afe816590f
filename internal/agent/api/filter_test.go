package api

import (
	"encoding/json"
	"net/url"
	"strings"
	"testing"

	nomad "github.com/hashicorp/nomad/api"
)

const builtinService = `network {
  port "http" {}
}
service {
  name     = "www"
  provider = "nomad"
  port     = "http"
  tags     = ["blue"]
}`

func withFilter(path, expression string) string {
	return path + "?filter=" + url.QueryEscape(expression)
}

func TestFilters(t *testing.T) {
	r := newFixture(t, Options{})
	web := script{id: "web", job: `meta { team = "a" }`, group: builtinService + "\nscaling { max = 2 }", task: "env { A = \"1\" }\naction \"list\" { command = \"/bin/ls\" }", run: idle}
	receipt, alloc := r.submit(web), r.start(web)
	r.start(script{id: "db", run: idle})
	r.want("PUT", "/v1/var/a/b", `{"Items": {"x": "1"}}`, 200)

	// On the routes of Nomad's that take a filter, its server 1.11.3 selects the same fields and refuses the same.
	const refused = -1
	for path, cases := range map[string]map[string]int{
		"/v1/jobs": {
			`Meta.team == "a"`: 1, `Meta.none == "a"`: 0, `Meta.none != "a"`: 2, `ID matches "^w"`: 1, `any TaskGroups as g { g.Count == 1 }`: 2,
			`TaskGroups.0.Tasks.0.Env.A == "1"`: 1, `ParentID == "" and Periodic is nil`: 2, `ParameterizedJob is not nil`: 0, `Stop == false and Version == 0`: 2,
			`JobSummary.JobID == "web"`: refused, `Periodic.Enabled == true`: refused, `Periodic matches "a"`: refused, `Priority == x`: refused, `ID matches "("`: refused,
		},
		"/v1/allocations": {
			`Job.Meta.team == "a"`: 1, `TaskStates.t.State == "running"`: 2, `DeploymentID != "" and JobID == db`: 1,
			`JobType == "service"`: refused, `TaskStates.none.State == "running"`: refused, `TaskStates.t.None == 1`: refused,
		},
		"/v1/evaluations": {`JobID == db and Status == complete`: 1},
		"/v1/deployments": {`TaskGroups.g.DesiredTotal == 1 and JobID != db`: 1},
		"/v1/nodes":       {`Attributes["kernel.name"] != ""`: 1, `Meta.none == "a"`: 0, `Address != ""`: refused},
		"/v1/vars":        {`VariableMetadata.Path == "a/b"`: 1, `Path == "a/b"`: 1, `Path == b`: 0, `Items.x == "1"`: refused},
		"/v1/service/www": {`Tags contains "blue"`: 1, `"red" in Tags`: 0},
		"/v1/services":    {`JobID == web`: 1, `JobID == db`: 0},
		// The specs, which these answers leave out, are out of a filter's reach.
		PathJobs:   {`Key.ID == web and Groups.0.Desired == 1`: 1, `JobStatus.Job.Name == web`: refused, `Job.JobStatus.Job.Name == web`: refused},
		PathAllocs: {`Placement.Job.ID == db`: 1, `Job.Name == web`: refused, `AllocStatus.Job.Name == web`: refused},
	} {
		for expression, want := range cases {
			if want == refused {
				r.want("GET", withFilter(path, expression), "", 400, "the filter")
			} else {
				equal(t, path+" "+expression, len(get[[]any](r, withFilter(path, expression))), want)
			}
		}
	}

	r.want("GET", withFilter("/v1/jobs", "Periodic == false"), "", 400, `the filter "Periodic == false"`)
	r.want("GET", withFilter("/v1/jobs", "Type is"), "", 400, `the filter "Type is"`)

	// A page is cut from what is left.
	jobs, meta, err := r.Jobs().List(&nomad.QueryOptions{Filter: `ID == web`, PerPage: 1})
	if r.ok(err); len(jobs) != 1 || jobs[0].ID != "web" || meta.NextToken != "" {
		t.Errorf("the page is %v, with the token %q", jobs, meta.NextToken)
	}

	lists := 0
	for _, route := range routes() {
		// Streams have no end, measuring takes time, and regions have no fields.
		if route.path == "/v1/event/stream" || route.path == PathEvents || route.path == "/v1/regions" || route.path == PathUsage || strings.HasSuffix(route.path, "/metrics") || strings.HasPrefix(route.path, "/v1/client/") {
			continue
		}
		for _, name := range []string{"web", "www", alloc, receipt.DeploymentID, receipt.EvalID, r.node.Info().ID} {
			path := strings.Replace(route.path, "*", name, 1)
			var items []any
			if _, text := r.do("GET", path, ""); json.Unmarshal([]byte(text), &items) == nil && len(items) > 0 {
				r.want("GET", withFilter(path, "Nope == 1"), "", 400, "cannot apply the filter", "Nope")
				lists++
				break
			}
		}
	}
	if lists < 22 {
		t.Errorf("only %d lists were tried", lists)
	}

	nested := func(depth int) string { return strings.Repeat("(", depth) + "ID == web" + strings.Repeat(")", depth) }
	loops := func(depth int) string {
		return strings.Repeat("any Attributes as a { ", depth) + "a == b" + strings.Repeat(" }", depth)
	}
	equal(t, "four parentheses deep", len(get[[]any](r, withFilter("/v1/jobs", nested(4)))), 1)
	equal(t, "200 terms", len(get[[]any](r, withFilter("/v1/jobs", strings.Repeat(`ID == "other" or `, 200)+"ID == db"))), 1)
	for expression, why := range map[string]string{
		strings.Repeat(" ", maxFilterSize) + "ID == web": "longer than the limit",
		nested(40): "too complex",
		`ID matches "` + strings.Repeat("a{1000}", 3) + `"`: "too large",
		loops(maxLoopDepth):     "too much work",
		loops(maxLoopDepth + 1): "nested more than",
	} {
		r.want("GET", withFilter("/v1/nodes", expression), "", 400, why)
	}
}
