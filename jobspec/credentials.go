package jobspec

import (
	"encoding/json"
	"strings"

	"github.com/hashicorp/nomad/api"

	"github.com/troupe/troupe/internal/job/credential"
	"github.com/troupe/troupe/messages"
)

// redactor finds credentials in a job, and replaces each with the function's result for it.
//
// A credential is recognised by the name of its key, or by its position in a URL. Template text and scripts are
// not searched, because nothing marks a secret in those.
type redactor func(credential string) string

// minSecretLen is the length below which a text is left alone unless it is certainly a credential.
// A sealed text is redacted from every message, which for "yes" or ":" would make messages unreadable.
const minSecretLen = 8

func sealCredentials(job *messages.Job, seal func(string) messages.Secret) {
	h := redactor(func(credential string) string { return string(seal(credential)) })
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
	h := redactor(func(string) string { return "" })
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

// text hides a credential. A ${...} reference in it is kept, because references are not resolved inside a revealed secret.
func (h redactor) text(s string) string {
	if s == "" {
		return ""
	}
	if _, reference, _ := cutReference(s); reference == "" {
		return h(s)
	}
	var out strings.Builder
	for s != "" {
		var literal, reference string
		if literal, reference, s = cutReference(s); len(literal) >= minSecretLen {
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
func (h redactor) named(name, s string) string {
	if credential.IsSensitive(name) {
		return h.text(s)
	}
	return h.url(s)
}

// userNamed is like named, for names that users choose freely. Those are weaker evidence, so short values are kept.
func (h redactor) userNamed(name, s string) string {
	if len(s) < minSecretLen {
		return s
	}
	return h.named(name, s)
}

// url hides a URL's password, or a token given as its user, and the credentials in its query.
func (h redactor) url(s string) string {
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

func (h redactor) query(address string) string {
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

func (h redactor) artifact(source *string, options, headers map[string]string) {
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

func (h redactor) headers(headers map[string][]string) {
	for _, name := range sortedKeys(headers) {
		for i, v := range headers[name] {
			headers[name][i] = h.named(name, v)
		}
	}
}

func (h redactor) env(env map[string]string) {
	for _, name := range sortedKeys(env) {
		env[name] = h.userNamed(name, env[name])
	}
}

func (h redactor) json(config messages.JSON) messages.JSON {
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

// config hides the credentials in v, the value of the key name. It changes maps and lists in place.
func (h redactor) config(name string, v any) any {
	switch v := v.(type) {
	case string:
		if name == "password" {
			return h.text(v)
		}
		return h.userNamed(name, v)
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
