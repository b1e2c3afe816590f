package consul

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/hashicorp/go-version"

	"github.com/troupe/troupe/driver"
	"github.com/troupe/troupe/internal/job/interp"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/effect"
)

const (
	ownerKey      = "troupe-owner"
	sidecarSuffix = "-sidecar-proxy"
)

func (w *World) register(ctx context.Context, e effect.RegisterService) effect.Fault {
	body, err := w.resolve(e.Body, e.Task)
	if driver.IsNodeTrouble(err) {
		return w.client.fault(effect.NodeTrouble, "read the task's environment: %v", err)
	} else if err == nil {
		err = mark(body, w.config.NodeID+":"+e.Digest)
	}
	if err != nil {
		return w.client.fault(effect.Fatal, "the registration of %s is malformed: %v", e.ID, err)
	}
	if body["Kind"] == "mesh-gateway" {
		// A token that may not read the version leaves the present spelling.
		agent, fault := w.readAgent(ctx)
		if fault.Temporary() {
			return fault
		}
		respellMeshGateway(body, agent.Config.Version)
	}
	return w.call(ctx, request{method: http.MethodPut, path: "/v1/agent/service/register?replace-existing-checks=true", in: body})
}

// respellMeshGateway adds the names that a gateway's bind settings had before Consul
// 1.8. Such a Consul ignores the present ones, and binds the advertised address.
func respellMeshGateway(service map[string]any, consulVersion string) {
	if v, err := version.NewVersion(consulVersion); err != nil || slices.Compare(v.Segments(), []int{1, 8}) >= 0 {
		return
	}
	proxy, _ := service["Proxy"].(map[string]any)
	config, _ := proxy["Config"].(map[string]any)
	for _, setting := range []string{"bind_addresses", "bind_tagged_addresses", "no_default_bind"} {
		if value, old := config["envoy_gateway_"+setting], "envoy_mesh_gateway_"+setting; value != nil && config[old] == nil {
			config[old] = value
		}
	}
}

// resolve decodes a JSON object with its secrets revealed and, for a task, its
// references resolved.
func (w *World) resolve(body messages.JSON, task messages.TaskRef) (object map[string]any, err error) {
	var env interp.Lookup
	if task != (messages.TaskRef{}) && w.config.TaskEnv != nil && strings.Contains(string(body), "${") {
		// With any other error, the references stay.
		if env, err = w.config.TaskEnv(task); driver.IsNodeTrouble(err) {
			return nil, err
		}
	}
	text, err := interp.Lookup(func(name string) (string, bool) {
		if value, ok := w.config.Secrets.Lookup(name); ok || env == nil {
			return value, ok
		}
		return env(name)
	}).JSON(string(body))
	if err != nil {
		return nil, err
	}
	decoder := json.NewDecoder(strings.NewReader(text))
	decoder.UseNumber()
	if err = decoder.Decode(&object); err == nil && object == nil {
		err = errors.New("it is not an object")
	}
	return object, err
}

// mark names the owner in a service's meta. A sidecar inherits that, unless it
// has meta of its own.
func mark(service map[string]any, owner string) error {
	if service["Meta"] == nil {
		service["Meta"] = map[string]any{}
	}
	meta, ok := service["Meta"].(map[string]any)
	if !ok {
		return errors.New("its meta is not an object")
	}
	meta[ownerKey] = owner
	connect, _ := service["Connect"].(map[string]any)
	sidecar, _ := connect["SidecarService"].(map[string]any)
	if own, _ := sidecar["Meta"].(map[string]any); len(own) > 0 {
		own[ownerKey] = owner
	}
	return nil
}

func (w *World) deregister(ctx context.Context, e effect.DeregisterService) effect.Fault {
	fault := w.call(ctx, request{method: http.MethodPut, path: "/v1/agent/service/deregister/" + url.PathEscape(e.ID)})
	if missing(fault, "Unknown service") {
		return effect.Fault{}
	}
	return fault
}

// missing reports whether Consul said that a thing is not there. Old agents say
// so with status 500, and only the words tell.
func missing(fault effect.Fault, words ...string) bool {
	for _, word := range words {
		if strings.Contains(fault.Text, word) {
			return true
		}
	}
	return fault.Kind == effect.NotFound
}

func (w *World) listServices(ctx context.Context, e effect.ListServices) effect.ServicesFound {
	type service struct {
		Kind string
		Meta struct {
			Owner string `json:"troupe-owner"`
		}
	}
	services := map[string]service{}
	var fault effect.Fault
	if e.Only == "" {
		fault = w.call(ctx, request{method: http.MethodGet, path: "/v1/agent/services", out: &services})
	} else {
		var one service
		if fault = w.call(ctx, request{method: http.MethodGet, path: "/v1/agent/service/" + url.PathEscape(e.Only), out: &one}); missing(fault) {
			fault = effect.Fault{}
		}
		services[e.Only] = one
	}
	if !fault.OK() {
		return effect.ServicesFound{Fault: fault}
	}
	digests := map[string]string{}
	for id, s := range services {
		digest, ours := strings.CutPrefix(s.Meta.Owner, w.config.NodeID+":")
		parent, suffixed := strings.CutSuffix(id, sidecarSuffix)
		_, hasParent := services[parent]
		if sidecar := suffixed && hasParent && s.Kind == "connect-proxy"; ours && !sidecar {
			digests[id] = digest
		}
	}
	return effect.ServicesFound{Digests: digests}
}

func (w *World) writeConfigEntry(ctx context.Context, e effect.WriteConfigEntry) effect.Fault {
	entry, err := w.resolve(e.Entry, messages.TaskRef{})
	if err != nil {
		return w.client.fault(effect.Fatal, "the config entry is malformed: %v", err)
	}
	fault := w.call(ctx, request{method: http.MethodPut, path: "/v1/config", in: entry})
	switch {
	case strings.Contains(fault.Text, "invalid config entry kind"):
		have := "an older version"
		if agent, fault := w.readAgent(ctx); fault.OK() {
			have = agent.Config.Version
		}
		return w.client.fault(effect.Fatal, "the %v entry %q needs Consul 1.8.0 or later, and the agent at %s is %s",
			entry["Kind"], entry["Name"], w.client.address, have)
	case strings.Contains(fault.Text, "failed with status 500") && !strings.Contains(fault.Text, "leader"):
		// The servers refuse an entry that contradicts others with status 500 too.
		fault.Kind = effect.Failed
	}
	return fault
}
