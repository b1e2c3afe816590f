package host

import (
	"encoding/pem"
	"fmt"
	"os"
	"path/filepath"

	"github.com/troupe/troupe/driver"
	"github.com/troupe/troupe/messages"
)

// A task that is given the node's Consul settings may be unable to see or read the
// files that they name. So it gets a copy of the CA certificates in its secrets/.
const (
	caCopyName = "consul_ca.pem"
	caFileVar  = "CONSUL_CACERT"
	caPathVar  = "CONSUL_CAPATH"
)

// usesNodeCA reports whether a task's variables name the node's CA files for Consul.
func (w *World) usesNodeCA(spec envSpec) bool {
	task, node := spec.Env.Vars, w.config.Node.ConsulEnv
	return node[caFileVar]+node[caPathVar] != "" && task[caFileVar] == node[caFileVar] && task[caPathVar] == node[caPathVar]
}

func (w *World) copyCA(task messages.TaskRef) error {
	certificates, err := w.readCA()
	if err != nil {
		return err
	}
	return w.dirs.Task(task).WriteSecret(caCopyName, certificates)
}

// readCA returns only the certificates, since a PEM file may hold a key too.
func (w *World) readCA() (certificates []byte, err error) {
	node := w.config.Node.ConsulEnv
	var files []string
	if file := node[caFileVar]; file != "" {
		files = append(files, file)
	}
	entries, err := os.ReadDir(node[caPathVar])
	if driver.IsNodeTrouble(err) { // Any other error means that there is no folder.
		return nil, err
	}
	for _, entry := range entries {
		path := filepath.Join(node[caPathVar], entry.Name())
		if info, err := os.Stat(path); err == nil && info.Mode().IsRegular() {
			files = append(files, path)
		}
	}
	for _, file := range files {
		text, err := os.ReadFile(file)
		if err != nil {
			return nil, driver.NodeTrouble(fmt.Errorf("copy Consul's CA certificates for the task: %w", err))
		}
		for block, rest := pem.Decode(text); block != nil; block, rest = pem.Decode(rest) {
			if block.Type == "CERTIFICATE" {
				certificates = append(certificates, pem.EncodeToMemory(block)...)
			}
		}
	}
	return certificates, nil
}
