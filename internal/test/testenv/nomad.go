package testenv

import (
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
)

// nomadConfig keeps Nomad from probing cloud metadata and the machine's Docker. It also
// turns off a dev agent's debug log, and every driver but raw_exec.
const nomadConfig = `
disable_update_check = true
log_level            = "info"
client {
  network_interface = "lo"
  cpu_total_compute = 100000
  cgroup_parent     = %q
  options = {
    "fingerprint.denylist" = "env_aws,env_gce,env_azure,env_digitalocean"
    "driver.allowlist"     = "raw_exec"
  }
}
consul {
  address = %q
}
plugin "docker" {
  config {
    endpoint = %q
  }
}
`

// NomadCommand prepares a Nomad dev agent whose files are all in dir. An empty cgroupParent
// means Nomad's default. Run the command only in a network namespace that has just loopback.
func NomadCommand(binary, dir, consulAddr, cgroupParent string) (*exec.Cmd, error) {
	config, noDocker := filepath.Join(dir, "nomad.hcl"), "unix://"+filepath.Join(dir, "no-docker.sock")
	cmd := exec.Command(binary, "agent", "-dev", "-data-dir", filepath.Join(dir, "data"), "-config", config)
	cmd.Env = []string{"PATH=" + os.Getenv("PATH"), "HOME=" + dir, "TMPDIR=" + dir}
	return cmd, os.WriteFile(config, fmt.Appendf(nil, nomadConfig, cgroupParent, consulAddr, noDocker), 0o600)
}

// StartNomad runs Nomad 1.6.3, server and client, on its usual ports and against a Consul
// agent. Call [InNetns] first. Stop returns once Nomad has synced with Consul a last time.
func StartNomad(t testing.TB, consulAddr string) (stop func()) {
	t.Helper()
	requireNetns(t, "Nomad must not see the machine's network")
	dir := t.TempDir()
	cgroup := nomadCgroup(t, "dev")
	cmd, err := NomadCommand(Binary(t, "nomad-1.6.3"), dir, consulAddr, cgroup)
	Check(t, err)
	process := serve(t, cmd, Timeout, listens(loopback(4646)))
	return func() { process.Stop(Timeout) }
}

func listens(address string) func(context.Context) error {
	return func(ctx context.Context) error {
		conn, err := new(net.Dialer).DialContext(ctx, "tcp", address)
		if err != nil {
			return err
		}
		return conn.Close()
	}
}

// nomadCgroup names a parent for a Nomad client's cgroups, which it leaves behind.
func nomadCgroup(t testing.TB, name string) string {
	cgroup := fmt.Sprintf("nomadtest%d%s.slice", os.Getpid(), name)
	t.Cleanup(func() {
		for _, pattern := range []string{cgroup + "/*/*", cgroup + "/*", cgroup, "*/" + cgroup + "/*/*", "*/" + cgroup + "/*", "*/" + cgroup} {
			paths, _ := filepath.Glob("/sys/fs/cgroup/" + pattern)
			for _, path := range paths {
				_ = os.Remove(path) // the files among them go with their cgroup
			}
		}
	})
	return cgroup
}
