package host

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/troupe/troupe/driver"
	"github.com/troupe/troupe/messages/effect"
)

const maxLinks = 32

// volumeMount resolves the links in a host volume's path, so that a driver can refuse to follow any.
// Tasks can make links in a writable volume and in an allocation, so a link there must not lead out of it.
func (w *World) volumeMount(m effect.HostMount) (driver.Mount, error) {
	path, writable := m.Source, []string{string(w.dirs)}
	for _, volume := range w.config.Node.HostVolumes {
		if real, err := filepath.EvalSymlinks(volume.Path); err == nil && !volume.ReadOnly && real != "/" {
			writable = append(writable, real)
		}
	}
	var bounds []string // the writable directories in which a link was followed
	real, todo := "/", strings.Split(path, "/")
	for links := 0; len(todo) > 0; {
		next := filepath.Join(real, todo[0])
		target, err := os.Readlink(next)
		if todo = todo[1:]; err != nil { // It is no link. If it is missing, the driver says so.
			real = next
			continue
		}
		if links++; links > maxLinks {
			return driver.Mount{}, driver.Fatal(fmt.Errorf("the host volume %s: %w", path, syscall.ELOOP))
		}
		for _, dir := range writable {
			if within(dir, real) {
				bounds = append(bounds, dir)
			}
		}
		if todo = append(strings.Split(target, "/"), todo...); filepath.IsAbs(target) {
			real = "/"
		}
	}
	if i := slices.IndexFunc(bounds, func(dir string) bool { return dir == string(w.dirs) || !within(dir, real) }); i >= 0 {
		return driver.Mount{}, driver.Fatal(fmt.Errorf("the host volume %s leads to %s through a link in %s, which a task may have made; "+
			"remove the link, or give host_volume the path that it stands for", path, real, bounds[i]))
	}
	replaceable := slices.ContainsFunc(writable, func(dir string) bool { return within(dir, filepath.Dir(real)) })
	return driver.Mount{Source: real, Destination: m.Destination, ReadOnly: m.ReadOnly, Replaceable: replaceable}, nil
}

func within(dir, path string) bool { return strings.HasPrefix(path+"/", dir+"/") }
