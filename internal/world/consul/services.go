package consul

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"github.com/hashicorp/consul/api"
	"github.com/hashicorp/go-version"

	"github.com/troupe/troupe/driver"
	"github.com/troupe/troupe/internal/job/consulrules"
	"github.com/troupe/troupe/internal/job/interp"
	"github.com/troupe/troupe/internal/job/taskenv"
	"github.com/troupe/troupe/internal/world/tokens"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/effect"
)

func (w *World) register(ctx context.Context, e effect.RegisterService) effect.Fault {
	var service api.AgentServiceRegistration
	body, final, err := w.resolve(ctx, e.Body, e.Task)
	if driver.IsNodeTrouble(err) {
		return w.client.fault(effect.NodeTrouble, "read the task's environment: %v", err)
	} else if err == nil {
		err = decodeStrict(body, &service)
	}
	if err != nil {
		return w.client.fault(effect.Fatal, "the registration of %s is malformed: %v", e.ID, err)
	}
	if err := checkResolved(&service, final); err != nil {
		return w.client.fault(effect.Fatal, "%v", err)
	}
	if err := w.guardChecks(ctx, &service); err != nil {
		return w.client.fault(effect.Fatal, "service %q, %v", service.Name, err)
	}
	setOwner(&service, w.config.NodeID+":"+e.Digest)
	if service.Kind == api.ServiceKindMeshGateway && service.Proxy != nil {
		// If the token may not read the version, only the current names are sent.
		agent, fault := w.client.readAgent(ctx)
		if fault.Temporary() {
			return fault
		}
		addOldGatewayKeys(service.Proxy.Config, agent.Config.Version)
	}
	token, fault := w.serviceToken(ctx, e, service.Name)
	if !fault.OK() {
		return fault
	}
	options := api.ServiceRegisterOpts{ReplaceExistingChecks: true, Token: token}.WithContext(ctx)
	return w.client.Classify(w.api.Agent().ServiceRegisterOpts(&service, options))
}

// checkResolved applies Consul's rules to the parts of a service that a task's environment or a secret can change.
func checkResolved(service *api.AgentServiceRegistration, final bool) error {
	s := messages.Service{
		Name: service.Name, Kind: string(service.Kind), Address: service.Address, Port: strconv.Itoa(service.Port),
		Meta: service.Meta, TaggedAddresses: map[string]string{},
	}
	for tag, address := range service.TaggedAddresses {
		s.TaggedAddresses[tag] = net.JoinHostPort(address.Address, strconv.Itoa(address.Port))
	}
	if c := service.Connect; c != nil && c.SidecarService != nil {
		s.Connect = &messages.Connect{Sidecar: &messages.Sidecar{Meta: c.SidecarService.Meta}}
	}
	return consulrules.Subject{Service: s, Final: final}.Err()
}

// addOldGatewayKeys adds the names that a mesh gateway's bind settings had before Consul
// 1.8. Such a Consul ignores the current names, and binds the advertised address.
func addOldGatewayKeys(config map[string]any, consulVersion string) {
	if v, err := version.NewVersion(consulVersion); err != nil || slices.Compare(v.Segments(), []int{1, 8}) >= 0 {
		return
	}
	for _, setting := range []string{"bind_addresses", "bind_tagged_addresses", "no_default_bind"} {
		if value, old := config["envoy_gateway_"+setting], "envoy_mesh_gateway_"+setting; value != nil && config[old] == nil {
			config[old] = value
		}
	}
}

// resolve replaces the secret handles in a JSON text and, for a task, the references to its environment.
// The text is not final if that environment could not be read.
func (w *World) resolve(ctx context.Context, body messages.JSON, task messages.TaskRef) (text string, final bool, err error) {
	var env interp.Lookup
	if task != (messages.TaskRef{}) && strings.Contains(string(body), "${") {
		ctx, cancel := context.WithTimeout(ctx, w.client.settings.Timeout)
		defer cancel()
		// With any other error, the references stay.
		if env, err = w.config.Host.Lookup(ctx, task); driver.IsNodeTrouble(err) {
			return "", false, err
		}
	}
	final = err == nil
	var lacking error
	text, err = interp.Lookup(func(name string) (string, bool) {
		value, ok := w.client.secrets.Lookup(name)
		if !ok && env != nil {
			value, ok = env(name)
		}
		// A reference to one of the task's blocks never stays, and needs no environment.
		if block, key, isSecret := interp.CutSecret(name); isSecret && !ok {
			held, hasBlock := w.config.Tokens.Blocks.Get(tokens.BlockKey(task, block))
			if value, ok = held.Values[key]; !ok && hasBlock {
				lacking = fmt.Errorf("the task has no value for ${%s}", name)
			}
		}
		return value, ok
	}).JSON(string(body))
	return text, final, cmp.Or(err, lacking)
}

// decodeStrict refuses a field that consul/api would drop, and keeps all digits of the numbers in a proxy's config.
func decodeStrict[T any](text string, into T) error {
	decoder := json.NewDecoder(strings.NewReader(text))
	decoder.UseNumber()
	decoder.DisallowUnknownFields()
	return decoder.Decode(into)
}

// setOwner names the owner in a service's meta. A sidecar inherits that, unless it has meta of its own.
func setOwner(service *api.AgentServiceRegistration, owner string) {
	if service.Meta == nil {
		service.Meta = map[string]string{}
	}
	service.Meta[consulrules.OwnerKey] = owner
	if c := service.Connect; c != nil && c.SidecarService != nil && len(c.SidecarService.Meta) > 0 {
		c.SidecarService.Meta[consulrules.OwnerKey] = owner
	}
}

func (w *World) deregister(ctx context.Context, id string) effect.Fault {
	token := w.tokenOfService(id)
	err := w.api.Agent().ServiceDeregisterOpts(id, (&api.QueryOptions{Token: token}).WithContext(ctx))
	if token != "" && w.client.Classify(err).Kind == effect.Denied { // It may have expired.
		err = w.api.Agent().ServiceDeregisterOpts(id, queryOptions(ctx))
	}
	if statusCode(err) == http.StatusNotFound || consulSaid(err, "Unknown service") {
		return effect.Fault{}
	}
	return w.client.Classify(err)
}

func (w *World) listServices(ctx context.Context, e effect.ListServices) effect.ServicesFound {
	services := map[string]*api.AgentService{}
	var err error
	if e.Only == "" {
		services, err = w.api.Agent().ServicesWithFilterOpts("", queryOptions(ctx))
	} else if services[e.Only], _, err = w.api.Agent().Service(e.Only, queryOptions(ctx)); statusCode(err) == http.StatusNotFound {
		err = nil
	}
	if err != nil {
		return effect.ServicesFound{Fault: w.client.Classify(err)}
	}
	digests := map[string]string{}
	for id, s := range services {
		if s == nil {
			continue
		}
		digest, ours := strings.CutPrefix(s.Meta[consulrules.OwnerKey], w.config.NodeID+":")
		parent, suffixed := strings.CutSuffix(id, taskenv.SidecarSuffix)
		if sidecar := suffixed && services[parent] != nil && s.Kind == api.ServiceKindConnectProxy; ours && !sidecar {
			digests[id] = digest
		}
	}
	return effect.ServicesFound{Digests: digests}
}

func (w *World) findInstances(ctx context.Context, e effect.FindInstances) (found effect.InstancesFound) {
	foreign := func(entry *api.ServiceEntry) bool {
		return entry != nil && entry.Service != nil && !strings.HasPrefix(entry.Service.Meta[consulrules.OwnerKey], w.config.NodeID+":")
	}
	for _, name := range e.Services {
		entries, meta, err := w.api.Health().Service(name, "", true, (&api.QueryOptions{RequireConsistent: true}).WithContext(ctx))
		switch {
		case err != nil:
			if found.Fault = w.client.Classify(err); found.Temporary() {
				return found
			}
		case slices.ContainsFunc(entries, foreign):
			found.Services = append(found.Services, name)
		case meta.ResultsFilteredByACLs:
			found.Fault = w.client.fault(effect.Denied, "Consul hides instances of %q from the node's token, which must read services and nodes", name)
		}
	}
	return found
}

func (w *World) writeConfigEntry(ctx context.Context, e effect.WriteConfigEntry) effect.Fault {
	entry, err := w.decodeConfigEntry(ctx, e.Entry)
	if err != nil {
		return w.client.fault(effect.Fatal, "the config entry is malformed: %v", err)
	}
	_, _, err = w.api.ConfigEntries().Set(entry, writeOptions(ctx))
	fault := w.client.Classify(err)
	switch {
	case consulSaid(err, "invalid config entry kind"):
		agent, _ := w.client.readAgent(ctx) // only for the message
		return w.client.fault(effect.Fatal, "the %s entry %q needs Consul 1.8.0 or later, and the agent at %s is %s",
			entry.GetKind(), entry.GetName(), w.client.address, cmp.Or(agent.Config.Version, "an older version"))
	case fault.Kind == effect.Unreachable && statusCode(err) == http.StatusInternalServerError && !consulSaid(err, "leader"):
		// The servers refuse an entry that contradicts others with status 500 too.
		fault.Kind = effect.Failed
	}
	return fault
}

func (w *World) decodeConfigEntry(ctx context.Context, body messages.JSON) (api.ConfigEntry, error) {
	text, _, err := w.resolve(ctx, body, messages.TaskRef{})
	if err != nil {
		return nil, err
	}
	entry, err := api.DecodeConfigEntryFromJSON([]byte(text))
	if err != nil {
		return nil, err
	}
	return entry, decodeStrict(text, entry)
}
