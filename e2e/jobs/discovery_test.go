//go:build linux

package jobs

import (
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"

	nomad "github.com/hashicorp/nomad/api"

	op "github.com/troupe/troupe/e2e/internal/operator"
	"github.com/troupe/troupe/internal/test/testenv"
)

// withoutConsul fails the test if the node makes any request of Consul.
func withoutConsul(t *testing.T) *op.Node {
	t.Parallel()
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		t.Errorf("the node has asked Consul for %s", r.URL)
	}))
	t.Cleanup(server.Close)
	n := op.New(t)
	n.Setenv("CONSUL_HTTP_ADDR", server.URL)
	return n
}

func putVariable(t *testing.T, n *op.Node, namespace, path, word string) {
	t.Helper()
	_, _, err := n.API.Variables().Create(&nomad.Variable{Namespace: namespace, Path: path, Items: nomad.VariableItems{"word": word}}, &nomad.WriteOptions{Namespace: namespace})
	op.Check(t, err)
}

func wordOf(path string) string {
	return op.Config(fmt.Sprintf(`{{ with nomadVar %q }}{{ .word }}{{ end }}`, path))
}

func TestVariablesAreLive(t *testing.T) {
	n := withoutConsul(t).Boot("")
	n.Deploy(op.Spec{ID: "web", Task: wordOf("nomad/jobs/web")})
	n.Until("nomad/jobs/web", "why", "web")
	n.Must("var", "put", "nomad/jobs/web", "word=one")
	n.Serves("web", 1, "one")
	n.Agent.Kill()
	n.Again()
	putVariable(t, n, "default", "nomad/jobs/web", "two")
	n.Serves("web", 1, "two")
}

func TestATaskReadsOnlyItsOwnVariablesAndThoseGranted(t *testing.T) {
	n := withoutConsul(t).Boot(`variable_grant {
		job   = "trusted"
		paths = ["shared/*"]
	}`)
	for _, path := range []string{"nomad/jobs/web", "nomad/jobs/lister", "shared/db"} {
		putVariable(t, n, "default", path, "sesame")
	}
	n.Deploy(op.Spec{ID: "trusted", Task: wordOf("shared/db")})
	n.Serves("trusted", 1, "sesame")
	n.Deploy(op.Spec{ID: "lister", Task: op.Config(`{{ range nomadVarList }}{{ .Path }} {{ end }}`)})
	n.Serves("lister", 1, "nomad/jobs/lister")

	for id, path := range map[string]string{"stranger": "shared/db", "web2": "nomad/jobs/web"} {
		n.Deploy(op.Spec{ID: id, Group: op.Once, Task: wordOf(path)})
		job := n.Says(id, "variable_grant")
		op.Check(t, op.Want(n.Read(job.Allocs[0], "main/local/config") == "", "%s has read %s", id, path))
	}
}

func TestBuiltInServicesNeedNoConsul(t *testing.T) {
	n := withoutConsul(t).Boot("")
	n.Deploy(op.Spec{ID: "proxy", Task: op.Config(`to{{ range nomadService "web" }} {{ .Address }}:{{ .Port }}{{ end }}`)})
	n.Serves("proxy", 1, "to")

	n.Deploy(web("nomad", "one", ""))
	replicas := n.Serves("web", 3, "one")
	want := []string{"to"}
	for _, alloc := range replicas {
		want = append(want, op.Address(alloc))
	}
	slices.Sort(want)
	n.Await("proxy", fmt.Sprint("the answer ", want), func(j op.Job) bool {
		return j.Runs(1) && slices.Equal(slices.Sorted(strings.FieldsSeq(op.Ask(j.Live()[0]))), want)
	})
	op.Eventually(t, func() error {
		listed, _, err := n.API.Services().Get("web", nil)
		return op.Want(len(listed) == 3, "the API lists %v (%v)", listed, err)
	})

	awaitCheck := func(id, status string) {
		op.Eventually(t, func() error {
			checks, err := n.API.Allocations().Checks(string(n.Running(id, 3)[0].ID), nil)
			for _, check := range checks {
				return op.Want(check.Status == status, "the check is %+v, want %s", check, status)
			}
			return fmt.Errorf("there is no check: %w", err)
		})
	}
	awaitCheck("web", "success")
	n.Stop("web")
	n.Serves("proxy", 1, "to")

	sick := web("nomad", "bad", "")
	sick.ID = "sick"
	n.Deploy(sick)
	awaitCheck("sick", "failure")
}

func TestNamespacesKeepEqualNamesApart(t *testing.T) {
	n := withoutConsul(t).Boot("")
	for _, namespace := range []string{"test", "live"} {
		putVariable(t, n, namespace, "nomad/jobs/web", namespace)
		n.Deploy(op.Spec{ID: "web", Job: fmt.Sprintf("namespace = %q", namespace), Task: wordOf("nomad/jobs/web")})
	}
	n.Serves("web@test", 1, "test")
	live := n.Serves("web@live", 1, "live")[0]
	_, _, err := n.API.Jobs().Deregister("web", false, &nomad.WriteOptions{Namespace: "test"})
	op.Check(t, err)
	n.Dead("web@test")
	if is := n.Serves("web@live", 1, "live")[0]; op.MainTask(is).PID != op.MainTask(live).PID {
		t.Error("stopping a job has restarted its namesake")
	}
}

func TestAPortOnANamedHostNetwork(t *testing.T) {
	t.Parallel()
	n := op.New(t).Boot(`host_network "private" { address = "127.0.0.2" }`)
	on := func(network string) op.Spec {
		return op.Spec{
			ID: network, Script: "exec ${APP}", Task: op.Config("up"),
			Group: fmt.Sprintf("network {\nport \"http\" { host_network = %q }\n}", network),
		}
	}
	n.Deploy(on("private"))
	host, _, _ := net.SplitHostPort(op.Address(n.Serves("private", 1, "up")[0]))
	op.Check(t, op.Want(host == "127.0.0.2", "the port is on %s", host))
	n.Refuses(on("public"), `host network "public"`)
}

func TestTheOldNetworkBlockOfATask(t *testing.T) {
	t.Parallel()
	n := op.New(t).Boot("")
	n.Deploy(op.Spec{ID: "old", Script: "exec ${APP}", Task: op.Config(`{{ env "NOMAD_PORT_http" | len }} digits`) + `
		resources {
			network {
				mbits = 10
				port "http" {}
			}
		}
		service {
			name     = "old"
			port     = "http"
			provider = "nomad"
		}`})
	old := n.Serves("old", 1, "5 digits")[0]
	op.Eventually(t, func() error {
		listed, _, err := n.API.Services().Get("old", nil)
		return op.Want(len(listed) == 1 && listed[0].Port == old.Placement.Ports[0].Port, "the API lists %v (%v)", listed, err)
	})
}

func TestTheOldPortMapOfAContainer(t *testing.T) {
	t.Parallel()
	if !testenv.InNetns(t) {
		return
	}
	docker, n := testenv.StartDocker(t), op.New(t)
	docker.ImportImage("app:1", map[string]string{"/app": n.App}, `ENTRYPOINT ["/app"]`)
	n.Setenv("TROUPE_DOCKER_HOST", docker.Host)
	n.Boot("").Submit(`job "old" {
		task "main" {
			driver = "docker"
			config {
				image = "app:1"
				port_map { http = 8080 }
			}
			env {
				LISTEN  = ":8080"
				VERSION = "inside on ${NOMAD_PORT_http}"
			}
			resources {
				network {
					port "http" {}
				}
			}
		}
	}`)
	n.Serves("old", 1, "inside on 8080")
	n.Stop("old")
}
