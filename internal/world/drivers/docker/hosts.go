package docker

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/moby/moby/api/types/mount"

	"github.com/troupe/troupe/driver"
	"github.com/troupe/troupe/internal/sys/allocdir"
)

const (
	hostsTarget  = "/etc/hosts"
	maxHostsSize = 16 * mib
)

// shareHosts mounts the one /etc/hosts of the containers in a network, after adding the lines of
// own, which is what this container would have had by itself.
func (d *Driver) shareHosts(task *driver.Task, spec *containerSpec, own string) error {
	// Tasks can change what the file holds, and cannot replace it. A new address brings a new file.
	path := filepath.Join(filepath.Dir(task.Dir), allocdir.ReservedPrefix+"hosts-"+task.Network.Address)
	d.hostsMu.Lock()
	defer d.hostsMu.Unlock()
	file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE|os.O_APPEND, 0o644)
	if err != nil {
		return err
	}
	defer file.Close()
	old, err := io.ReadAll(io.LimitReader(file, maxHostsSize+1))
	switch {
	case err != nil:
		return err
	case len(old) > maxHostsSize:
		return fmt.Errorf("it has more than %d MiB", maxHostsSize/mib)
	case len(old) == 0:
		err = file.Chmod(0o644) // whatever the umask is
	}
	merged := mergeHosts(string(old), own, task.ID.Task, spec.HostConfig.ExtraHosts)
	added, grown := strings.CutPrefix(merged, string(old))
	if err == nil && !grown {
		err = file.Truncate(0)
	}
	if err == nil {
		_, err = file.WriteString(added)
	}
	spec.mounts = append(spec.mounts, taskMount{
		Mount: mount.Mount{Type: "bind", Source: path, Target: hostsTarget, ReadOnly: spec.HostConfig.ReadonlyRootfs}, standard: true, granted: true,
	})
	return err
}

// mergeHosts adds the lines of own that shared lacks. Those from the task's extra_hosts are marked
// with its name, so that its next start can drop the ones that have changed.
func mergeHosts(shared, own, task string, extraHosts []string) string {
	mark := " # extra_hosts of " + strconv.Quote(task)
	wanted := splitLines(own)
	for i, line := range wanted {
		_, name, _ := strings.Cut(line, "\t")
		if slices.ContainsFunc(extraHosts, func(entry string) bool { return strings.HasPrefix(entry, name+":") }) {
			wanted[i] += mark
		}
	}
	lines := slices.DeleteFunc(splitLines(shared), func(line string) bool { return strings.HasSuffix(line, mark) && !slices.Contains(wanted, line) })
	for _, line := range wanted {
		if !slices.Contains(lines, line) {
			lines = append(lines, line)
		}
	}
	return strings.Join(lines, "\n") + "\n"
}

func splitLines(text string) []string {
	if text == "" {
		return nil
	}
	return strings.Split(strings.TrimSuffix(text, "\n"), "\n")
}
