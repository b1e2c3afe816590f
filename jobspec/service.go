package jobspec

import (
	"cmp"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/hashicorp/nomad/api"

	"github.com/troupe/troupe/internal/job/interp"
	"github.com/troupe/troupe/internal/world/drivers"
	"github.com/troupe/troupe/internal/world/drivers/driverconfig"
	"github.com/troupe/troupe/messages"
)

// services converts the services of a task, or of the group if task is nil.
func (g *groupCompiler) services(parent site, services []*api.Service, task *api.Task) []messages.Service {
	var list []messages.Service
	errors := parent.c.errors
	ids, proxied := map[[2]string]bool{}, map[string]bool{}
	for i, service := range services {
		at := parent.item("service", i).named("service", service.Name)
		if id := [2]string{service.Name, service.PortLabel}; ids[id] {
			at.errorf("another service here has this name and port, and so would get the same ID; rename one")
		} else if ids[id] = true; roleOf(service).Proxy() {
			if proxied[service.Name] {
				at.errorf("another service of the group with this name has a proxy; rename one")
			}
			proxied[service.Name] = true
		}
		list = append(list, g.service(at, service, task))
	}
	if task == nil {
		g.checkUpstreamPorts(list)
	}
	for i, service := range list {
		if service.Provider == messages.ConsulProvider && parent.c.errors == errors {
			g.checkForConsul(parent.item("service", i).named("service", service.Name), service)
		}
	}
	return list
}

func (g *groupCompiler) service(at site, s *api.Service, task *api.Task) messages.Service {
	spec := messages.Service{
		Name:              s.Name,
		Provider:          oneOf(at, "provider", s.Provider, messages.ConsulProvider, messages.BuiltinProvider),
		Port:              s.PortLabel,
		Address:           s.Address,
		AddressMode:       addressMode(at, s.AddressMode, task, messages.AddressAuto),
		Kind:              oneOf(at, "kind", s.Kind, "", "api-gateway", "ingress-gateway", "mesh-gateway", "terminating-gateway"),
		Tags:              listOrNil(s.Tags),
		CanaryTags:        listOrNil(s.CanaryTags),
		Meta:              s.Meta,
		CanaryMeta:        s.CanaryMeta,
		TaggedAddresses:   s.TaggedAddresses,
		EnableTagOverride: s.EnableTagOverride,
		Weights:           (*messages.Weights)(s.Weights),
	}
	spec.Login = g.serviceLogin(at, s, task)
	if !isServiceName(s.Name) {
		at.key("name").errorf("a service's name must be at most 63 letters, digits and inner dashes; set name to such a one")
	}
	if s.Address != "" && spec.AddressMode != messages.AddressAuto {
		at.key("address").errorf(`address can be set only with address_mode "auto"`)
	}
	compileOnUpdate(at, s.OnUpdate)
	if task == nil {
		spec.Task = g.taskName(at, s.TaskName, value(s.Connect).Native)
	}
	g.checkServicePort(at, s, task, s.PortLabel)
	for i := range s.Checks {
		spec.Checks = append(spec.Checks, g.check(at.item("check", i), &s.Checks[i], s, task))
	}
	warnOfLinkLocal(at.key("address"), spec.CheckedAddress())
	switch connect := at.key("connect"); {
	case s.Connect == nil:
	case task != nil:
		connect.errorf("only a group's service can have a connect block; move the service to the group")
	case spec.Provider == messages.BuiltinProvider:
		connect.errorf(`Connect needs provider "consul"`)
	default:
		spec.Connect = g.connect(connect, s)
	}
	refuseSettings(at.key("meta"), sortedKeys(s.Meta))
	if spec.Provider == messages.BuiltinProvider && len(s.Meta)+len(s.CanaryMeta)+len(s.TaggedAddresses) > 0 {
		at.warnf(`meta, canary_meta and tagged_addresses are ignored with provider "nomad"`)
	}
	return spec
}

// isServiceName reports whether name is a DNS label, assuming that its references resolve to letters.
func isServiceName(name string) bool {
	name = interp.Lookup(func(string) (string, bool) { return "x", true }).Text(name)
	return name != "" && len(name) <= 63 && !strings.ContainsFunc(name, notInHostName) && strings.Trim(name, "-") == name
}

func addressMode(at site, given string, task *api.Task, unset messages.AddressMode) messages.AddressMode {
	mode := oneOf(at, "address_mode", given, unset, messages.AddressHost, messages.AddressAlloc, messages.AddressDriver)
	if mode == messages.AddressDriver && task == nil {
		at.key("address_mode").errorf(`address_mode "driver" is for the services of a task; a group's can use "alloc"`)
	}
	return mode
}

func compileOnUpdate(at site, given string) messages.OnUpdate {
	return oneOf(at, "on_update", given, messages.RequireHealthy, messages.IgnoreWarnings, messages.IgnoreCheck)
}

// checkServicePort checks the port of a service or of one of its checks.
func (g *groupCompiler) checkServicePort(at site, service *api.Service, task *api.Task, port string) {
	problem := g.unknownPort(value(task).Name, port)
	if port == "" || problem == "" || task != nil && inPortMap(task, port) {
		return
	}
	if number, err := strconv.Atoi(port); err == nil {
		between(at, "port", number, 1, maxPort)
	} else if task != nil || service.Connect != nil {
		at.key("port").errorf("%s", problem)
	} else { // Nomad accepts such a job, and fails it when it runs.
		at.key("port").warnf("the service cannot be registered: %s", problem)
	}
}

// inPortMap reports whether a label names a port inside a container, which address_mode "driver" can advertise.
func inPortMap(task *api.Task, label string) bool {
	builtin, ok := drivers.Lookup(task.Driver)
	if !ok {
		return false
	}
	config, _ := marshalConfig(map[string]any{"port_map": task.Config["port_map"]})
	return builtin.Check(driverconfig.Task{Config: []byte(config)}).Ports.Map[label] > 0 // the task reports its own errors
}

// minCheckTime is Nomad's lower bound on a check's interval and timeout.
const minCheckTime = time.Second

func (g *groupCompiler) check(at site, c *api.ServiceCheck, service *api.Service, task *api.Task) messages.Check {
	spec := messages.Check{
		Name:          c.Name,
		Type:          oneOf(at, "type", c.Type, messages.HTTPCheck, messages.TCPCheck, messages.GRPCCheck, messages.ScriptCheck),
		Interval:      atLeast(at, "interval", c.Interval, minCheckTime),
		Timeout:       atLeast(at, "timeout", c.Timeout, minCheckTime),
		Port:          c.PortLabel,
		AddressMode:   addressMode(at, c.AddressMode, task, ""),
		InitialStatus: oneOf(at, "initial_status", c.InitialStatus, messages.Passing, messages.Warning, messages.Critical, ""),
		Notes:         c.Notes,

		Protocol: c.Protocol, Path: c.Path, Method: c.Method, Body: c.Body, Header: orNil(c.Header),
		TLSServerName: c.TLSServerName, TLSSkipVerify: c.TLSSkipVerify, GRPCService: c.GRPCService, GRPCUseTLS: c.GRPCUseTLS,
		Task: c.TaskName, Command: c.Command, Args: listOrNil(c.Args),

		SuccessBeforePassing:   c.SuccessBeforePassing,
		FailuresBeforeWarning:  c.FailuresBeforeWarning,
		FailuresBeforeCritical: c.FailuresBeforeCritical,
		OnUpdate:               compileOnUpdate(at, c.OnUpdate),
	}
	if task == nil {
		spec.Task = g.taskName(at, c.TaskName, spec.Type == messages.ScriptCheck)
	}
	g.checkServicePort(at, service, task, c.PortLabel)
	if spec.Type == messages.ScriptCheck {
		required(at, "command", c.Command)
		if c.TaskName == "" {
			at.errorf("a script check of a group's service needs task, to say where it runs")
		}
	} else if cmp.Or(c.PortLabel, service.PortLabel) == "" {
		at.errorf("the check has no port to probe; set port on it or on its service")
	}
	if spec.Type == messages.HTTPCheck {
		checkRequest(at, c)
	}
	if service.Provider == string(messages.BuiltinProvider) && (spec.Type == messages.GRPCCheck || spec.Type == messages.ScriptCheck) {
		at.key("type").errorf(`provider "nomad" has only http and tcp checks`)
	}
	if c.Expose {
		g.checkExposed(at.key("expose"), spec.Type, service, task)
	}
	spec.Restart = compileCheckRestart(at.key("check_restart"), c.CheckRestart, spec.OnUpdate)
	return spec
}

func checkRequest(at site, c *api.ServiceCheck) {
	if address, err := url.Parse(required(at, "path", c.Path)); !unresolved(c.Path) && (err != nil || address.IsAbs()) {
		at.key("path").errorf(`path must be the path of a URL, such as "/health"`)
	}
	if !unresolved(c.Protocol) {
		oneOf(at, "protocol", strings.ToLower(c.Protocol), "http", "https", "")
	}
	for _, name := range sortedKeys(c.Header) {
		checkHeader(at.key("header"), name, c.Header[name]...)
	}
}

func (g *groupCompiler) checkExposed(at site, kind messages.CheckType, service *api.Service, task *api.Task) {
	switch {
	case task != nil || roleOf(service).Kind != messages.SidecarRole:
		at.errorf("expose is for the checks of a group's service that has a sidecar_service")
	case !exposable(kind):
		at.errorf("only http and grpc checks can be exposed")
	case localPort(g.group, service) == 0:
		at.errorf("to expose a check, the service's port must be a number, or a label with to or static")
	}
}

func compileCheckRestart(at site, restart *api.CheckRestart, onUpdate messages.OnUpdate) *messages.CheckRestart {
	if restart == nil || atLeast(at, "limit", restart.Limit, 0) <= 0 {
		return nil
	}
	if onUpdate == messages.IgnoreCheck || onUpdate == messages.IgnoreWarnings && !restart.IgnoreWarnings {
		at.errorf("check_restart would restart the task for what on_update %q ignores; change one of them", onUpdate)
	}
	return &messages.CheckRestart{Limit: restart.Limit, Grace: atLeast(at, "grace", *restart.Grace, 0), IgnoreWarnings: restart.IgnoreWarnings}
}
