package taskenv

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"slices"
	"strconv"

	"github.com/troupe/troupe/internal/engine/codec"
	"github.com/troupe/troupe/internal/job/interp"
	"github.com/troupe/troupe/messages"
)

// SidecarSuffix is what Consul adds to a service's id for that of its sidecar.
const SidecarSuffix = "-sidecar-proxy"

// Advertising is what the address and the tags of a service depend on, beyond its scope.
type Advertising struct {
	Canary          bool
	DriverAddress   string // of the task's current run
	DriverByDefault bool   `json:",omitempty"` // address_mode "auto" means that address
}

// Endpoints resolves the services of the scope, in the job's order. An error
// names the service.
func (s Scope) Endpoints(a Advertising) ([]messages.Endpoint, error) {
	services := s.Group.Services
	if s.Task != nil {
		services = s.Task.Services
	}
	env := s.Env()
	var endpoints []messages.Endpoint
	for _, service := range services {
		e, err := s.endpoint(service, env, a)
		if err == nil && slices.ContainsFunc(endpoints, func(other messages.Endpoint) bool { return other.ID == e.ID }) {
			err = fmt.Errorf("another service has the same name and port %q", e.Service.Port)
		}
		if err != nil {
			return nil, fmt.Errorf("service %q: %w", e.Service.Name, err)
		}
		endpoints = append(endpoints, e)
	}
	return endpoints, nil
}

// ProxyService returns the id under which Consul knows the scope's proxy task.
func (s Scope) ProxyService() (string, error) {
	role := s.Task.Role
	if role.Service == "" {
		return "", fmt.Errorf("task %q is a %s, but names no service", s.Task.Name, role.Kind)
	}
	i := ConnectService(s.Group, role)
	if i < 0 {
		return "", fmt.Errorf("task %q is a %s for %q, but the group has no such Connect service", s.Task.Name, role.Kind, role.Service)
	}
	s.Task = nil
	endpoints, err := s.Endpoints(Advertising{})
	if err != nil {
		return "", err
	}
	if role.Kind == messages.SidecarRole {
		return endpoints[i].ID + SidecarSuffix, nil
	}
	return endpoints[i].ID, nil
}

func (s Scope) endpoint(spec messages.Service, env map[string]string, a Advertising) (e messages.Endpoint, err error) {
	// The world resolves references again in all that goes to Consul, and in what any check sends or runs.
	names, early, prefix := s.Lookup(env), s.EarlyLookup(env), messages.NomadServicePrefix
	if spec.Provider != messages.BuiltinProvider {
		names, prefix = early, cmp.Or(s.Placement.ServicePrefix, prefix)
	}
	service := resolveService(spec, names, a.Canary)
	if spec.Connect != nil {
		service.Connect = new(s.resolveConnect(*spec.Connect, names))
	}
	owner := cmp.Or(s.taskName(), "group-"+s.Group.Name)
	e = messages.Endpoint{
		ID:        fmt.Sprintf("%s%s-%s-%s-%s", prefix, s.Placement.ID, owner, service.Name, service.Port),
		Task:      s.taskName(),
		Service:   service,
		Placement: s.Placement,
		Bridge:    s.Group.Network.Bridge,
	}
	if e.Address, e.Port, err = s.locate(service.Address, service.Port, service.AddressMode, a); err != nil {
		return e, err
	}
	// A gateway is reached at the node's address even when it names no port.
	if e.Address == "" && service.Connect != nil && service.Connect.Gateway != nil {
		e.Address = s.Node.Address
	}
	for i, check := range spec.Checks {
		probe := messages.Probe{Alloc: s.Placement.ID, Check: resolveCheck(check, names, early)}
		if check.Type != messages.ScriptCheck {
			address := ""
			if check.AddressMode == "" {
				address = service.Address
			}
			label := cmp.Or(probe.Check.Port, service.Port)
			if probe.Address, probe.Port, err = s.locate(address, label, cmp.Or(check.AddressMode, messages.AddressHost), a); err != nil {
				return e, fmt.Errorf("check %q: %w", probe.Check.Name, err)
			}
		}
		sum := sha256.Sum256(append(codec.Marshal(&probe), e.ID+strconv.Itoa(i)...))
		probe.ID = "_nomad-check-" + hex.EncodeToString(sum[:20])
		e.Probes = append(e.Probes, probe)
	}
	e.Probes = append(e.Probes, s.proxyProbes(spec.Name, e)...)
	return e, nil
}

// locate turns a port label or number into the address and port of an address
// mode. An empty address leaves the choice to Consul.
func (s Scope) locate(address, label string, mode messages.AddressMode, a Advertising) (string, int, error) {
	port, known := s.Placement.Port(s.taskName(), label)
	if !known && label != "" {
		number, err := strconv.Atoi(label)
		if err != nil || number < 1 || number > 65535 {
			return "", 0, fmt.Errorf("port %q is neither a label of the group's network nor a port number", label)
		}
		port.Port, port.To = number, number
	}
	switch {
	case address != "":
		return address, port.Port, nil
	case mode == messages.AddressAlloc:
		if s.Placement.Address == "" {
			return "", 0, fmt.Errorf("address_mode %q needs a bridge network", mode)
		}
		return s.Placement.Address, port.To, nil
	case mode == messages.AddressDriver, mode == messages.AddressAuto && a.DriverByDefault:
		// A task that has no address of its own has that of its allocation.
		return cmp.Or(a.DriverAddress, s.Placement.Address, s.Node.Address), port.To, nil
	default:
		return port.IP, port.Port, nil
	}
}

func resolveService(s messages.Service, names interp.Lookup, canary bool) messages.Service {
	if canary && len(s.CanaryTags) > 0 {
		s.Tags = s.CanaryTags
	}
	if canary && len(s.CanaryMeta) > 0 {
		s.Meta = s.CanaryMeta
	}
	s.Name, s.Port, s.Address = names.Text(s.Name), names.Text(s.Port), names.Text(s.Address)
	s.Tags, s.Meta, s.TaggedAddresses = names.Texts(s.Tags), names.Values(s.Meta), names.Values(s.TaggedAddresses)
	s.CanaryTags, s.CanaryMeta, s.Checks = nil, nil, nil
	return s
}

func (s Scope) resolveConnect(c messages.Connect, names interp.Lookup) messages.Connect {
	// The label of a port that was added for a service spells its name as the job does, references included.
	label := func(text string) string {
		if _, ok := s.Placement.Port("", text); ok {
			return text
		}
		return names.Text(text)
	}
	resolveJSON := func(doc messages.JSON) messages.JSON {
		if resolved, err := names.JSON(string(doc)); err == nil {
			return messages.JSON(resolved)
		}
		return doc // Consul will say what is wrong with it
	}
	if c.Sidecar != nil {
		p := *c.Sidecar
		p.Port = label(p.Port)
		p.Tags, p.Meta, p.Config = names.Texts(p.Tags), names.Values(p.Meta), resolveJSON(p.Config)
		p.LocalServiceAddress = names.Text(p.LocalServiceAddress)
		p.Upstreams = slices.Clone(p.Upstreams)
		for i := range p.Upstreams {
			u := &p.Upstreams[i]
			u.Name, u.Namespace, u.Datacenter = names.Text(u.Name), names.Text(u.Namespace), names.Text(u.Datacenter)
			u.BindAddress, u.SocketPath, u.Config = names.Text(u.BindAddress), names.Text(u.SocketPath), resolveJSON(u.Config)
		}
		p.Expose = slices.Clone(p.Expose)
		for i := range p.Expose {
			x := &p.Expose[i]
			x.Path, x.Protocol, x.ListenerPort = names.Text(x.Path), names.Text(x.Protocol), label(x.ListenerPort)
		}
		c.Sidecar = &p
	}
	if c.Gateway != nil {
		g := *c.Gateway
		g.Config, g.Entry = resolveJSON(g.Config), resolveJSON(g.Entry)
		c.Gateway = &g
	}
	return c
}

func resolveCheck(c messages.Check, names, early interp.Lookup) messages.Check {
	for _, text := range []*string{&c.Name, &c.Port, &c.Protocol, &c.Method, &c.TLSServerName, &c.GRPCService, &c.Notes} {
		*text = names.Text(*text)
	}
	c.Path, c.Body, c.Command, c.Args = early.Text(c.Path), early.Text(c.Body), early.Text(c.Command), early.Texts(c.Args)
	if c.Header != nil {
		header := make(map[string][]string, len(c.Header))
		for name, values := range c.Header { // in any order
			header[name] = early.Texts(values)
		}
		c.Header = header
	}
	return c
}
