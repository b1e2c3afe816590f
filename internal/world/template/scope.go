package template

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/troupe/troupe/internal/state/variables"
	"github.com/troupe/troupe/internal/world/identity"
	"github.com/troupe/troupe/internal/world/template/renderer"
	"github.com/troupe/troupe/internal/world/tokens"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/effect"
)

const maxLabel = 120

// scope answers the questions of one execution of one task's template. It decides
// what the task may ask, and gives each request one answer throughout.
type scope struct {
	*World
	render   *effect.Render
	job      renderer.Job
	tokenRev effect.Rev
	// forSecret keeps the deps of a secret block apart from those of templates, since each has one reader.
	forSecret bool
	// lookup finds the answer for a dep of Consul, Vault or a scheduler.
	lookup func(*dep) renderer.Answer
	seen   map[renderer.Request]reply
}

type reply struct {
	dep    *dep // nil for a refusal
	answer renderer.Answer
}

func (w *World) newScope(e *effect.Render, job renderer.Job, t messages.Template, text string) *scope {
	job.Template = renderer.Template{
		Text: text, LeftDelim: t.LeftDelim, RightDelim: t.RightDelim, ErrorOnMissingKey: t.ErrorOnMissingKey,
		Namespace: e.Job.Namespace, AllowPlugin: w.config.AllowPlugin, AllowWriteToFile: w.config.AllowWriteToFile,
		PluginPath: w.pluginPath,
	}
	return &scope{World: w, render: e, job: job, seen: map[renderer.Request]reply{}}
}

func (s *scope) answer(q renderer.Question) renderer.Answer {
	if r, ok := s.seen[q.Request]; ok {
		return r.answer
	}
	var answer renderer.Answer
	d, err := s.resolve(q)
	switch {
	case err != nil:
	case d.Source == effect.FromNode && !d.Remote:
		if answer, err = s.readNode(d); err != nil && !permanent(err) {
			err = nil // It stays unanswered, and Fetch says why.
		}
	default:
		answer = s.lookup(d)
	}
	if err != nil {
		d, answer = nil, renderer.Answer{Refusal: fmt.Sprintf("cannot read %s: %s", d.Label, err)}
	}
	s.seen[q.Request] = reply{d, answer}
	return answer
}

// resolve makes the dep of a question. With an error, only its label is valid.
func (s *scope) resolve(q renderer.Question) (*dep, error) {
	r := q.Request
	query, _ := url.ParseQuery(r.Query) // The renderer encoded it.
	kind, name, known := classify(r, query)
	shown := s.config.Secrets.Redact(name) // The environment holds credentials too.
	if q.Derived {
		shown = s.job.Mask(shown)
	}
	d := &dep{request: r, task: s.render.Task, private: shown != name || q.Derived && (r.Body != "" || r.Server == renderer.Vault && r.Query != "")}
	d.Label = strings.TrimSpace(kind + " " + renderer.Truncate(shown, maxLabel))
	d.Setting = r.Server == renderer.Vault || r.Server == renderer.Consul && strings.HasPrefix(r.Path, "kv/") ||
		r.Server == renderer.Nomad && strings.HasPrefix(r.Path, "var")
	// A server would normalize such a path into that of another endpoint.
	if dots := slices.Contains(strings.Split(r.Path, "/"), ".."); !known || dots && r.Server != renderer.Files {
		return d, errors.New("a template may not make this request")
	}

	switch e := s.render; r.Server {
	case renderer.Consul:
		if strings.HasPrefix(r.Path, leafPath) && !slices.Contains(e.Services, name) {
			return d, errors.New("caLeaf serves only the services of the task's own group")
		}
		own, _ := s.config.Tokens.Consul.Get(tokens.TaskKey(e.Task))
		s.identifyConsul(d, own.Task)
		d.Catalog, d.prefixes = inCatalog(r.Path), s.listings(r.Path, query, own.Task)
		d.Unindexed = slices.Contains([]string{"catalog/datacenters", "agent/self", "partitions"}, r.Path)
		for _, listing := range d.prefixes {
			d.Prefixes = append(d.Prefixes, listing.ID)
		}
	case renderer.Vault:
		if !e.Vault {
			return d, errors.New("the task has no access to Vault; add a vault block to it")
		}
		d.Source = effect.FromVault
		holder := []string{e.Task.String(), string(s.tokenRev)}
		if e.Edition > 0 { // The ids of the first edition are in stores.
			holder = append(holder, strconv.Itoa(e.Edition))
		}
		if s.forSecret {
			holder = append(holder, "secret block")
		}
		d.ID = s.depID(r, holder...)
	default:
		d.Source = effect.FromNode
		d.ID = s.depID(r, e.Task.String())
		d.Remote, d.workload = r.Server == renderer.Nomad && s.config.Identities.HasAPI(), identity.Workload{Job: e.Job, Group: e.Group, Task: e.Task}
		d.reader = variables.Reader{
			Job:   messages.JobKey{Namespace: e.Job.Namespace, ID: cmp.Or(e.Parent, e.Job.ID)},
			Group: e.Group, Task: e.Task.Name, Grants: s.config.Grants,
		}
	}
	return d, nil
}

func (w *World) depID(r renderer.Request, holder ...string) effect.DepID {
	return effect.DepID(w.hash(append([]string{"dep", string(rune(r.Server)), r.Method, r.Path, r.Query, r.Body}, holder...)...))
}

// identifyConsul lets only those share a dep who read it with the same token.
func (w *World) identifyConsul(d *dep, token messages.TaskRef) {
	holder := []string{w.config.ConsulToken}
	if token.Alloc != "" {
		holder = append(holder, token.String())
	}
	d.Source, d.ID, d.consulToken = effect.FromConsul, w.depID(d.request, holder...), token
}

const (
	leafPath  = "agent/connect/ca/leaf/"
	rootsPath = "agent/connect/ca/roots"
)

// endpoints are all that templates may ask of Consul and the node. A path that
// ends in a slash is followed by a name.
var endpoints = []struct {
	server     renderer.Server
	path, kind string
}{
	{renderer.Consul, "kv/", "key"},
	{renderer.Consul, "health/service/", "service"},
	{renderer.Consul, "health/connect/", "Connect service"},
	{renderer.Consul, "catalog/services", "services"},
	{renderer.Consul, "catalog/node/", "node"},
	{renderer.Consul, "catalog/nodes", "nodes"},
	{renderer.Consul, "catalog/datacenters", "datacenters"},
	{renderer.Consul, "agent/self", "the local node"},
	{renderer.Consul, rootsPath, "CA roots"},
	{renderer.Consul, leafPath, "leaf certificate"},
	{renderer.Consul, "peerings", "peerings"},
	{renderer.Consul, "partitions", "partitions"},
	{renderer.Consul, "exported-services", "exported services"},
	{renderer.Nomad, "var/", "variable"},
	{renderer.Nomad, "vars", "variables"},
	{renderer.Nomad, "service/", "built-in service"},
	{renderer.Nomad, "services", "built-in services"},
}

// classify returns the two parts of a request's label, and whether templates may make it.
func classify(r renderer.Request, query url.Values) (kind, name string, known bool) {
	switch {
	case r.Server == renderer.Files && strings.HasPrefix(r.Path, "/"):
		return "the task's own file", r.Path, true // never the host's of that name
	case r.Server == renderer.Files:
		return "file", r.Path, true
	case r.Server == renderer.Vault && r.Method == renderer.MethodList:
		return "secrets under", r.Path, true
	case r.Server == renderer.Vault:
		return "secret", r.Path, r.Method == http.MethodGet || r.Method == http.MethodPut
	}
	for _, e := range endpoints {
		name, ok := strings.CutPrefix(r.Path, e.path)
		switch {
		case !ok || e.server != r.Server || r.Method != http.MethodGet || name != "" && !strings.HasSuffix(e.path, "/"):
		case query.Has("recurse"):
			return "keys under", cmp.Or(name, "/"), true
		case query.Get("prefix") != "":
			return "variables under", query.Get("prefix"), true
		case query.Has("dc"):
			return e.kind, name + "@" + query.Get("dc"), !strings.HasPrefix(r.Path, leafPath)
		default:
			return e.kind, name, true
		}
	}
	return "data", "", false
}

// listings returns the Prefixes of a key or a tree: the listing of its first
// path segment, if it has one, and that of the root.
func (w *World) listings(path string, query url.Values, token messages.TaskRef) (listings []*dep) {
	key, ok := strings.CutPrefix(path, "kv/")
	if !ok {
		return nil
	}
	query.Del("recurse")
	query.Set("keys", "")
	query.Set("separator", "/")
	prefixes := []string{""}
	if first, _, ok := strings.Cut(key, "/"); ok && first != "" {
		prefixes = []string{first + "/", ""}
	}
	for _, prefix := range prefixes {
		d := &dep{listing: true, private: true,
			request: renderer.Request{Server: renderer.Consul, Method: http.MethodGet, Path: "kv/" + prefix, Query: query.Encode()}}
		w.identifyConsul(d, token)
		listings = append(listings, d)
	}
	return listings
}
