package operator

import (
	"cmp"
	"fmt"
	"strings"
)

// Spec is a job with one group, "g", whose task is "main".
type Spec struct {
	ID string
	// Type is "service" and Driver is "raw_exec" unless they are set.
	Type, Driver string
	// Script is run by sh. Without one, the task is the app, with the port "http".
	Script string
	// Job, Group and Task are more HCL for those blocks.
	Job, Group, Task string
}

// Blocks that many jobs share.
const (
	// Once gives a group one try.
	Once = `
		restart {
			attempts = 0
			mode     = "fail"
		}
		reschedule {
			attempts  = 0
			unlimited = false
		}
	`
	// Persistent restarts a group's tasks soon, and for good.
	Persistent = `
		restart {
			attempts = 1000
			delay    = "100ms"
			interval = "10m"
		}
	`
	// Ticking makes the app count, for [Node.Counts].
	Ticking = "env { TICK = 1 }\n"
)

// Config is a template for local/config, which the app serves, with more HCL.
func Config(data string, more ...string) string {
	return fmt.Sprintf("template {\ndata = %q\ndestination = \"local/config\"\n%s\n}\n", data, cmp.Or(strings.Join(more, "\n"), `splay = "0s"`))
}

// Shell is the config of a task that runs a script.
func Shell(script string) string {
	return fmt.Sprintf("config {\ncommand = \"/bin/sh\"\nargs = [\"-c\", %q]\n}\n", script)
}

func (s Spec) String() string {
	network, config := "", Shell(s.Script)
	if s.Script == "" {
		network, config = "network {\nport \"http\" {}\n}", `config { command = "${APP}" }`
	}
	return fmt.Sprintf(`job %q {
		type = %q
		%s
		group "g" {
			%s
			%s
			task "main" {
				driver = %q
				%s
				%s
			}
		}
	}`, s.ID, cmp.Or(s.Type, "service"), s.Job, network, s.Group, cmp.Or(s.Driver, "raw_exec"), config, s.Task)
}

// Deploy submits a job that must be taken.
func (n *Node) Deploy(spec Spec) {
	n.t.Helper()
	n.Submit(spec.String())
}

// Refuses fails the test unless a job is refused, with this text in the reason.
func (n *Node) Refuses(spec Spec, reason string) {
	n.t.Helper()
	if err := n.Offer(spec.String()); err == nil || !strings.Contains(err.Error(), reason) {
		n.t.Fatalf("want %s refused with %q, got %v", spec.ID, reason, err)
	}
}
