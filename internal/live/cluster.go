package live

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/troupe/troupe/internal/engine/backend"
	"github.com/troupe/troupe/internal/state/specs"
	"github.com/troupe/troupe/internal/sys/allocdir"
	"github.com/troupe/troupe/internal/version"
	"github.com/troupe/troupe/internal/world/nomad"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/effect"
)

// openCluster makes the link of a joined node. It refuses a data directory of the other mode: the
// servers would remove a lone node's jobs, and a lone node would run on with work that they have replaced.
func (n *Node) openCluster(records []effect.Record) (err error) {
	dir := n.config.DataDir
	path := filepath.Join(dir, clusterFile)
	_, err = os.Stat(path)
	switch wasLone := errors.Is(err, fs.ErrNotExist); {
	case !n.info.Joined() && wasLone:
		return nil
	case !n.info.Joined():
		return backend.WithKind(backend.ErrWrongMode, fmt.Errorf("the data directory %s belongs to a client of a Nomad cluster\n"+
			"Name its servers with --servers (cluster.servers), or use another data directory", dir))
	case wasLone:
		for job := range specs.Jobs(records) {
			return backend.WithKind(backend.ErrWrongMode, fmt.Errorf("the data directory %s has the jobs of a lone node, such as %s, which joining a cluster would remove\n"+
				"Purge them first, or use another data directory", dir, job.Key))
		}
	}
	if err := n.config.Cluster.CheckReserved(n.info); err != nil {
		return backend.WithKind(backend.ErrInvalid, err)
	}
	n.cluster, err = nomad.New(nomad.Config{
		Settings: n.config.Cluster, Node: n.info, Version: version.String(), CredentialsFile: path, Secrets: n.secrets, Specs: n.specs, Log: n.config.Logger,
		LinkLocal: n.config.Host.LinkLocal,
	})
	if err == nil {
		n.closers = append(n.closers, n.cluster.Close)
	}
	return err
}

// HasJoined reports whether a data directory is marked as a joined node's.
func HasJoined(dataDir string) bool {
	_, err := os.Stat(filepath.Join(dataDir, clusterFile))
	return err == nil
}

// Join lets the link to the servers begin, once there is a node for it to use.
func (n *Node) Join(node nomad.Node) { n.cluster.Attach(node) }

// Snapshot is [nomad.World.Snapshot]. The node must be joined.
func (n *Node) Snapshot(id messages.AllocID, token string) (allocdir.Alloc, error) {
	return n.cluster.Snapshot(id, token)
}
