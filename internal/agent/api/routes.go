package api

import (
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"
)

type route struct {
	// path may have one *, which stands for call.name. A name may hold slashes, as those of
	// child jobs and variables do, so the first route that matches is taken.
	path string
	// The handlers, by method. POST goes to put.
	get, put, delete handler
	// index, if set, makes GET a blocking query on the index that it returns.
	index func(*call) uint64
	// advice, if set, makes every method answer 501 with it.
	advice string
}

// handler serves a request. If it returns an error before it has started its response,
// the error is sent as plain text, with the status that statusOf gives it.
type handler func(*call) error

// with makes the handler of a route about one object, which find looks up first.
func with[T any](find func(*call) (T, error), handle func(*call, T) error) handler {
	return func(c *call) error {
		object, err := find(c)
		if err != nil {
			return err
		}
		return handle(c, object)
	}
}

// withBoth is with for a handler of two things, such as a body and the job that it is for. They are read in that order.
func withBoth[A, B any](first func(*call) (A, error), second func(*call) (B, error), handle func(*call, A, B) error) handler {
	return with(first, func(c *call, a A) error {
		b, err := second(c)
		if err != nil {
			return err
		}
		return handle(c, a, b)
	})
}

// body decodes the request's JSON. Use it as with(body, handler).
func body[T any](c *call) (request T, err error) {
	err = c.decode(&request)
	return request, err
}

// routes lists every route of the API. The package comment says how to add one.
func routes() []route {
	return []route{
		{path: "/v1/jobs", get: listJobs, put: withJobFile(registerJob), index: nodeIndex},
		{path: "/v1/jobs/parse", put: with(body, parseJob)},
		{path: "/v1/validate/job", put: validateJob},
		{path: "/v1/job/*/allocations", get: with(pathJob, listJobAllocs), index: nodeIndex},
		{path: "/v1/job/*/deployment", get: with(pathJob, latestDeployment), index: jobIndex},
		{path: "/v1/job/*/deployments", get: with(pathJob, listJobDeployments), index: jobIndex},
		{path: "/v1/job/*/dispatch", put: withBoth(body, pathJob, dispatchJob)},
		{path: "/v1/job/*/evaluate", put: withBoth(body, pathJob, evaluateJob)},
		{path: "/v1/job/*/evaluations", get: listJobEvals, index: nodeIndex},
		{path: "/v1/job/*/periodic/force", put: with(pathJob, forcePeriodic)},
		{path: "/v1/job/*/plan", put: withJobFile(planJob)},
		{path: "/v1/job/*/revert", put: withBoth(body, pathJob, revertJob)},
		{path: "/v1/job/*/services", get: with(pathJob, listJobServices), index: nodeIndex},
		{path: "/v1/job/*/submission", get: with(pathJob, readSubmission), index: jobIndex},
		{path: "/v1/job/*/summary", get: with(pathJob, readSummary), index: nodeIndex},
		{path: "/v1/job/*/versions", get: with(pathJob, listVersions), index: jobIndex},
		unsupported("/v1/job/*/scale", "change count in the job file and run it again"),
		unsupported("/v1/job/*/stable", "a version is stable once its deployment has succeeded"),
		unsupported("/v1/job/*/tag", "versions have only numbers"),
		unsupported("/v1/job/*/action", "use alloc exec"),
		unsupported("/v1/job/*/actions", "use alloc exec"),
		{path: "/v1/job/*", get: with(pathJob, readJob), put: withJobFile(registerJob), delete: withBoth(stopOptions, pathJob, stopJob), index: jobIndex},

		{path: "/v1/evaluations", get: listEvals, index: nodeIndex},
		unsupported("/v1/evaluations/count", "list the evaluations"),
		{path: "/v1/evaluation/*/allocations", get: with(pathEval, listEvalAllocs), index: nodeIndex},
		{path: "/v1/evaluation/*", get: with(pathEval, readEval), index: nodeIndex},

		{path: "/v1/deployments", get: listDeployments, index: nodeIndex},
		{path: "/v1/deployment/allocations/*", get: with(pathDeployment, listDeploymentAllocs), index: nodeIndex},
		{path: "/v1/deployment/allocation-health/*", put: withBoth(body, pathDeployment, setAllocHealth)},
		{path: "/v1/deployment/fail/*", put: withBoth(body, pathDeployment, failDeployment)},
		{path: "/v1/deployment/promote/*", put: withBoth(body, pathDeployment, promoteDeployment)},
		unsupported("/v1/deployment/pause/*", "a deployment can be promoted or failed, but not paused"),
		unsupported("/v1/deployment/unblock/*", "there is only one region"),
		{path: "/v1/deployment/*", get: with(pathDeployment, readDeployment), index: deploymentIndex},

		{path: "/v1/allocations", get: listAllocs, index: nodeIndex},
		{path: "/v1/allocation/*/checks", get: with(pathAlloc, listChecks)},
		{path: "/v1/allocation/*/services", get: with(pathAlloc, listAllocServices), index: allocIndex},
		{path: "/v1/allocation/*/stop", put: withBoth(stopOptions, pathAlloc, stopAlloc)},
		{path: "/v1/allocation/*", get: with(pathAlloc, readAlloc), index: allocIndex},
		{path: "/v1/client/allocation/*/checks", get: with(pathAlloc, listChecks)},
		{path: "/v1/client/allocation/*/exec", get: execInTask},
		{path: "/v1/client/allocation/*/restart", put: with(body, restartAlloc)},
		{path: "/v1/client/allocation/*/signal", put: with(body, signalAlloc)},
		{path: "/v1/client/allocation/*/stats", get: with(pathAlloc, readAllocUsage)},
		{path: "/v1/client/stats", get: readHostUsage},
		{path: "/v1/client/fs/cat/*", get: with(pathFile, readFile)},
		{path: "/v1/client/fs/logs/*", get: streamLogs},
		{path: "/v1/client/fs/ls/*", get: withBoth(pathFile, pathDir, listFiles)},
		{path: "/v1/client/fs/readat/*", get: with(pathFile, readFile)},
		{path: "/v1/client/fs/stat/*", get: withBoth(pathFile, pathDir, statFile)},
		{path: "/v1/client/fs/stream/*", get: with(pathFile, streamFile)},

		{path: "/v1/services", get: listServices, index: nodeIndex},
		{path: "/v1/service/*", get: readService, index: nodeIndex},
		{path: "/v1/vars", get: listVariables, index: nodeIndex},
		{path: "/v1/var/*", get: readVariable, put: withBoth(body, expectedIndex, putVariable), delete: with(expectedIndex, deleteVariable), index: nodeIndex},

		{path: "/v1/nodes", get: listNodes, index: nodeIndex},
		{path: "/v1/node/*/allocations", get: with(pathNode, listNodeAllocs), index: nodeIndex},
		unsupported("/v1/node/*/drain", "there is no other node to move to; stop the jobs"),
		unsupported("/v1/node/*/eligibility", "the one node takes every job"),
		unsupported("/v1/node/pools", "there is only one node"),
		{path: "/v1/node/*", get: with(pathNode, readNode), index: nodeIndex},
		{path: "/v1/namespaces", get: listNamespaces, index: nodeIndex},
		{path: "/v1/regions", get: listRegions},
		{path: "/v1/search", put: with(body, search)},
		{path: "/v1/status/leader", get: readLeader},
		{path: "/v1/agent/self", get: readAgent},
		{path: "/v1/agent/health", get: readAgentHealth},
		{path: "/v1/event/stream", get: streamChanges},
		{path: "/v1/metrics", get: writeMetrics},
		{path: "/metrics", get: writeMetrics},

		{path: PathJobs, get: listTroupeJobs, index: nodeIndex},
		{path: PathJob + "*", get: with(pathJob, readTroupeJob), index: nodeIndex},
		{path: PathAllocs, get: listTroupeAllocs, index: nodeIndex},
		{path: PathAlloc + "*", get: with(pathAlloc, readTroupeAlloc), index: allocIndex},
		{path: PathEvents, get: streamEvents},
		{path: PathHealth, get: readHealth},
		{path: PathUsage, get: readUsage},
		{path: PathLink, put: with(body, createLink)},
		{path: PathPreview, put: withJobFile(previewJob)},
	}
}

// unsupported is a route of Nomad's that answers 501 with advice. It is listed if it would
// otherwise match as a name, or if Troupe has another way to do the same.
func unsupported(path, advice string) route { return route{path: path, advice: advice} }

func (c *call) notImplemented(advice string) error {
	return errorWithStatus(http.StatusNotImplemented, "Troupe does not have the route %s %.200q: %s", c.r.Method, c.r.URL.Path, advice)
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
	return c.notImplemented("it has the part of Nomad's API that applies to one machine, listed in docs/http.md")
}

func (r route) serve(c *call) error {
	handlers := map[string]handler{"GET": r.get, "POST": r.put, "PUT": r.put, "DELETE": r.delete}
	maps.DeleteFunc(handlers, func(_ string, h handler) bool { return h == nil })
	switch method := c.r.Method; {
	case r.advice != "":
		return c.notImplemented(r.advice)
	case handlers[method] == nil:
		allowed := strings.Join(slices.Sorted(maps.Keys(handlers)), ", ")
		c.w.Header().Set("Allow", allowed)
		return errorWithStatus(http.StatusMethodNotAllowed, "Troupe does not have %s for the route %s, only %s", method, r.path, allowed)
	case method == http.MethodGet && r.index != nil:
		if err := c.waitForIndex(r.index); err != nil {
			return err
		}
	}
	return handlers[c.r.Method](c)
}
