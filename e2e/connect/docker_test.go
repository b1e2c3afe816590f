package connect_test

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"path/filepath"
	"strings"
	"testing"

	"github.com/troupe/troupe/e2e/internal/operator"
	"github.com/troupe/troupe/internal/test/testenv"
)

// withoutRegistry stands in front of an engine and refuses every pull itself, so that no registry is ever asked.
func withoutRegistry(t *testing.T, n *operator.Node, docker *testenv.Docker) {
	socket := filepath.Join(n.Dir, "docker.sock")
	listener, err := net.Listen("unix", socket)
	operator.Check(t, err)
	engine := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: "docker"})
	engine.FlushInterval = -1
	engine.ErrorHandler = func(w http.ResponseWriter, _ *http.Request, _ error) { w.WriteHeader(http.StatusBadGateway) }
	engine.Transport = &http.Transport{DialContext: func(context.Context, string, string) (net.Conn, error) { return net.Dial("unix", docker.Socket) }}
	server := &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Query().Has("fromImage") {
			http.Error(w, `{"message": "there is no registry"}`, http.StatusNotFound)
			return
		}
		engine.ServeHTTP(w, r)
	})}
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(func() { server.Close() })
	n.Setenv("TROUPE_DOCKER_HOST", "unix://"+socket)
}

func TestTheDefaultSidecarRunsInDocker(t *testing.T) {
	if !inNetns(t) {
		return
	}
	docker := testenv.StartDocker(t)
	consul := testenv.StartConsul(t, testenv.ConsulOptions{})
	node := func(t *testing.T, consulAddr string) *operator.Node {
		n := operator.New(t)
		n.DataDir = filepath.Join(n.Dir, strings.Repeat("long-", 40))
		withoutRegistry(t, n, docker)
		n.Setenv("CONSUL_HTTP_ADDR", consulAddr)
		return n
	}
	// The task calls the sidecar's admin address, which shows that it is ready, and in the same namespace.
	job := operator.Spec{ID: "web", Script: "curl -sS http://127.0.0.2:19001/ready; exec sleep 600", Group: operator.Once + bridged + sidecar("web", "")}

	t.Run("from the image of the version that Consul prefers", func(t *testing.T) {
		// As in Envoy's own image, the process is not root.
		docker.ImportImage("envoyproxy/envoy:v1.23.8", map[string]string{"/envoy": envoy(t)}, `ENTRYPOINT ["/envoy"]`, "ENV VERSION=preferred", "USER 101")
		n := node(t, testenv.StartNewerConsul(t, consul, testenv.NewerConsulOptions{Envoy: []string{"v1.23.8", "1.22.11"}}).Addr)
		n.Boot("").Deploy(job)
		alloc := runningWithListeners(t, n)
		awaitLog(t, n, alloc, "connect-proxy-web", `^version: preferred$`)
		awaitLog(t, n, alloc, "main", `^LIVE$`)

		n.Agent.Kill()
		n.Again()
		n.Undisturbed(alloc)
		n.Stop("web")
		expectNothingLeft(t, n, consul)
		if left := docker.Call(http.MethodGet, "/containers/json?all=true", ""); strings.TrimSpace(string(left)) != "[]" {
			t.Errorf("the engine still has %s", left)
		}
	})

	t.Run("from the node's own image, beside another container, with TLS and ACLs", func(t *testing.T) {
		secure := testenv.StartConsul(t, testenv.ConsulOptions{ACL: true, TLS: true})
		docker.ImportImage("proxy:1", map[string]string{"/envoy": envoy(t)}, `ENTRYPOINT ["/envoy"]`, "USER 101")
		docker.ImportImage("app:1", map[string]string{"/app": testenv.BuildStatic(t, "./examples/mesh/app")}, `ENTRYPOINT ["/app"]`)
		n := node(t, secure.URL)
		n.Boot(fmt.Sprintf("meta = { \"connect.sidecar_image\" = \"proxy:1\" }\nconsul {\ntoken = %q\nca_file = %q\n}", secure.Token, secure.CAFile))
		n.Submit(`job "web" {
		  group "g" {
		    ` + bridged + sidecar("web", `sidecar_task { shutdown_delay = "0s" }`) + `
		    task "main" {
		      driver = "docker"
		      config {
		        image = "app:1"
		        args = ["call", "127.0.0.2:19001/ready"]
		      }
		    }
		  }
		}`)
		awaitLog(t, n, runningWithListeners(t, n), "main", `\Aanswer: LIVE$`)
		n.Stop("web")
		expectNothingLeft(t, n, secure)
	})

	// No local image can have the legacy one's digest, so this goes as far as the pull.
	t.Run("from the legacy image if Consul lists no version", func(t *testing.T) {
		n := node(t, consul.Addr)
		n.Boot("").Deploy(job)
		n.Dead("web")
		n.Says("web", `Consul 1.7.3 lists no supported Envoy version`)
		n.Says("web", `pull envoyproxy/envoy:v1.11.2@sha256:a7769160c9c1a55bb8d07a3b71ce5d64f72b1f665f10d81aa1581bc3cf850d09: [^"]*there is no registry`)
		expectNothingLeft(t, n, consul)
	})
}
