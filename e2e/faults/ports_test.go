//go:build linux

package faults

import (
	"net"
	"net/http"
	"testing"

	op "github.com/troupe/troupe/e2e/internal/operator"
	"github.com/troupe/troupe/internal/test/testenv"
)

func TestStaticPortsAnswerWhereTheyShouldBesideAUDPHolder(t *testing.T) {
	t.Parallel()
	if !testenv.InNetns(t) {
		return
	}
	docker := testenv.StartDocker(t)
	run(t, "ip link add lan type bridge", "ip link set lan up",
		"ip address add 192.0.2.1/24 dev lan", "ip address add 192.0.2.2/24 dev lan", "ip address add 192.0.2.3/24 dev lan")
	for _, address := range []string{":18153", ":18154"} {
		holder, err := net.ListenPacket("udp", address)
		op.Check(t, err)
		defer holder.Close()
	}
	n := op.New(t)
	docker.ImportImage("app:1", map[string]string{"/app": n.App}, `ENTRYPOINT ["/app"]`)
	n.Setenv("TROUPE_DOCKER_HOST", docker.Host)
	n.Setenv("TROUPE_ADDRESS", "192.0.2.1")
	const named = "host_network \"named\" { address = \"192.0.2.3\" }\n"
	n.Boot(named)
	network := func(mode, port string) string {
		return op.Once + "network {\nmode = \"" + mode + "\"\nport \"http\" {\n" + port + "\n}\n}\n"
	}
	n.Deploy(op.Spec{ID: "host", Script: "exec ${APP}", Group: network("host", "static = 18153")})
	n.Deploy(op.Spec{ID: "bridged", Script: "LISTEN=:80 exec ${APP}", Group: network("bridge", "static = 18080\nto = 80")})
	n.Deploy(op.Spec{ID: "pinned", Script: "LISTEN=:80 exec ${APP}", Group: network("bridge", "static = 18081\nto = 80\nhost_network = \"named\"")})
	n.Submit(`job "container" {
		group "g" {
			` + network("host", "static = 18154\nto = 80") + `
			task "main" {
				driver = "docker"
				env { LISTEN = ":80" }
				config {
					image = "app:1"
					ports = ["http"]
				}
			}
		}
	}`)
	answer := func(want bool, addresses ...string) {
		t.Helper()
		for _, address := range addresses {
			op.Eventually(t, func() error {
				response, err := (&http.Client{Transport: &http.Transport{DisableKeepAlives: true}}).Get("http://" + address)
				if err == nil {
					response.Body.Close()
				}
				return op.Want(want == (err == nil), "%s answers: %t (%v)", address, !want, err)
			})
		}
	}
	answer(true, "192.0.2.1:18080", "127.0.0.1:18080", "192.0.2.3:18081", "192.0.2.1:18153", "192.0.2.1:18154")
	answer(false, "192.0.2.2:18080", "127.0.0.1:18081")

	n.Agent.Kill()
	n.Boot(named + "bridge { all_addresses = true }")
	answer(true, "192.0.2.2:18080", "192.0.2.3:18081")
	answer(false, "192.0.2.3:18080", "192.0.2.2:18081")
}
