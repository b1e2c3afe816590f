package connect_test

import (
	"fmt"
	"io"
	"net/http"
	"os/exec"
	"strings"
	"testing"

	"github.com/troupe/troupe/e2e/internal/operator"
	"github.com/troupe/troupe/internal/test/testenv"
	"github.com/troupe/troupe/messages"
)

// builtinProxy runs Consul's own proxy on the ports that the sidecar is registered with.
const builtinProxy = `id=$(grep -o '_troupe-task[^"]*' secrets/envoy_bootstrap.json | head -1)
	get() { curl -s --noproxy c --unix-socket ../alloc/tmp/consul_http.sock c/v1/agent/service/$id | grep -o "$1[^,}]*" | tr -cd 0-9; }
	exec consul connect proxy -log-level error -service api -listen 0.0.0.0:$(get bind_port) -service-addr 127.0.0.1:$(get LocalServicePort)`

// meshed is a service on a mapped port, whose sidecar runs a script. Consul first probes that within 10 s.
func meshed(proxy string) string {
	return fmt.Sprintf(`job "api" {
	  group "g" {
	    update {
	      min_healthy_time = "100ms"
	      healthy_deadline = "1m"
	    }
	    network {
	      mode = "bridge"
	      port "http" { to = 8080 }
	    }
	    consul {}
	    service {
	      name = "api"
	      port = "http"
	      connect {
	        sidecar_service {}
	        sidecar_task {
	          driver = "raw_exec"
	          shutdown_delay = "0s"
	          %s
	        }
	      }
	    }
	    task "main" {
	      driver = "raw_exec"
	      config { command = "${APP}" }
	      env { LISTEN = "127.0.0.1:8080" }
	    }
	  }
	}`, operator.Shell(proxy))
}

func TestAVersionIsHealthyOnlyOnceItsProxyCarriesCallsToTheMappedPort(t *testing.T) {
	if !inNetns(t) {
		return
	}
	n := operator.New(t)
	consul := n.UseConsul()
	n.Boot("").Submit(meshed(builtinProxy))
	n.Await("api", "its health", func(j operator.Job) bool { return len(j.Allocs) == 1 && j.Allocs[0].Health == messages.Healthy })
	checks, err := consul.Client.Agent().ChecksWithFilter(`Name == "Connect Sidecar Listening" and Status == "passing"`)
	if err != nil || len(checks) != 1 {
		t.Errorf("it is healthy before its proxy has passed its check: %v", err)
	}

	port := testenv.FreePort(t)
	n.Launch(exec.Command(consul.Binary, "connect", "proxy", "-http-addr", consul.Addr, "-service", "caller", "-upstream", fmt.Sprint("api:", port)))
	operator.Eventually(t, func() error {
		response, err := http.Get(fmt.Sprintf("http://127.0.0.1:%d", port))
		if err != nil {
			return err
		}
		defer response.Body.Close()
		body, _ := io.ReadAll(response.Body)
		return operator.Want(response.StatusCode == http.StatusOK, "the service answers %s: %s", response.Status, body)
	})

	n.Submit(meshed("exec sleep 600"))
	operator.Eventually(t, func() error {
		why := n.Run("why", "api").Stdout
		return operator.Want(strings.Contains(why, `check "Connect Sidecar Listening" of service api is critical`), "why says:\n%s", why)
	})
	if job, err := n.Job("api"); err != nil || len(job.Live()) != 1 || job.Live()[0].Health == messages.Healthy {
		t.Errorf("a proxy that never listens is healthy in %v: %v", job, err)
	}
	n.Stop("api")
}
