// Package sandbox isolates a task of the exec driver. A small init process builds
// the namespaces and holds them. The task then joins them as an ordinary child of
// the keeper, so it is not PID 1, and signals reach it as they would outside.
package sandbox

import (
	"slices"
	"strings"

	"github.com/troupe/troupe/driver"
)

// Spec describes a sandbox.
type Spec struct {
	Root   string         // the task's directory, which becomes /
	Mounts []driver.Mount // the shared directory and host volumes; no source may have a link in its path
	Hide   string         // a host directory that must stay hidden even if it is inside a system folder

	Hostname         string `json:",omitempty"`
	HostPID, HostIPC bool   `json:",omitempty"`
	Caps             []int  `json:",omitempty"` // the only capabilities that the task can use

	CPU, MemoryMB, MemoryMaxMB int
}

var systemFolders = []string{"/bin", "/sbin", "/lib", "/lib32", "/lib64", "/usr", "/etc", "/sys", "/run/resolvconf", "/run/systemd/resolve"}

// Shows reports whether a path of the host, which has no link in it, is in a folder that every sandbox shows.
func Shows(path string) bool {
	return slices.ContainsFunc(systemFolders, func(folder string) bool { return strings.HasPrefix(path+"/", folder+"/") })
}
