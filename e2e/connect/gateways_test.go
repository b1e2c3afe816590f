package connect_test

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	consulapi "github.com/hashicorp/consul/api"

	"github.com/troupe/troupe/e2e/internal/operator"
	"github.com/troupe/troupe/internal/test/testenv"
)

func gateway(name, port, kind, task string) string {
	return fmt.Sprintf(`job %q {
	  group "g" {
	    %s
	    network {
	      mode = "bridge"
	      port "wan" {}
	    }
	    service {
	      name = %[1]q
	      port = %[3]q
	      connect {
	        gateway {
	          %s
	        }
	        %s
	      }
	    }
	  }
	}`, name, operator.Once, port, kind, task)
}

// Consul 1.7.3 writes no bootstrap for an ingress or a terminating gateway. This stands in
// for a program that does, with its arguments as the bootstrap, which the task then prints.
const (
	newerConsulProgram = `#!/bin/sh
		if [ "$3" = -help ]; then echo "  -gateway=<string>"; else echo "\"$*\""; fi`
	printsBootstrap = `sidecar_task {
	  driver = "raw_exec"
	  config {
	    command = "sh"
	    args = ["-c", "cat secrets/envoy_bootstrap.json; exec sleep 600"]
	  }
	  shutdown_delay = "0s"
	}`
)

func gatewaysGetTheirEntries(t *testing.T) {
	n := operator.New(t)
	consul := n.UseConsul()
	jobs := map[string]string{
		"ingress":     gateway("ingress", "wan", "ingress {\nlistener {\nport = 8080\nprotocol = \"tcp\"\nservice { name = \"web\" }\n}\n}", printsBootstrap),
		"terminating": gateway("terminating", "", "terminating {\nservice { name = \"web\" }\n}", printsBootstrap),
	}

	n.Boot("").Submit(gateway("mesh", "wan", "mesh {}", asProcess(t, "")))
	mesh := n.Says("mesh", `"Phase":"running"`).Allocs[0]
	awaitLog(t, n, mesh, "connect-mesh-mesh", `^listeners: lan:0.0.0.0:\d+ wan:0.0.0.0:\d+$`)
	n.Stop("mesh")
	for kind, job := range jobs {
		if err := n.Offer(job); !strings.Contains(fmt.Sprint(err), kind+" gateway needs Consul 1.8.0 or later, and this is Consul 1.7.3") {
			t.Errorf("the %s gateway: %v", kind, err)
		}
	}
	n.Agent.Stop().Expect(0)

	newer := testenv.StartNewerConsul(t, consul, testenv.NewerConsulOptions{})
	program := filepath.Join(n.Dir, "consul")
	operator.Check(t, testenv.WriteProgram(program, []byte(newerConsulProgram)))
	n.Setenv("CONSUL_HTTP_ADDR", newer.Addr)
	n.Boot(fmt.Sprintf("consul { binary = %q }", program))
	client, err := consulapi.NewClient(&consulapi.Config{Address: newer.Addr})
	operator.Check(t, err)
	for kind, job := range jobs {
		n.Submit(job)
		alloc := n.Await(kind, "an allocation", func(j operator.Job) bool { return len(j.Live()) == 1 }).Live()[0]
		awaitLog(t, n, alloc, "connect-"+kind+"-"+kind, `-proxy-id _troupe-task-`+string(alloc.ID)+`.* -grpc-addr unix://.* -gateway `+kind)
		entry, _, err := client.ConfigEntries().Get(kind+"-gateway", kind, nil)
		if text := fmt.Sprintf("%+v", entry); err != nil || !strings.Contains(text, "Name:web") {
			t.Errorf("the %s entry is %s: %v", kind, text, err)
		}
		n.Stop(kind)
	}
	expectNothingLeft(t, n, consul)
}
