package api

import (
	"net/http"
	"net/url"
	"slices"
	"strings"
)

// route is a path, in which one * may stand for a name. A name may hold slashes,
// as those of child jobs and variables do, so the first route that fits is taken.
type route struct {
	path             string
	get, put, delete handler
	// index makes GET a blocking query.
	index func(*call) uint64
}

// A handler that returns an error before it has begun its answer gets one written for it.
type handler func(*call) error

func routes() []route {
	return []route{
		{path: "/v1/jobs", get: listJobs, put: registerJob, index: nodeIndex},
		{path: "/v1/jobs/parse", put: parseJob},
		{path: "/v1/validate/job", put: validateJob},
		{path: "/v1/job/*/allocations", get: listJobAllocs, index: nodeIndex},
		{path: "/v1/job/*/deployment", get: latestDeployment, index: jobIndex},
		{path: "/v1/job/*/deployments", get: listJobDeployments, index: jobIndex},
		{path: "/v1/job/*/dispatch", put: dispatchJob},
		{path: "/v1/job/*/evaluate", put: evaluateJob},
		{path: "/v1/job/*/evaluations", get: listJobEvals, index: nodeIndex},
		{path: "/v1/job/*/periodic/force", put: forcePeriodic},
		{path: "/v1/job/*/plan", put: planJob},
		{path: "/v1/job/*/revert", put: revertJob},
		{path: "/v1/job/*/services", get: listJobServices, index: nodeIndex},
		{path: "/v1/job/*/submission", get: readSubmission, index: jobIndex},
		{path: "/v1/job/*/summary", get: readSummary, index: nodeIndex},
		{path: "/v1/job/*/versions", get: listVersions, index: jobIndex},
		lacking("/v1/job/*/scale", "change count in the job file and run it again"),
		lacking("/v1/job/*/stable", "a version is stable once its deployment has succeeded"),
		lacking("/v1/job/*/tag", "versions have only numbers"),
		lacking("/v1/job/*/action", "use alloc exec"),
		lacking("/v1/job/*/actions", "use alloc exec"),
		{path: "/v1/job/*", get: readJob, put: registerJob, delete: stopJob, index: jobIndex},

		{path: "/v1/evaluations", get: listEvals, index: nodeIndex},
		lacking("/v1/evaluations/count", "list the evaluations"),
		{path: "/v1/evaluation/*/allocations", get: listEvalAllocs, index: nodeIndex},
		{path: "/v1/evaluation/*", get: readEval, index: nodeIndex},

		{path: "/v1/deployments", get: listDeployments, index: nodeIndex},
		{path: "/v1/deployment/allocations/*", get: listDeploymentAllocs, index: nodeIndex},
		{path: "/v1/deployment/allocation-health/*", put: setAllocHealth},
		{path: "/v1/deployment/fail/*", put: failDeployment},
		{path: "/v1/deployment/promote/*", put: promoteDeployment},
		lacking("/v1/deployment/pause/*", "a deployment can be promoted or failed, but not paused"),
		lacking("/v1/deployment/unblock/*", "there is only one region"),
		{path: "/v1/deployment/*", get: readDeployment, index: deploymentIndex},

		{path: "/v1/allocations", get: listAllocs, index: nodeIndex},
		{path: "/v1/allocation/*/checks", get: listChecks},
		{path: "/v1/allocation/*/services", get: listAllocServices, index: allocIndex},
		{path: "/v1/allocation/*/stop", put: stopAlloc},
		{path: "/v1/allocation/*", get: readAlloc, index: allocIndex},
		{path: "/v1/client/allocation/*/checks", get: listChecks},
		{path: "/v1/client/allocation/*/exec", get: execInTask},
		{path: "/v1/client/allocation/*/restart", put: restartAlloc},
		{path: "/v1/client/allocation/*/signal", put: signalAlloc},
		lacking("/v1/client/allocation/*/stats", "it does not measure resource use"),
		lacking("/v1/client/stats", "it does not measure resource use"),
		{path: "/v1/client/fs/cat/*", get: readFile},
		{path: "/v1/client/fs/logs/*", get: streamLogs},
		{path: "/v1/client/fs/ls/*", get: listFiles},
		{path: "/v1/client/fs/readat/*", get: readFile},
		{path: "/v1/client/fs/stat/*", get: statFile},
		{path: "/v1/client/fs/stream/*", get: streamFile},

		{path: "/v1/services", get: listServices, index: nodeIndex},
		{path: "/v1/service/*", get: readService, index: nodeIndex},
		{path: "/v1/vars", get: listVariables, index: nodeIndex},
		{path: "/v1/var/*", get: readVariable, put: putVariable, delete: deleteVariable, index: nodeIndex},

		{path: "/v1/nodes", get: listNodes, index: nodeIndex},
		{path: "/v1/node/*/allocations", get: listNodeAllocs, index: nodeIndex},
		lacking("/v1/node/*/drain", "there is no other node to move to; stop the jobs"),
		lacking("/v1/node/*/eligibility", "the one node takes every job"),
		lacking("/v1/node/pools", "there is only one node"),
		{path: "/v1/node/*", get: readNode, index: nodeIndex},
		{path: "/v1/namespaces", get: listNamespaces, index: nodeIndex},
		{path: "/v1/regions", get: listRegions},
		{path: "/v1/search", put: search},
		{path: "/v1/status/leader", get: readLeader},
		{path: "/v1/agent/self", get: readAgent},
		{path: "/v1/agent/health", get: readAgentHealth},
		{path: "/v1/event/stream", get: streamChanges},
		{path: "/v1/metrics", get: writeMetrics},
		{path: "/metrics", get: writeMetrics},

		{path: PathJobs, get: listOwnJobs, index: nodeIndex},
		{path: PathJob + "*", get: readOwnJob, index: nodeIndex},
		{path: PathAllocs, get: listOwnAllocs, index: nodeIndex},
		{path: PathAlloc + "*", get: readOwnAlloc, index: allocIndex},
		{path: PathEvents, get: streamEvents},
		{path: PathHealth, get: readHealth},
		{path: PathPreview, put: previewJob},
	}
}

// lacking is a route of Nomad's that would otherwise be taken for a name, or that has a better way.
func lacking(path, advice string) route {
	refuse := func(c *call) error { return c.lacks(advice) }
	return route{path: path, get: refuse, put: refuse, delete: refuse}
}

func (c *call) lacks(advice string) error {
	return failure(http.StatusNotImplemented, "Troupe does not have the route %s %.200q: %s", c.r.Method, c.r.URL.Path, advice)
}

// match takes the path as it was sent, so that an escaped slash is always part of a name.
func (r route) match(escaped string) (name string, ok bool) {
	prefix, suffix, named := strings.Cut(r.path, "*")
	if !named {
		return "", escaped == r.path
	}
	if name, ok = strings.CutPrefix(escaped, prefix); ok {
		name, ok = strings.CutSuffix(name, suffix)
	}
	name, err := url.PathUnescape(name)
	return name, ok && err == nil && name != ""
}

func (c *call) serve() error {
	path := c.r.URL.EscapedPath()
	for _, route := range c.routes {
		if name, ok := route.match(path); ok {
			c.name = name
			return route.serve(c)
		}
	}
	return c.lacks("it has the part of Nomad's API that applies to one machine, listed in docs/http.md")
}

func (r route) serve(c *call) error {
	switch method := c.r.Method; {
	case method == http.MethodGet && r.get != nil:
		if r.index != nil {
			if err := c.block(r.index); err != nil {
				return err
			}
		}
		return r.get(c)
	case (method == http.MethodPut || method == http.MethodPost) && r.put != nil:
		return r.put(c)
	case method == http.MethodDelete && r.delete != nil:
		return r.delete(c)
	}
	var allowed []string
	for method, handler := range map[string]handler{"GET": r.get, "POST": r.put, "PUT": r.put, "DELETE": r.delete} {
		if handler != nil {
			allowed = append(allowed, method)
		}
	}
	slices.Sort(allowed)
	c.w.Header().Set("Allow", strings.Join(allowed, ", "))
	return failure(http.StatusMethodNotAllowed, "Troupe does not have %s for the route %s, only %s", c.r.Method, r.path, strings.Join(allowed, ", "))
}
