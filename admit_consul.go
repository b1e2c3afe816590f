package troupe

import (
	"cmp"
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/troupe/troupe/internal/job/consulrules"
	"github.com/troupe/troupe/jobspec"
	"github.com/troupe/troupe/messages"
)

// consulVersionTimeout is how long a submission waits for Consul.
const consulVersionTimeout = 3 * time.Second

// checkConsul lists what a job needs of Consul that this node's lacks. It asks Consul only if the job needs
// more than any Consul has. Without an answer, the version is left to be checked when the service is
// registered, but the edition cannot be: no Consul would report the mistake.
func (n *Node) checkConsul(ctx context.Context, node Info, job *messages.Job) (problems jobspec.Problems) {
	refuse := func(where, format string, args ...any) {
		problems = append(problems, jobspec.Problem{Where: fmt.Sprintf("job %q%s", job.Key.ID, where), Message: fmt.Sprintf(format, args...)})
	}
	own := cmp.Or(node.ConsulEnv["CONSUL_NAMESPACE"], "default")
	for _, name := range job.ConsulNamespaces {
		if name != own {
			refuse("", "the job names the Consul namespace %q, and this node's services, tokens and templates are all in %q; "+
				"remove the job's namespace, or set consul.namespace in the node's config", name, own)
		}
	}

	version := sync.OnceValues(func() (string, error) {
		ctx, cancel := context.WithTimeout(ctx, consulVersionTimeout)
		defer cancel()
		return n.backend.ConsulVersion(ctx)
	})
	check := func(where string, services []messages.Service) {
		for _, service := range services {
			where := fmt.Sprintf("%s, service %q", where, service.Name)
			if minimum, feature := consulrules.MinimumVersion(service); minimum != "" && service.Provider == messages.ConsulProvider {
				have, _ := version()
				if err := consulrules.CheckVersion(have, minimum, feature); err != nil {
					refuse(where, "%v; remove it, or upgrade Consul", err)
				}
			}
			for _, setting := range consulrules.EnterpriseOnly(service) {
				if have, err := version(); err != nil {
					refuse(where, "%s, and this node's Consul did not say whether it is that: %v", setting.Text, err)
				} else if !consulrules.IsEnterprise(have) {
					refuse(where, "%s, and Consul %s would ignore it; remove it", setting.Text, have)
				}
			}
		}
	}
	for _, group := range job.Groups {
		where := fmt.Sprintf(", group %q", group.Name)
		check(where, group.Services)
		for _, task := range group.Tasks {
			check(fmt.Sprintf("%s, task %q", where, task.Name), task.Services)
		}
	}
	return problems
}
