package api

import (
	"cmp"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/troupe/troupe/internal/agent/access"
)

type route struct {
	// path may have one *, which stands for call.name. A name may hold slashes, as those of
	// child jobs and variables do, so the first route that matches is taken.
	path string
	// What each method needs and does. POST goes to put.
	get, put, delete endpoint
	// index, if set, makes GET a blocking query on the index that it returns.
	index func(*call) uint64
	// advice, if set, makes every method answer 501 with it.
	advice string
}

// endpoint is one method of a route.
type endpoint struct {
	need   access.Need
	handle handler
}

// needs makes an endpoint that only callers who meet the need can reach.
func needs(need access.Need, handle handler) endpoint { return endpoint{need, handle} }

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
		{path: "/v1/jobs", get: needs(access.Read, listJobs), put: needs(access.Deploy, withJobFile(registerJob)), index: nodeIndex},
		{path: "/v1/jobs/parse", put: needs(access.Read, with(body, parseJob))},
		{path: "/v1/validate/job", put: needs(access.Deploy, validateJob)},
		{path: "/v1/job/*/allocations", get: needs(access.Read, with(pathJob, listJobAllocs)), index: nodeIndex},
		{path: "/v1/job/*/deployment", get: needs(access.Read, with(pathJob, latestDeployment)), index: jobIndex},
		{path: "/v1/job/*/deployments", get: needs(access.Read, with(pathJob, listJobDeployments)), index: jobIndex},
		{path: "/v1/job/*/dispatch", put: needs(access.Deploy, withBoth(body, pathJob, dispatchJob))},
		{path: "/v1/job/*/evaluate", put: needs(access.Deploy, withBoth(body, pathJob, evaluateJob))},
		{path: "/v1/job/*/evaluations", get: needs(access.Read, listJobEvals), index: nodeIndex},
		{path: "/v1/job/*/periodic/force", put: needs(access.Deploy, with(pathJob, forcePeriodic))},
		{path: "/v1/job/*/plan", put: needs(access.Deploy, withJobFile(planJob))},
		{path: "/v1/job/*/revert", put: needs(access.Deploy, withBoth(body, pathJob, revertJob))},
		{path: "/v1/job/*/services", get: needs(access.Read, with(pathJob, listJobServices)), index: nodeIndex},
		{path: "/v1/job/*/submission", get: needs(access.Deploy, with(pathJob, readSubmission)), index: jobIndex},
		{path: "/v1/job/*/summary", get: needs(access.Read, with(pathJob, readSummary)), index: nodeIndex},
		{path: "/v1/job/*/versions", get: needs(access.Read, with(pathJob, listVersions)), index: jobIndex},
		{path: "/v1/job/*/scale", get: needs(access.Read, with(pathJob, readScale)), put: needs(access.Deploy, withBoth(body, pathJob, scaleJob)), index: nodeIndex},
		{path: "/v1/job/*/action", get: needs(access.Deploy, with(pathJob, runAction))},
		{path: "/v1/job/*/actions", get: needs(access.Read, with(pathJob, listActions)), index: jobIndex},
		unsupported("/v1/job/*/stable", "a version is stable once its deployment has succeeded"),
		unsupported("/v1/job/*/tag", "versions have only numbers"),
		{path: "/v1/job/*", get: needs(access.Read, with(pathJob, readJob)), put: needs(access.Deploy, withJobFile(registerJob)), delete: needs(access.Deploy, withBoth(stopOptions, pathJob, stopJob)), index: jobIndex},

		{path: "/v1/scaling/policies", get: needs(access.Read, listScalingPolicies), index: nodeIndex},
		{path: "/v1/scaling/policy/*", get: needs(access.Read, readScalingPolicy), index: nodeIndex},

		{path: "/v1/evaluations", get: needs(access.Read, listEvals), index: nodeIndex},
		unsupported("/v1/evaluations/count", "list the evaluations"),
		{path: "/v1/evaluation/*/allocations", get: needs(access.Read, with(pathEval, listEvalAllocs)), index: nodeIndex},
		{path: "/v1/evaluation/*", get: needs(access.Read, with(pathEval, readEval)), index: nodeIndex},

		{path: "/v1/deployments", get: needs(access.Read, listDeployments), index: nodeIndex},
		{path: "/v1/deployment/allocations/*", get: needs(access.Read, with(pathDeployment, listDeploymentAllocs)), index: nodeIndex},
		{path: "/v1/deployment/allocation-health/*", put: needs(access.Deploy, withBoth(body, pathDeployment, setAllocHealth))},
		{path: "/v1/deployment/fail/*", put: needs(access.Deploy, withBoth(body, pathDeployment, failDeployment))},
		{path: "/v1/deployment/promote/*", put: needs(access.Deploy, withBoth(body, pathDeployment, promoteDeployment))},
		unsupported("/v1/deployment/pause/*", "a deployment can be promoted or failed, but not paused"),
		unsupported("/v1/deployment/unblock/*", "there is only one region"),
		{path: "/v1/deployment/*", get: needs(access.Read, with(pathDeployment, readDeployment)), index: deploymentIndex},

		{path: "/v1/allocations", get: needs(access.Read, listAllocs), index: nodeIndex},
		{path: "/v1/allocation/*/checks", get: needs(access.Read, with(pathAlloc, listChecks))},
		{path: "/v1/allocation/*/services", get: needs(access.Read, with(pathAlloc, listAllocServices)), index: allocIndex},
		{path: "/v1/allocation/*/stop", put: needs(access.Deploy, withBoth(stopOptions, pathAlloc, stopAlloc))},
		{path: "/v1/allocation/*", get: needs(access.Read, with(pathAlloc, readAlloc)), index: allocIndex},
		{path: "/v1/client/allocation/*/checks", get: needs(access.Read, with(pathAlloc, listChecks))},
		{path: "/v1/client/allocation/*/exec", get: needs(access.Deploy, execInTask)},
		{path: "/v1/client/allocation/*/restart", put: needs(access.Deploy, with(body, restartAlloc))},
		{path: "/v1/client/allocation/*/signal", put: needs(access.Deploy, with(body, signalAlloc))},
		{path: "/v1/client/allocation/*/stats", get: needs(access.Read, with(pathAlloc, readAllocUsage))},
		{path: "/v1/client/stats", get: needs(access.Read, readHostUsage)},
		{path: "/v1/client/fs/cat/*", get: needs(access.Deploy, with(pathFile, readFile))},
		{path: "/v1/client/fs/logs/*", get: needs(access.Read, streamLogs)},
		{path: "/v1/client/fs/ls/*", get: needs(access.Deploy, withBoth(pathFile, pathDir, listFiles))},
		{path: "/v1/client/fs/readat/*", get: needs(access.Deploy, with(pathFile, readFile))},
		{path: "/v1/client/fs/stat/*", get: needs(access.Deploy, withBoth(pathFile, pathDir, statFile))},
		{path: "/v1/client/fs/stream/*", get: needs(access.Deploy, with(pathFile, streamFile))},

		{path: "/v1/services", get: needs(access.Services, listServices), index: serviceIndex},
		{path: "/v1/service/*", get: needs(access.Services, readService), index: serviceIndex},
		{path: "/v1/vars", get: needs(access.Variables, listVariables), index: nodeIndex},
		{path: "/v1/var/*", get: needs(access.Variables, readVariable), put: needs(access.Deploy, withBoth(body, expectedIndex, putVariable)), delete: needs(access.Deploy, with(expectedIndex, deleteVariable)), index: nodeIndex},

		{path: PathJWKS, get: needs(access.Nothing, readJWKS)},
		{path: "/.well-known/openid-configuration", get: needs(access.Nothing, readOpenIDConfiguration)},
		{path: PathKeys, get: needs(access.Admin, listKeys)},
		{path: PathRotateKey, put: needs(access.Admin, rotateKey)},
		{path: PathKey + "*", delete: needs(access.Admin, removeKey)},

		{path: "/v1/nodes", get: needs(access.Read, listNodes), index: nodeIndex},
		{path: "/v1/node/*/allocations", get: needs(access.Read, with(pathNode, listNodeAllocs)), index: nodeIndex},
		unsupported("/v1/node/*/drain", "there is no other node to move to; stop the jobs"),
		unsupported("/v1/node/*/eligibility", "the one node takes every job"),
		unsupported("/v1/node/pools", "there is only one node"),
		{path: "/v1/node/*", get: needs(access.Read, with(pathNode, readNode)), index: nodeIndex},
		{path: "/v1/namespaces", get: needs(access.Read, listNamespaces), index: nodeIndex},
		{path: "/v1/regions", get: needs(access.Health, listRegions)},
		{path: "/v1/search", put: needs(access.Read, with(body, search))},
		{path: "/v1/status/leader", get: needs(access.Health, readLeader)},
		{path: "/v1/agent/self", get: needs(access.Read, readAgent)},
		{path: "/v1/agent/health", get: needs(access.Health, readAgentHealth)},
		{path: "/v1/event/stream", get: needs(access.Read, streamChanges)},
		{path: "/v1/metrics", get: needs(access.Metrics, writeMetrics)},
		{path: "/metrics", get: needs(access.Metrics, writeMetrics)},

		{path: PathJobs, get: needs(access.Read, listTroupeJobs), index: nodeIndex},
		{path: PathJob + "*", get: needs(access.Read, with(pathJob, readTroupeJob)), index: nodeIndex},
		{path: PathAllocs, get: needs(access.Read, listTroupeAllocs), index: nodeIndex},
		{path: PathAlloc + "*", get: needs(access.Read, with(pathAlloc, readTroupeAlloc)), index: allocIndex},
		{path: PathEvents, get: needs(access.Read, streamEvents)},
		{path: PathHealth, get: needs(access.Health, readHealth)},
		{path: PathUsage, get: needs(access.Read, readUsage)},
		{path: PathLink, put: needs(access.Read, with(body, createLink))},
		{path: PathBackup, get: needs(access.Admin, writeBackup)},
		{path: PathTokens, get: needs(access.Admin, with(agentTokens, listTokens)), put: needs(access.Admin, withBoth(tokenRequest, agentTokens, createToken))},
		{path: PathToken + "*", delete: needs(access.Admin, with(agentTokens, revokeToken))},
		unsupported("/v1/acl/*", "tokens have roles in place of policies; use runtime token"),
		{path: PathPreview, put: needs(access.Admin, withJobFile(previewJob))},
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
	return cmp.Or(c.caller.Check(access.Health), c.notImplemented("it has the part of Nomad's API that applies to one machine, listed in docs/http.md"))
}

func (r route) endpoints() map[string]endpoint {
	all := map[string]endpoint{"GET": r.get, "POST": r.put, "PUT": r.put, "DELETE": r.delete}
	maps.DeleteFunc(all, func(_ string, e endpoint) bool { return e.handle == nil })
	return all
}

func (r route) serve(c *call) error {
	endpoints := r.endpoints()
	endpoint, ok := endpoints[c.r.Method]
	if !ok {
		endpoint.need = access.Health // A stranger learns nothing of the routes.
	}
	if err := cmp.Or(c.caller.Check(endpoint.need), c.caller.CheckNamespace(c.query.Get("namespace"))); err != nil {
		return err
	}
	switch c.audit(endpoint.need); {
	case r.advice != "":
		return c.notImplemented(r.advice)
	case !ok:
		allowed := strings.Join(slices.Sorted(maps.Keys(endpoints)), ", ")
		c.w.Header().Set("Allow", allowed)
		return errorWithStatus(http.StatusMethodNotAllowed, "Troupe does not have %s for the route %s, only %s", c.r.Method, r.path, allowed)
	case c.r.Method == http.MethodGet && r.index != nil:
		if err := c.waitForIndex(r.index); err != nil {
			return err
		}
	}
	return endpoint.handle(c)
}
