package main

import (
	"fmt"
	"os"
	"os/exec"

	"github.com/troupe/troupe/internal/sys/subprocess"
)

const commonConfig = `
bind_addr            = "127.0.0.1"
disable_update_check = true
advertise {
  http = "127.0.0.1"
  rpc  = "127.0.0.1"
  serf = "127.0.0.1"
}
consul {
  address          = "` + consulAddr + `"
  auto_advertise   = false
  server_auto_join = false
  client_auto_join = false
}
`

// The server has the usual ports, so requests go to it as they go to a lone agent.
const serverConfig = `
server {
  enabled          = true
  bootstrap_expect = 1
}
`

const clientConfig = `
ports {
  http = 5656
}
`

func (t *trial) nomadAgent(name string, configs ...string) *exec.Cmd {
	cmd := exec.Command(t.nomad, "agent", "-data-dir", t.path(name))
	for i, config := range append(configs, commonConfig) {
		path := t.path(fmt.Sprintf("%s-%d.hcl", name, i))
		check(os.WriteFile(path, []byte(config), 0o600))
		cmd.Args = append(cmd.Args, "-config", path)
	}
	cmd.Env = t.environment()
	return cmd
}

// startServer runs the Nomad server that the subject joins. It is a copy of the program, so that a
// Nomad client shares no pages with it, as on a machine of its own.
func (t *trial) startServer() *subprocess.Process {
	cmd := t.nomadAgent("server", serverConfig)
	must(output(t.ctx, "cp", "--", must(exec.LookPath(cmd.Path)), t.path("nomad-server")))
	cmd.Path = t.path("nomad-server")
	server := must(subprocess.Start(cmd))
	t.serverPID = server.PID()
	t.until("the server leads", func() bool { return attempt(func() { t.agent.get("/v1/jobs", new([]struct{})) }) == nil })
	return server
}
