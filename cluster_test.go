package troupe_test

import (
	"fmt"
	"math"
	"os"
	"path/filepath"
	"testing"

	"github.com/troupe/troupe"
	"github.com/troupe/troupe/internal/test/testenv"
)

// absentServers is a cluster that never answers.
func absentServers(t *testing.T) troupe.ClusterConfig {
	return troupe.ClusterConfig{Servers: []string{fmt.Sprintf("127.0.0.1:%d", testenv.FreePort(t))}}
}

// openError closes the node if it does open.
func (r *rig) openError(config troupe.Config) error {
	node, err := troupe.Open(r.ctx, config)
	if err == nil {
		r.ok(node.Close(r.ctx, troupe.StopTasks))
	}
	return err
}

func TestNomadsDataDirectoryIsRefusedAndLeftAsItIs(t *testing.T) {
	t.Parallel()
	r := newRig(t, troupe.Config{})
	for _, layout := range [][]string{{"client", "alloc"}, {"client", "alloc/3f2b8c1e-7a4d-4e9b-b6c5-0d1e2f3a4b5c"}, {"server/raft"}} {
		config := r.config
		config.DataDir = t.TempDir()
		for _, name := range layout {
			r.ok(os.MkdirAll(filepath.Join(config.DataDir, name), 0o700))
		}
		for _, config.StartAfresh = range []bool{false, true} {
			fails(t, r.openError(config), troupe.ErrInvalid, "is Nomad's")
		}
		if entries := must(os.ReadDir(config.DataDir)); len(entries) != len(layout) {
			t.Errorf("%q has become %v", layout, entries)
		}
	}
	r.ok(os.MkdirAll(filepath.Join(r.config.DataDir, "server", "raft"), 0o700))
	r.reopen()
}

func TestAJoinedNodeHasNoVariables(t *testing.T) {
	t.Parallel()
	r := newRig(t, troupe.Config{Cluster: absentServers(t)})
	for _, err := range []error{errOf(r.Variable(r.ctx, "", "a")), errOf(r.Variables(r.ctx, "", "")), r.DeleteVariable(r.ctx, "", "a", nil)} {
		fails(t, err, troupe.ErrInvalid, "use the nomad command")
	}
}

func TestANodeThatCouldGetNoWorkDoesNotJoin(t *testing.T) {
	t.Parallel()
	r := newRig(t, troupe.Config{})
	for want, change := range map[string]func(*troupe.Config){
		"cluster.reserved_memory is 512": func(c *troupe.Config) { c.MemoryMB, c.Cluster.ReservedMemoryMB = 512, 512 },
		"cluster.reserved_cpu is 100":    func(c *troupe.Config) { c.Cluster.CPU, c.Cluster.ReservedCPU = 100, 100 },
		"cluster.reserved_disk is":       func(c *troupe.Config) { c.Cluster.ReservedDiskMB = math.MaxInt32 },
		`node_pool is "all"`:             func(c *troupe.Config) { c.Pool = "all" },
	} {
		config := r.config
		config.DataDir, config.Cluster = t.TempDir(), absentServers(t)
		change(&config)
		fails(t, r.openError(config), troupe.ErrInvalid, want)
	}
}
