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
// files that they name. So it gets a copy of the authority in its secrets/.
const (
	authorityCopy = "consul_ca.pem"
	caFileVar     = "CONSUL_CACERT"
	caPathVar     = "CONSUL_CAPATH"
)

// namesNodesAuthority is false for a task that has no Consul settings, or its own.
func (w *World) namesNodesAuthority(note taskNote) bool {
	task, node := note.Env.Vars, w.config.Node.ConsulEnv
	return node[caFileVar]+node[caPathVar] != "" && task[caFileVar] == node[caFileVar] && task[caPathVar] == node[caPathVar]
}

// pointAtAuthorityCopy changes the variables of a task that namesNodesAuthority.
func pointAtAuthorityCopy(vars map[string]string) {
	vars[caFileVar] = vars["NOMAD_SECRETS_DIR"] + "/" + authorityCopy
	delete(vars, caPathVar)
}

func (w *World) copyAuthority(task messages.TaskRef) error {
	certificates, err := w.readAuthority()
	if err != nil {
		return err
	}
	return w.dirs.Task(task).WriteSecret(authorityCopy, certificates)
}

// readAuthority takes only the certificates, since a PEM file may hold a key too.
func (w *World) readAuthority() (certificates []byte, err error) {
	node := w.config.Node.ConsulEnv
	var files []string
	if file := node[caFileVar]; file != "" {
		files = append(files, file)
	}
	entries, err := os.ReadDir(node[caPathVar])
	if driver.IsNodeTrouble(err) { // Otherwise there may be no folder.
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
			return nil, driver.NodeTrouble(fmt.Errorf("copy Consul's authority for the task: %w", err))
		}
		for block, rest := pem.Decode(text); block != nil; block, rest = pem.Decode(rest) {
			if block.Type == "CERTIFICATE" {
				certificates = append(certificates, pem.EncodeToMemory(block)...)
			}
		}
	}
	return certificates, nil
}
