package troupe

import (
	"context"
	"errors"
	"io"
	"io/fs"

	"github.com/hashicorp/nomad/api"

	"github.com/troupe/troupe/internal/engine/backend"
	"github.com/troupe/troupe/internal/live"
	"github.com/troupe/troupe/internal/world/nomad"
	"github.com/troupe/troupe/jobspec"
	"github.com/troupe/troupe/messages/command"
)

// ClusterConfig makes the node a client of a Nomad cluster. Its servers then decide what runs, and the
// node takes no job from anyone else. A data directory serves either a joined node or a lone one.
type ClusterConfig struct {
	// Servers are the RPC addresses of some of the servers, as HOST or HOST:PORT. The default port
	// is 4647. The node learns the others. Without any, it does not join. [cluster.servers]
	Servers []string
	// CAFile, CertFile and KeyFile turn mutual TLS on. They are PEM files, which are read
	// again for each connection. [cluster.ca_file, cluster.cert_file, cluster.key_file]
	CAFile, CertFile, KeyFile string
	// ServerName is the name to verify in a server's certificate. The default is server.REGION.nomad. [cluster.tls_server_name]
	ServerName string
	// IntroToken introduces a node that the servers do not know. [cluster.intro_token]
	IntroToken string
	// EnableRawExec offers the raw_exec driver, which is off on a joined node. [raw_exec.enabled = true]
	EnableRawExec bool
	// HTTPAddress is the IP:PORT on which the program serves [Node.Snapshot], and HTTPTLS says that it does so over TLS.
	// Without it, sticky data cannot leave the node. An unspecified IP stands for the node's address, and
	// loopback counts only if that is loopback too. The agent sets both from its listener. [http.address]
	HTTPAddress string
	HTTPTLS     bool

	// CPU is the MHz that allocations share. The default is the sum of the machine's cores. [cluster.cpu_total_compute]
	CPU int
	// These are kept from the servers' schedulers. ReservedPorts is a list such as "22,8000-8100".
	// [cluster.reserved_cpu, cluster.reserved_memory, cluster.reserved_disk, cluster.reserved_ports]
	ReservedCPU, ReservedMemoryMB, ReservedDiskMB int
	ReservedPorts                                 string
}

func (c ClusterConfig) joined() bool { return len(c.Servers) > 0 }

func (c ClusterConfig) settings() nomad.Settings {
	return nomad.Settings{
		CAFile: c.CAFile, CertFile: c.CertFile, KeyFile: c.KeyFile, ServerName: c.ServerName, IntroToken: c.IntroToken, HTTPTLS: c.HTTPTLS, CPU: c.CPU,
		Reserved: nomad.Reserved{CPU: c.ReservedCPU, MemoryMB: c.ReservedMemoryMB, DiskMB: c.ReservedDiskMB, Ports: c.ReservedPorts},
	}
}

// HasJoined reports whether a data directory is that of a joined node, which may be running.
// It is false for one that the caller cannot look into.
func HasJoined(dataDir string) bool { return live.HasJoined(dataDir) }

// errJoined is the refusal of all that is the servers' to decide.
var errJoined = errorf(ErrInvalid, "this node is a client of a Nomad cluster, whose servers have its jobs and variables; use the nomad command with them")

// checkJoined lets through, on a joined node, only the commands that leave the servers' decisions as they are.
func (n *Node) checkJoined(cmd command.Command) error {
	switch cmd.(type) {
	case command.Restart, command.SendSignal, command.SetMeta, command.Shutdown:
		return nil
	}
	return n.requireLone()
}

func (n *Node) requireLone() error {
	if n.config.Cluster.joined() {
		return errJoined
	}
	return nil
}

// Snapshot returns the sticky data of a joined node's allocation, as the tar that other nodes fetch from
// GET /v1/client/allocation/ID/snapshot. The token is their X-Nomad-Token. Any but the allocation's
// migrate token gives [fs.ErrPermission]. No task's secrets/ is in it. The caller closes it.
func (n *Node) Snapshot(ctx context.Context, id AllocID, migrateToken string) (io.ReadCloser, error) {
	if err := n.usable(ctx); err != nil {
		return nil, err
	}
	if n.live == nil || !n.config.Cluster.joined() {
		return nil, errorf(errors.ErrUnsupported, "only a live node that has joined a cluster has snapshots")
	}
	dir, err := n.live.Snapshot(id, migrateToken)
	if err != nil {
		return nil, backend.WithKind(fs.ErrPermission, err)
	} else if !dir.Exists() {
		return nil, errorf(ErrNotFound, "this node does not have allocation %s", id.Short())
	}
	r, w := io.Pipe()
	go func() { w.CloseWithError(dir.WriteSnapshot(w)) }()
	return r, nil
}

// clusterNode is the node as its link to the servers uses it.
type clusterNode struct{ *Node }

func (n clusterNode) Admit(ctx context.Context, given *api.Job, group string) (nomad.Admitted, error) {
	job, err := n.admitDecided(ctx, &jobspec.File{Job: given}, group)
	if err != nil {
		return nomad.Admitted{}, err
	}
	return nomad.Admitted{Spec: job.spec, Refusal: job.refusal, Source: job.source(nil), Credentials: job.credentials}, nil
}
