package check

import (
	"slices"
	"strings"

	"github.com/troupe/troupe/internal/job/taskenv"
	"github.com/troupe/troupe/messages"
)

// connectSetup is the token's service and the bootstrap settings, which a Connect task gets only at its start.
type connectSetup struct{ identity, proxyID, options string }

// connectOutdated reports whether a run has the token or the bootstrap of services that have changed since.
func (t *task) connectOutdated(r *run) bool {
	role, group := t.spec().Role, t.alloc.group()
	if !role.Proxy() {
		return role.Kind != "" && r.connectSetup.identity != "" && r.connectSetup.identity != role.Service && !strings.Contains(role.Service, "${")
	}
	return r.connectSetup.options != taskenv.BootstrapOptions(group, role) || slices.ContainsFunc(group.Services, func(s messages.Service) bool {
		return s.Name == role.Service && !strings.Contains(s.Port, "${") && !strings.HasSuffix(strings.TrimSuffix(r.connectSetup.proxyID, "-sidecar-proxy"), "-"+s.Port)
	})
}

func (a *alloc) recordConnectChange() {
	for _, t := range a.tasks { // in any order
		if r := t.run(t.status.Run); r != nil {
			r.connectChanged = r.connectChanged || t.connectOutdated(r)
		}
	}
}
