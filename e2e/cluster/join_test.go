package cluster

import (
	"testing"

	"github.com/hashicorp/nomad/api"

	"github.com/troupe/troupe/internal/test/testenv"
)

func TestANodeJoinsAndRunsWhatTheServersAssign(t *testing.T) {
	onEachVersion(t, testenv.NomadOptions{ACL: true, TLS: true}, func(r *rig) {
		n := r.join("one", "")
		r.run(`job "web" {
			group "web" {
				count = 2
				update { min_healthy_time = "100ms" }
				network {
					port "http" {}
				}
				service {
					provider = "nomad"
					name     = "web"
					port     = "http"
				}
				task "web" {
					driver = "raw_exec"
					config {
						command = "/bin/sleep"
						args    = ["600"]
					}
				}
			}
		}`)
		r.awaitDeployment("web", 0, api.DeploymentStatusSuccessful)
		if services, _, err := r.Client.Services().Get("web", nil); len(services) != 2 {
			r.Errorf("the servers have %d instances (%v)", len(services), err)
		}
		r.nomad("job", "stop", "-detach", "web")
		r.awaitAllocs("web", 2, "complete")
		r.nomad("system", "gc")
		n.Until("(?i)no jobs", "status")
	})
}
