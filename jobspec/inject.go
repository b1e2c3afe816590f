package jobspec

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"time"

	"github.com/hashicorp/nomad/api"

	"github.com/troupe/troupe/messages"
)

// injectConnect adds the proxy tasks and ports that a group's services need. It adds nothing that is there already, so
// a job that was read back from a server compiles to the same spec. It skips what validation will refuse.
func injectConnect(job *api.Job, group *api.TaskGroup) {
	for _, service := range group.Services {
		role := roleOf(service)
		switch role.Kind {
		case "":
			continue
		case messages.NativeRole:
			for _, task := range group.Tasks {
				if task.Name == service.TaskName && task.Kind == "" {
					task.Kind = kindOf(role)
				}
			}
			continue
		case messages.SidecarRole:
			if service.Connect.SidecarService.Port == "" {
				injectPort(group, labelOf(role))
			}
		case messages.TerminatingRole:
			if service.PortLabel == "" {
				service.PortLabel = injectPort(group, labelOf(role))
			}
		case messages.MeshRole:
			injectPort(group, labelOf(role)+"-lan")
		case messages.IngressRole:
		}
		if gateway := service.Connect.Gateway; gateway != nil && gateway.Proxy == nil {
			gateway.Proxy = &api.ConsulGatewayProxy{}
			gateway.Proxy.Canonicalize()
		}
		if kind := kindOf(role); !slices.ContainsFunc(group.Tasks, func(t *api.Task) bool { return t.Kind == kind }) {
			task := proxyTask(role, group)
			override(task, clone(service.Connect.SidecarTask))
			task.Canonicalize(group, job)
			group.Tasks = append(group.Tasks, task)
		}
	}
	for _, service := range group.Services {
		if roleOf(service).Kind == messages.SidecarRole {
			exposeChecks(group, service)
		}
	}
}

// roleOf returns the role of the task that connects a service to the mesh, or none.
func roleOf(service *api.Service) messages.Role {
	connect := value(service.Connect)
	gateway := value(connect.Gateway)
	role := messages.Role{Service: service.Name}
	switch {
	case connect.Native:
		role.Kind = messages.NativeRole
	case connect.SidecarService != nil:
		role.Kind = messages.SidecarRole
	case gateway.Ingress != nil:
		role.Kind = messages.IngressRole
	case gateway.Terminating != nil:
		role.Kind = messages.TerminatingRole
	case gateway.Mesh != nil:
		role.Kind = messages.MeshRole
	default:
		return messages.Role{}
	}
	return role
}

// kindOf returns Nomad's task kind for a role.
func kindOf(role messages.Role) string { return string(role.Kind) + ":" + role.Service }

// labelOf returns the default name of a proxy's task and port.
func labelOf(role messages.Role) string { return string(role.Kind) + "-" + role.Service }

func injectPort(group *api.TaskGroup, label string) string {
	if _, ok := groupPort(group, label); !ok && len(group.Networks) > 0 {
		network := group.Networks[0]
		network.DynamicPorts = append(network.DynamicPorts, api.Port{Label: label, To: -1})
	}
	return label
}

func groupPort(group *api.TaskGroup, label string) (api.Port, bool) {
	for _, network := range group.Networks {
		for _, ports := range [][]api.Port{network.ReservedPorts, network.DynamicPorts} {
			if i := slices.IndexFunc(ports, func(p api.Port) bool { return p.Label == label }); i >= 0 {
				return ports[i], true
			}
		}
	}
	return api.Port{}, false
}

// proxyTask returns Nomad's Envoy task.
func proxyTask(role messages.Role, group *api.TaskGroup) *api.Task {
	task := &api.Task{
		Name:   labelOf(role),
		Kind:   kindOf(role),
		Driver: "docker",
		Config: map[string]any{
			"image": "${meta.connect.gateway_image}",
			"args": []any{
				"-c", "${NOMAD_SECRETS_DIR}/envoy_bootstrap.json",
				"-l", "${meta.connect.log_level}",
				"--concurrency", "${meta.connect.proxy_concurrency}",
				"--disable-hot-restart",
			},
		},
		Resources:     &api.Resources{CPU: new(250), MemoryMB: new(messages.DefaultProxyMemoryMB)},
		LogConfig:     &api.LogConfig{MaxFiles: new(2), MaxFileSizeMB: new(2)},
		ShutdownDelay: 5 * time.Second,
	}
	if role.Kind == messages.SidecarRole {
		task.Config["image"] = "${meta.connect.sidecar_image}"
		task.Lifecycle = &api.TaskLifecycle{Hook: api.TaskLifecycleHookPrestart, Sidecar: true}
	} else if len(group.Networks) > 0 && cmp.Or(group.Networks[0].Mode, "host") == "host" {
		task.Config["network_mode"] = "host"
	}
	return task
}

// override applies what a sidecar_task block sets, and nothing else. Envoy's config is dropped with its driver.
func override(task *api.Task, with *api.SidecarTask) {
	if with == nil {
		return
	}
	if with.Driver != "" && with.Driver != task.Driver {
		task.Driver, task.Config = with.Driver, map[string]any{}
	}
	maps.Copy(task.Config, with.Config)
	task.Name = cmp.Or(with.Name, task.Name)
	task.User, task.Env, task.Meta = with.User, with.Env, with.Meta
	task.KillSignal, task.KillTimeout, task.VolumeMounts = with.KillSignal, with.KillTimeout, with.VolumeMounts
	task.Identities = with.Identities
	if with.ShutdownDelay != nil {
		task.ShutdownDelay = *with.ShutdownDelay
	}
	if resources := with.Resources; resources != nil {
		if value(resources.Cores) == 0 {
			resources.CPU = cmp.Or(resources.CPU, task.Resources.CPU)
		}
		resources.MemoryMB = cmp.Or(resources.MemoryMB, task.Resources.MemoryMB)
		task.Resources = resources
	}
	if logs := with.LogConfig; logs != nil {
		logs.MaxFiles = cmp.Or(logs.MaxFiles, task.LogConfig.MaxFiles)
		logs.MaxFileSizeMB = cmp.Or(logs.MaxFileSizeMB, task.LogConfig.MaxFileSizeMB)
		task.LogConfig = logs
	}
}

// exposeChecks exposes each check with expose = true through the sidecar, on a port of its own unless it names one.
func exposeChecks(group *api.TaskGroup, service *api.Service) {
	local := localPort(group, service)
	for i := range service.Checks {
		check := &service.Checks[i]
		if !check.Expose || !exposable(messages.CheckType(check.Type)) || local == 0 {
			continue
		}
		if check.PortLabel == "" {
			// The label follows the check rather than its position, so that editing another one leaves its port alone.
			id := digest(fmt.Appendf(nil, "%q", []string{service.PortLabel, check.Name, check.Type, check.Path, check.Protocol}))
			check.PortLabel = injectPort(group, fmt.Sprintf("svc_%s_ck_%.6s", service.Name, id))
		}
		sidecar := service.Connect.SidecarService
		sidecar.Proxy = cmp.Or(sidecar.Proxy, &api.ConsulProxy{})
		paths := exposedPaths(sidecar.Proxy)
		path := api.ConsulExposePath{Path: check.Path, Protocol: check.Protocol, LocalPathPort: local, ListenerPort: check.PortLabel}
		if !slices.ContainsFunc(paths, func(p *api.ConsulExposePath) bool { return *p == path }) {
			sidecar.Proxy.Expose, sidecar.Proxy.ExposeConfig = &api.ConsulExposeConfig{Paths: append(paths, &path)}, nil
		}
	}
}

func exposable(kind messages.CheckType) bool {
	return kind == messages.HTTPCheck || kind == messages.GRPCCheck
}

// exposedPaths also reads the two older spellings that JSON jobs may have.
func exposedPaths(proxy *api.ConsulProxy) []*api.ConsulExposePath {
	expose := value(cmp.Or(proxy.Expose, proxy.ExposeConfig))
	if len(expose.Paths) > 0 {
		return expose.Paths
	}
	return expose.Path
}

// localPort returns the port on which a service listens inside its network, or 0 if only an allocation knows it.
func localPort(group *api.TaskGroup, service *api.Service) int {
	if port, ok := groupPort(group, service.PortLabel); ok {
		return cmp.Or(max(port.To, 0), port.Value)
	}
	number, _ := strconv.Atoi(service.PortLabel)
	return number
}
