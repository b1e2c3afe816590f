package jobspec

import (
	"encoding/json"
	"strings"

	"github.com/hashicorp/nomad/api"

	"github.com/troupe/troupe/internal/job/credential"
	"github.com/troupe/troupe/messages"
)

// hider replaces each credential that it finds by what it returns for it.
//
// Credentials are known by the name that they stand under, or by their place in a URL. Template text and scripts are
// not searched: nothing marks a secret in those.
type hider func(credential string) string

// minGuessed is the length below which a text is left alone unless it is surely a credential.
// A sealed text is struck from every message, which for "yes" or ":" would make messages unreadable.
const minGuessed = 8

func sealCredentials(job *messages.Job, seal func(string) messages.Secret) {
	h := hider(func(credential string) string { return string(seal(credential)) })
	services := func(list []messages.Service) {
		for _, service := range list {
			for _, check := range service.Checks {
				h.headers(check.Header)
			}
		}
	}
	for _, group := range job.Groups {
		services(group.Services)
		for i := range group.Tasks {
			task := &group.Tasks[i]
			services(task.Services)
			task.Config = h.json(task.Config)
			h.env(task.Env)
			for j := range task.Artifacts {
				artifact := &task.Artifacts[j]
				h.artifact(&artifact.Source, artifact.Options, artifact.Headers)
			}
		}
	}
}

func blankCredentials(job *api.Job) {
	h := hider(func(string) string { return "" })
	services := func(list []*api.Service) {
		for _, service := range list {
			for _, check := range service.Checks {
				h.headers(check.Header)
			}
			if task := value(service.Connect).SidecarTask; task != nil {
				h.config("", task.Config)
				h.env(task.Env)
			}
		}
	}
	for _, group := range job.TaskGroups {
		services(group.Services)
		for _, task := range group.Tasks {
			services(task.Services)
			h.config("", task.Config)
			h.env(task.Env)
			for _, artifact := range task.Artifacts {
				h.artifact(artifact.GetterSource, artifact.GetterOptions, artifact.GetterHeaders)
			}
		}
	}
}

// text hides a credential. A ${...} reference in it stays, as nothing resolves one inside a revealed secret.
func (h hider) text(s string) string {
	if s == "" {
		return ""
	}
	if _, reference, _ := cutReference(s); reference == "" {
		return h(s)
	}
	var out strings.Builder
	for s != "" {
		var literal, reference string
		if literal, reference, s = cutReference(s); len(literal) >= minGuessed {
			literal = h(literal)
		}
		out.WriteString(literal + reference)
	}
	return out.String()
}

// cutReference cuts s around its first reference, with any $ that escapes it.
func cutReference(s string) (before, reference, after string) {
	start := strings.Index(s, "${")
	length := strings.IndexByte(s[max(start, 0):], '}')
	if start < 0 || length < 0 {
		return s, "", ""
	}
	before = strings.TrimRight(s[:start], "$")
	return before, s[len(before) : start+length+1], s[start+length+1:]
}

// named hides s if its name marks it as a credential, and otherwise the credentials in it if it is a URL.
func (h hider) named(name, s string) string {
	if credential.IsSensitive(name) {
		return h.text(s)
	}
	return h.url(s)
}

// guessed is named for the names that people choose themselves.
func (h hider) guessed(name, s string) string {
	if len(s) < minGuessed {
		return s
	}
	return h.named(name, s)
}

// url hides a URL's password, or the token that stands in place of its user, and the credentials in its query.
func (h hider) url(s string) string {
	scheme, rest, ok := strings.Cut(s, "://")
	if !ok || strings.ContainsAny(s, " \n") {
		return s
	}
	end := strings.IndexAny(rest+"/", "/?")
	if at := strings.LastIndexByte(rest[:end], '@'); at >= 0 {
		if user, password, ok := strings.Cut(rest[:at], ":"); ok {
			if password == "" || password == "x-oauth-basic" {
				user = h.text(user)
			}
			rest = user + ":" + h.text(password) + rest[at:]
		} else if strings.Contains(scheme, "http") {
			rest = h.text(user) + rest[at:]
		}
	}
	return scheme + "://" + h.query(rest)
}

func (h hider) query(address string) string {
	address, query, ok := strings.Cut(address, "?")
	if !ok {
		return address
	}
	pairs := strings.Split(query, "&")
	for i, pair := range pairs {
		if name, v, ok := strings.Cut(pair, "="); ok && credential.IsSensitive(name) {
			pairs[i] = name + "=" + h.text(v)
		}
	}
	return address + "?" + strings.Join(pairs, "&")
}

func (h hider) artifact(source *string, options, headers map[string]string) {
	if strings.Contains(*source, "://") {
		*source = h.url(*source)
	} else {
		*source = h.query(*source)
	}
	for _, m := range []map[string]string{options, headers} {
		for _, name := range sortedKeys(m) {
			m[name] = h.named(name, m[name])
		}
	}
}

func (h hider) headers(headers map[string][]string) {
	for _, name := range sortedKeys(headers) {
		for i, v := range headers[name] {
			headers[name][i] = h.named(name, v)
		}
	}
}

func (h hider) env(env map[string]string) {
	for _, name := range sortedKeys(env) {
		env[name] = h.guessed(name, env[name])
	}
}

func (h hider) json(config messages.JSON) messages.JSON {
	var object map[string]any
	decoder := json.NewDecoder(strings.NewReader(string(config)))
	decoder.UseNumber()
	if decoder.Decode(&object) != nil {
		return config // empty
	}
	h.config("", object)
	hidden, _ := marshalConfig(object) // it came from JSON
	return hidden
}

// config hides the credentials in v, which stands under name, in place where it can.
func (h hider) config(name string, v any) any {
	switch v := v.(type) {
	case string:
		if name == "password" {
			return h.text(v)
		}
		return h.guessed(name, v)
	case map[string]any:
		for _, key := range sortedKeys(v) {
			v[key] = h.config(key, v[key])
		}
	case map[string]string:
		for _, key := range sortedKeys(v) {
			v[key], _ = h.config(key, v[key]).(string)
		}
	case []map[string]any:
		for _, item := range v {
			h.config(name, item)
		}
	case []any:
		for i, item := range v {
			v[i] = h.config(name, item)
		}
	}
	return v
}
