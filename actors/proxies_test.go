package actors_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/troupe/troupe/actors"
	"github.com/troupe/troupe/internal/sim/model"
	"github.com/troupe/troupe/internal/sim/simnode"
	"github.com/troupe/troupe/jobspec"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/command"
	"github.com/troupe/troupe/messages/effect"
)

// meshNode is a simulated node that notes what is written to Consul.
type meshNode struct {
	*simnode.Node
	t      *testing.T
	writes []string
}

func newMeshNode(t *testing.T) *meshNode {
	n := &meshNode{t: t}
	n.Node = simnode.New(simnode.Options{Kinds: actors.Kinds(), Record: func(e simnode.Entry) {
		switch e := e.Output.(type) {
		case effect.RegisterService:
			n.writes = append(n.writes, string(e.Body))
		case effect.DeregisterService:
			n.writes = append(n.writes, "remove "+e.ID)
		}
	}})
	t.Cleanup(func() {
		if n.Checker.Violation != nil {
			t.Error(n.Checker.Violation)
		}
		n.Close()
	})
	return n
}

// run submits a job of one allocation with this in its service, and lets its rollout end.
func (n *meshNode) run(mode, service string) {
	n.t.Helper()
	file, err := jobspec.Parse("web.hcl", fmt.Appendf(nil, `job "web" {
	  group "g" {
	    update { healthy_deadline = "30s" }
	    reschedule {
	      attempts = 0
	      unlimited = false
	    }
	    network {
	      mode = %q
	      port "http" {}
	      port "open" {}
	    }
	    service {
	      name = "web"
	      port = "http"
	      %s
	    }
	    task "app" {
	      driver = "raw_exec"
	      config { command = "app" }
	    }
	  }
	}`, mode, service), jobspec.Options{})
	if err != nil {
		n.t.Fatal(err)
	}
	job, problems := file.Compile(jobspec.CompileOptions{})
	if job == nil {
		n.t.Fatal(problems)
	}
	n.Call(command.Submit{Job: job})
	n.Advance(time.Minute)
}

func (n *meshNode) alloc() messages.AllocStatus {
	return n.View.Allocs(messages.JobKey{}, "")[0].Status
}

// nested puts a text into blocks, of which the first is the outermost.
func nested(blocks, text string) string {
	names := strings.Fields(blocks)
	return strings.Join(names, " {\n") + " {\n" + text + strings.Repeat("\n}", len(names)) + "\n"
}

func TestOnlyAProxyThatListensIsHealthy(t *testing.T) {
	const ingress = "port = 8080\nservice { name = \"db\" }"
	for name, c := range map[string]struct {
		mode, service string
		probed        bool
	}{
		"sidecar":              {"bridge", nested("connect sidecar_service", ""), true},
		"mesh gateway":         {"bridge", nested("connect gateway mesh", ""), true},
		"terminating gateway":  {"host", nested("connect gateway terminating service", `name = "db"`), true},
		"ingress gateway":      {"bridge", nested("connect gateway ingress listener", ingress), true},
		"sidecar, not checked": {"bridge", nested("connect sidecar_service", "disable_default_tcp_check = true"), false},
		"only a wildcard":      {"bridge", nested("connect gateway ingress listener", "port = 8080\nprotocol = \"http\"\nservice { name = \"*\" }"), false},
	} {
		for _, status := range []messages.CheckStatus{messages.Passing, messages.Critical} {
			t.Run(name+" "+string(status), func(t *testing.T) {
				n := newMeshNode(t)
				n.World.SetCheck("web", status)
				n.Start()
				n.run(c.mode, c.service)
				if got := n.alloc().Health; (got == messages.Healthy) != (status == messages.Passing || !c.probed) {
					t.Errorf("its health is %q", got)
				}
			})
		}
	}
}

// The sidecar's other check mirrors those of its service.
func TestASidecarDoesNotMakeAnIgnoredCheckCount(t *testing.T) {
	n := newMeshNode(t)
	n.World.SetCheck("ready", messages.Critical)
	n.Start()
	n.run("bridge", nested("connect sidecar_service", "")+
		nested("check", "name = \"ready\"\ntype = \"tcp\"\ninterval = \"1s\"\ntimeout = \"1s\"\non_update = \"ignore\""))
	if got := n.alloc().Health; got != messages.Healthy {
		t.Errorf("its health is %q", got)
	}
}

var exposedByMeta = nested("connect sidecar_service proxy expose path",
	"path = \"/up\"\nprotocol = \"${meta.protocol}\"\nlocal_path_port = 80\nlistener_port = \"open\"")

func TestAValueThatConsulWouldRefuseFailsItsAllocationAndIsNeverSent(t *testing.T) {
	n := newMeshNode(t)
	n.World.Node.Meta = map[string]string{"protocol": "https"}
	n.Start()
	n.run("bridge", exposedByMeta)
	if a := n.alloc(); a.State != messages.AllocFailed || !strings.Contains(a.Reason, `service "web"`) || !strings.Contains(a.Reason, `"https"`) || len(n.writes) > 0 {
		t.Errorf("it is %s: %s; Consul got %q", a.State, a.Reason, n.writes)
	}
}

func TestARefusalByTheWorldFailsTheAllocation(t *testing.T) {
	n := newMeshNode(t)
	n.World.Inject(model.Injection{Effect: "RegisterService", Kind: effect.Fatal})
	n.Start()
	n.run("host", "")
	if a := n.alloc(); a.State != messages.AllocFailed {
		t.Errorf("it is %s after %d writes", a.State, len(n.writes))
	}
}

func TestARefusalEndsNoAdoptedTaskAndRemovesNoService(t *testing.T) {
	n := newMeshNode(t)
	n.World.Node.Meta = map[string]string{"protocol": "http"}
	n.Start()
	n.run("bridge", exposedByMeta)
	running := n.World.Running()

	n.Crash()
	n.World.Node.Meta = map[string]string{"protocol": "https"}
	n.Start()
	n.Advance(time.Minute)
	if len(running) != 2 || !running[0].Running() || !running[1].Running() || len(n.writes) != 1 {
		t.Errorf("it is %s: %s; Consul got %q", n.alloc().State, n.alloc().Reason, n.writes)
	}
	if trouble := n.View.Allocs(messages.JobKey{}, "")[0].Services.Trouble; !strings.Contains(trouble, `"https"`) {
		t.Errorf("its trouble is %q", trouble)
	}
}
