package taskenv

import (
	"fmt"
	"time"

	"github.com/troupe/troupe/messages"
)

// The check of a sidecar's listener, as it is registered in Consul.
const (
	SidecarCheckName     = "Connect Sidecar Listening"
	SidecarCheckInterval = 10 * time.Second
)

// proxyProbes returns the checks of whether an endpoint's proxy listens. The service is named as in the job.
//
// A sidecar's alias check is not among them. It only repeats the service's own checks, and
// would make those count that on_update ignores.
func (s Scope) proxyProbes(service string, e messages.Endpoint) (probes []messages.Probe) {
	connect := e.Service.Connect
	probe := messages.Probe{Alloc: s.Placement.ID, Check: messages.Check{Type: messages.TCPCheck, Timeout: time.Second}}
	for _, task := range s.Group.Tasks {
		if task.Role.Proxy() && task.Role.Service == service {
			probe.Check.Task = task.Name
		}
	}
	switch {
	case connect == nil:
	case connect.Sidecar != nil && !connect.Sidecar.DisableDefaultTCPCheck:
		port, _ := s.Placement.Port("", connect.Sidecar.Port)
		probe.ID = "service:" + e.ID + SidecarSuffix + ":2" // Consul numbers a sidecar's checks, and the alias is the first.
		probe.Proxy, probe.Address, probe.Port = messages.SidecarRole, port.IP, port.Port
		probe.Check.Name, probe.Check.Interval = SidecarCheckName, SidecarCheckInterval
		probes = append(probes, probe)
	case connect.Gateway != nil:
		for _, listener := range s.gatewayListeners(e) {
			probe.ID = "gateway:" + e.ID + ":" + hostPort(listener.Address, listener.Port)
			probe.Proxy, probe.Address, probe.Port = connect.Gateway.Kind, listener.Address, listener.Port
			probe.Check.Name, probe.Check.Interval = fmt.Sprint("Gateway Listening on ", listener.Port), time.Second
			probes = append(probes, probe)
		}
	}
	return probes
}
