package testenv

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/hashicorp/nomad/api"
	"github.com/prometheus/procfs"

	"github.com/troupe/troupe/internal/sys/subprocess"
)

// NomadVersions are those that a joined node is tested against.
var NomadVersions = []string{"1.6.3", "1.11.3"}

// NomadOptions choose what kind of cluster a test gets.
type NomadOptions struct {
	Version string
	// Servers is how many there are. The default is one.
	Servers  int
	ACL, TLS bool
	// Config is added to the config of each server. It may have a server block.
	Config string
}

// NomadCluster is a set of real Nomad servers on loopback. They are slow to give a node up, since a busy
// machine delays heartbeats. A test that loses one sets heartbeat_grace.
type NomadCluster struct {
	NomadOptions
	Agents []*NomadAgent // the servers
	// Token is the management token. It is empty without ACLs, and so are Certs without TLS.
	Token string
	Certs Certs
	// Client uses the first server.
	Client *api.Client

	t testing.TB
}

// NomadAgent is a server, or a client of Nomad's own.
type NomadAgent struct {
	*subprocess.Process
	RPC, URL string
	// Client uses this agent, with the management token.
	Client *api.Client

	cluster *NomadCluster
	dir     string
}

const nomadAgentConfig = `
name                 = %q
data_dir             = %q
bind_addr            = "127.0.0.1"
disable_update_check = true
advertise {
  http = "127.0.0.1"
  rpc  = "127.0.0.1"
  serf = "127.0.0.1"
}
ports {
  http = %d
  rpc  = %d
  serf = %d
}
acl {
  enabled = %t
}
consul {
  address          = "127.0.0.1:1"
  auto_advertise   = false
  server_auto_join = false
  client_auto_join = false
}
`

const nomadTLSConfig = `
tls {
  http                   = true
  rpc                    = true
  verify_server_hostname = true
  ca_file                = %q
  cert_file              = %q
  key_file               = %q
}
`

const nomadServerConfig = `
server {
  enabled                = true
  bootstrap_expect       = %d
  min_heartbeat_ttl      = "1s"
  heartbeat_grace        = "30s"
  failover_heartbeat_ttl = "20s"
  num_schedulers         = 1
  server_join {
    retry_join     = [%q]
    retry_interval = "200ms"
  }
}
`

// StartNomadCluster returns once the servers have a leader. Call [InNetns] first.
func StartNomadCluster(t testing.TB, options NomadOptions) *NomadCluster {
	t.Helper()
	requireNetns(t, "Nomad must not see the machine's network")
	options.Servers = max(options.Servers, 1)
	c := &NomadCluster{NomadOptions: options, t: t}
	if options.TLS {
		c.Certs = NewCerts(t)
	}
	firstSerf := FreePort(t)
	for i, serf := 0, firstSerf; i < options.Servers; i, serf = i+1, FreePort(t) {
		server := fmt.Sprintf(nomadServerConfig, options.Servers, loopback(firstSerf))
		c.Agents = append(c.Agents, c.StartAgent(fmt.Sprint("server", i), serf, server, options.Config))
	}
	c.Client = c.Agents[0].Client
	Eventually(t, "the Nomad servers have a leader", func() bool { return c.Leader() != nil })
	if options.ACL {
		Eventually(t, "Nomad's ACLs are ready", func() bool {
			token, _, err := c.Client.ACLTokens().Bootstrap(nil)
			if err == nil {
				c.Token = token.SecretID
			}
			return err == nil
		})
		for _, agent := range c.Agents {
			agent.Client.SetSecretID(c.Token)
		}
	}
	return c
}

// StartAgent runs one more agent with the cluster's ACL and TLS settings, and with a file for each of the configs.
func (c *NomadCluster) StartAgent(name string, serfPort int, configs ...string) *NomadAgent {
	t := c.t
	t.Helper()
	http, rpc := FreePort(t), FreePort(t)
	a := &NomadAgent{RPC: loopback(rpc), URL: "http://" + loopback(http), cluster: c, dir: t.TempDir()}
	base := fmt.Sprintf(nomadAgentConfig, name, filepath.Join(a.dir, "data"), http, rpc, serfPort, c.ACL)
	if c.TLS {
		a.URL = "https://" + loopback(http)
		base += fmt.Sprintf(nomadTLSConfig, c.Certs.CAFile, c.Certs.CertFile, c.Certs.KeyFile)
	}
	for i, config := range append([]string{base}, configs...) {
		Check(t, os.WriteFile(filepath.Join(a.dir, fmt.Sprintf("%d.hcl", i)), []byte(config), 0o600))
	}
	var err error
	a.Client, err = api.NewClient(&api.Config{Address: a.URL, SecretID: c.Token, TLSConfig: &api.TLSConfig{CACert: c.Certs.CAFile}})
	Check(t, err)
	t.Cleanup(a.Client.Close)
	a.Start()
	return a
}

// Start runs the agent, or runs it again after a Kill.
func (a *NomadAgent) Start() {
	t := a.cluster.t
	t.Helper()
	cmd := exec.Command(Binary(t, "nomad-"+a.cluster.Version), "agent", "-config", a.dir)
	cmd.Env = []string{"PATH=" + os.Getenv("PATH"), "HOME=" + a.dir, "TMPDIR=" + a.dir}
	a.Process = serve(t, cmd, 0, listens(a.URL[strings.LastIndexByte(a.URL, '/')+1:]))
}

// Wipe kills the agent, and runs it again without its data.
func (a *NomadAgent) Wipe() {
	a.Kill()
	Check(a.cluster.t, os.RemoveAll(filepath.Join(a.dir, "data")))
	a.Start()
}

// nomadClientConfig keeps Nomad from probing cloud metadata and the machine's Docker.
const nomadClientConfig = `
client {
  enabled           = true
  servers           = [%q]
  network_interface = "lo"
  cpu_total_compute = 100000
  cgroup_parent     = %q
  gc_disk_usage_threshold  = 100
  gc_inode_usage_threshold = 100
  options = {
    "fingerprint.denylist" = "env_aws,env_gce,env_azure,env_digitalocean"
    "driver.allowlist"     = "raw_exec"
  }
}
plugin "raw_exec" {
  config {
    enabled = true
  }
}
plugin "docker" {
  config {
    endpoint = %q
  }
}
`

// NomadClientConfig is that of a client with raw_exec. An empty cgroupParent means Nomad's default.
func NomadClientConfig(server, cgroupParent, dir string) string {
	return fmt.Sprintf(nomadClientConfig, server, cgroupParent, "unix://"+filepath.Join(dir, "no-docker.sock"))
}

// StartClient runs a client of Nomad's own with raw_exec, and does not wait for it to register.
// What it runs is killed when the test ends.
func (c *NomadCluster) StartClient(name string, configs ...string) *NomadAgent {
	c.t.Helper()
	config := NomadClientConfig(c.Agents[0].RPC, nomadCgroup(c.t, name), c.t.TempDir())
	a := c.StartAgent(name, FreePort(c.t), append(configs, config)...)
	c.t.Cleanup(func() {
		a.Kill()
		KillAll("nomadtest", a.descendants) // Its other cgroups may be shared with the clients of other tests.
		mounts, _ := procfs.GetMounts()
		for _, mount := range slices.Backward(mounts) {
			if strings.HasPrefix(mount.MountPoint, a.dir+"/") {
				_ = syscall.Unmount(mount.MountPoint, 0)
			}
		}
	})
	return a
}

// descendants finds the agent's helpers and tasks by the home directory or the task directory in their environment.
func (a *NomadAgent) descendants() (pids []int) {
	all, _ := procfs.AllProcs()
	for _, p := range all {
		environ, _ := p.Environ()
		if slices.ContainsFunc(environ, func(entry string) bool {
			return entry == "HOME="+a.dir || strings.HasPrefix(entry, "NOMAD_TASK_DIR="+a.dir+"/")
		}) {
			pids = append(pids, p.PID)
		}
	}
	return pids
}

// Leader returns the server that says that it leads, or nil.
func (c *NomadCluster) Leader() *NomadAgent {
	for _, agent := range c.Agents {
		var leader string
		if agent.Running() {
			_, _ = agent.Client.Raw().Query("/v1/status/leader", &leader, &api.QueryOptions{AllowStale: true})
		}
		if leader == agent.RPC {
			return agent
		}
	}
	return nil
}

// Command prepares the nomad command of the cluster's version, for the first server and with the management token.
func (c *NomadCluster) Command(args ...string) *exec.Cmd {
	cmd := exec.Command(Binary(c.t, "nomad-"+c.Version), args...)
	cmd.Env = []string{"NOMAD_ADDR=" + c.Agents[0].URL, "NOMAD_TOKEN=" + c.Token, "NOMAD_CACERT=" + c.Certs.CAFile, "CHECKPOINT_DISABLE=1", "NOMAD_CLI_NO_COLOR=1"}
	return cmd
}
