package check

import (
	"slices"
	"strings"

	"github.com/troupe/troupe/internal/job/taskenv"
	"github.com/troupe/troupe/messages"
)

// wiring is what a Connect task is given once, at its start.
type wiring struct{ identity, proxyID, options string }

// miswired reports whether a run has the token or the bootstrap of services that have changed since.
func (t *task) miswired(r *run) bool {
	role, group := t.spec().Role, t.alloc.group()
	if !role.Proxy() {
		return role.Kind != "" && r.wiring.identity != "" && r.wiring.identity != role.Service && !strings.Contains(role.Service, "${")
	}
	return r.wiring.options != taskenv.BootstrapOptions(group, role) || slices.ContainsFunc(group.Services, func(s messages.Service) bool {
		return s.Name == role.Service && !strings.Contains(s.Port, "${") && !strings.HasSuffix(strings.TrimSuffix(r.wiring.proxyID, "-sidecar-proxy"), "-"+s.Port)
	})
}

func (a *alloc) noteWiring() {
	for _, t := range a.tasks { // in any order
		if r := t.run(t.status.Run); r != nil {
			r.rewired = r.rewired || t.miswired(r)
		}
	}
}
