package driverconfig

import (
	"slices"
	"strings"
)

// containerCaps are those that every container may have, so naming one adds nothing.
// Docker's own list also has NET_RAW, which lets a container spoof its neighbours.
var containerCaps = strings.Fields(`
	audit_write chown dac_override fowner fsetid kill mknod net_bind_service setfcap setgid setpcap setuid sys_chroot`)

// CapName returns a capability's name in lower case and without cap_.
func CapName(name string) string { return strings.TrimPrefix(strings.ToLower(name), "cap_") }

// NamesCap reports whether a list has a capability, in any spelling or as "all".
func NamesCap(list []string, name string) bool {
	return slices.ContainsFunc(list, func(entry string) bool { return CapName(entry) == "all" || CapName(entry) == CapName(name) })
}

// RefusedCaps returns what cap_add names beyond a container's usual capabilities and the operator's allow_caps.
func (d Docker) RefusedCaps(allowed []string) []string {
	return capsBeyond(d.CapAdd, slices.Concat(containerCaps, allowed))
}

// RefusedCaps returns what cap_add names beyond the operator's allow_caps. None is usual for
// an exec task: its user gets what is named, and uses it on the host's own network and files.
func (p Process) RefusedCaps(allowed []string) []string { return capsBeyond(p.CapAdd, allowed) }

// capsBeyond passes over references, which are judged once they are resolved.
func capsBeyond(asked, allowed []string) []string {
	var beyond []string
	for _, name := range asked {
		if !unresolved(name) && !NamesCap(allowed, name) {
			beyond = append(beyond, CapName(name))
		}
	}
	return beyond
}
