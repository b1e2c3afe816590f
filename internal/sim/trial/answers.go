package trial

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/troupe/troupe/internal/sim/model"
	"github.com/troupe/troupe/internal/text/lazy"
	"github.com/troupe/troupe/internal/world/template/renderer"
)

const (
	// plainValue is a text, a number, a truth value and JSON.
	plainValue = "1"
	// maxFields bounds a made-up object.
	maxFields = 200
)

var fieldName = lazy.Regexp(`\.([A-Za-z_]\w*)|"([\w.-]+)"`)

// words returns the names that a template may look up in an object or in the environment.
func words(text string) (names []string) {
	for _, match := range fieldName().FindAllStringSubmatch(text, -1) {
		if name := match[1] + match[2]; len(names) < maxFields && !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	return names
}

// object returns JSON with each of the names as a field, whose value is JSON too.
func object(names []string, value string) string {
	fields := map[string]json.RawMessage{}
	for _, name := range names {
		fields[name] = json.RawMessage(value)
	}
	return encode(fields)
}

// encode is for values that always have an encoding.
func encode[T any](value T) string {
	text, _ := json.Marshal(value)
	return string(text)
}

// valuesFor lists the values to try for what a template reads, the likeliest first.
func valuesFor(text string) []string {
	values := []string{plainValue, "MQ==", "A=1", "1s", `["1"]`}
	if names := words(text); strings.Contains(text, "JSON") || strings.Contains(text, "Json") || strings.Contains(text, "YAML") {
		names = names[:min(len(names), maxFields/4)] // since they are nested
		for _, leaf := range []string{`"1"`, "1"} {
			flat := object(names, leaf)
			values = append(values, flat, "["+flat+"]", object(names, flat), object(names, "["+leaf+"]"), object(names, "["+flat+"]"))
		}
	}
	return values
}

// answer replies as the server would. It uses value for what nobody has given, and reports whether it did.
func (s *search) answer(r renderer.Request, value string) (answer renderer.Answer, madeUp bool) {
	if r.Server == renderer.Vault && !s.render.Vault {
		return renderer.Answer{Refusal: "cannot read secret " + r.Path + ": the task has no access to Vault; add a vault block to it"}, false
	}
	body, madeUp := s.body(r, value)
	if body == "" {
		return renderer.Answer{}, false
	}
	return renderer.Answer{Status: http.StatusOK, Body: []byte(body), Rev: fmt.Sprintf("%x", sha256.Sum256([]byte(body)))}, madeUp
}

// body returns "" for a request that it does not know.
func (s *search) body(r renderer.Request, value string) (body string, madeUp bool) {
	fields := func(kind, path string, always ...string) (string, bool) {
		if given, ok := s.data[model.Datum{Kind: kind, Name: path}]; ok {
			return given, false
		}
		return object(append(words(s.job.Template.Text), always...), encode(value)), true
	}
	key, isKey := strings.CutPrefix(r.Path, "kv/")
	path, isVariable := strings.CutPrefix(r.Path, "var/")
	switch {
	case r.Server == renderer.Files:
		return value, true
	case r.Server == renderer.Vault && r.Method == renderer.MethodList:
		return `{"data":{"keys":["one"]}}`, false
	case r.Server == renderer.Vault:
		// The fields are where either version of the KV engine has them.
		flat, madeUp := fields("secret", r.Path, "value", "certificate", "private_key", "issuing_ca")
		var data map[string]json.RawMessage
		if json.Unmarshal([]byte(flat), &data) != nil || data == nil {
			return "", false
		}
		if strings.Contains(s.job.Template.Text, ".data") || strings.Contains(s.job.Template.Text, `"data"`) {
			data["data"], data["metadata"] = json.RawMessage(flat), json.RawMessage(`{"version":1,"created_time":"2020-01-01T00:00:00Z"}`)
		}
		return `{"auth":{"client_token":"1"},"wrap_info":{"token":"1"},"data":` + encode(data) + `}`, madeUp
	case r.Server == renderer.Nomad && isVariable:
		items, madeUp := fields("nomadVar", path, "value")
		return fmt.Sprintf(`{"Namespace":%s,"Path":%s,"ModifyIndex":1,"Items":%s}`, encode(s.render.Job.Namespace), encode(path), items), madeUp
	case r.Server == renderer.Consul && isKey:
		query, _ := url.ParseQuery(r.Query)
		return s.keys(key, query.Has("recurse"), value)
	}
	return listing(r), false
}

// keys answers for one key, or for those below a prefix.
func (s *search) keys(name string, below bool, value string) (body string, madeUp bool) {
	found := map[string]string{}
	for d, given := range s.data {
		if d.Kind == "key" && (d.Name == name || below && strings.HasPrefix(d.Name, name)) {
			found[d.Name] = given
		}
	}
	if madeUp = len(found) == 0; madeUp && below {
		found[strings.TrimPrefix(strings.TrimSuffix(name, "/")+"/one", "/")] = value
	} else if madeUp {
		found[name] = value
	}
	type pair struct {
		Key   string
		Value []byte
	}
	var pairs []pair
	for _, key := range slices.Sorted(maps.Keys(found)) {
		pairs = append(pairs, pair{key, []byte(found[key])})
	}
	return encode(pairs), madeUp
}

// listing answers a question about services, nodes or certificates, with one of each.
func listing(r renderer.Request) string {
	const node = `{"ID":"1","Node":"other","Address":"192.0.2.9","Datacenter":"dc1"}`
	name := encode(r.Path[strings.LastIndexByte(r.Path, '/')+1:])
	service := `{"ID":"1","Service":` + name + `,"Address":"192.0.2.9","Port":80}`
	for _, known := range []struct {
		server       renderer.Server
		prefix, body string
	}{
		{renderer.Consul, "health/", `[{"Node":` + node + `,"Service":` + service + `,"Checks":[{"Status":"passing"}]}]`},
		{renderer.Consul, "catalog/services", `{"other":[]}`},
		{renderer.Consul, "catalog/nodes", "[" + node + "]"},
		{renderer.Consul, "catalog/node/", `{"Node":` + node + `,"Services":{"1":` + service + `}}`},
		{renderer.Consul, "catalog/datacenters", `["dc1"]`},
		{renderer.Consul, "agent/self", `{"Config":{"NodeName":"sim"}}`},
		{renderer.Consul, "agent/connect/ca/roots", `{"Roots":[{"ID":"1","RootCert":"1","Active":true}]}`},
		{renderer.Consul, "agent/connect/ca/leaf/", `{"CertPEM":"1","PrivateKeyPEM":"1","Service":` + name + `}`},
		{renderer.Nomad, "vars", `[]`},
		{renderer.Nomad, "services", `[{"Services":[{"ServiceName":"other"}]}]`},
		{renderer.Nomad, "service/", `[{"ID":"1","ServiceName":` + name + `,"Address":"192.0.2.9","Port":80}]`},
	} {
		if r.Server == known.server && strings.HasPrefix(r.Path, known.prefix) {
			return known.body
		}
	}
	return ""
}
