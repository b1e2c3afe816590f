package docker

import (
	"os"
	"path/filepath"
	"strings"

	"github.com/moby/moby/api/types/mount"

	"github.com/troupe/troupe/driver"
)

// taskMount is a mount of the Engine API, and where it came from.
type taskMount struct {
	mount.Mount
	written  string // the source, as the job has it
	short    string // SOURCE:TARGET[:MODE], if it is sent in Binds, for which the engine creates a missing source
	standard bool   // one of the task's own directories
	granted  bool   // a host volume of the node
}

// mounts lists all of a container's mounts. Relative sources start at the task's directory.
func mounts(task *driver.Task, d taskConfig) []taskMount {
	bind := func(source, target string, readOnly bool) taskMount {
		m := taskMount{Mount: mount.Mount{Type: "bind", Source: filepath.Clean(source), Target: filepath.Join("/", target), ReadOnly: readOnly}, written: source}
		if !filepath.IsAbs(source) {
			m.Source = filepath.Join(task.Dir, source)
		}
		return m
	}
	var list []taskMount
	for _, dir := range []string{"../alloc", "local", "secrets"} {
		m := bind(dir, dir, false)
		m.standard = true
		list = append(list, m)
	}
	for _, volume := range task.Mounts {
		m := bind(volume.Source, volume.Destination, volume.ReadOnly)
		m.granted = true
		list = append(list, m)
	}
	for _, volume := range d.Volumes {
		source, rest, _ := strings.Cut(volume, ":")
		target, _, _ := strings.Cut(rest, ":")
		m := bind(source, target, false)
		if d.VolumeDriver != "" && !strings.Contains(source, "/") {
			m.Type, m.Source = "volume", source
		}
		m.short = m.Source + ":" + rest
		list = append(list, m)
	}
	for _, asked := range d.Mounts {
		m := taskMount{Mount: mount.Mount{Type: mount.Type(asked.Type), Source: asked.Source, Target: asked.Target, ReadOnly: asked.ReadOnly}}
		switch asked.Type {
		case "bind":
			m = bind(asked.Source, asked.Target, asked.ReadOnly)
			m.BindOptions = &mount.BindOptions{Propagation: mount.Propagation(asked.Propagation)}
		case "tmpfs":
			m.TmpfsOptions = &mount.TmpfsOptions{SizeBytes: asked.TmpfsSize, Mode: os.FileMode(asked.TmpfsMode)}
		default:
			m.VolumeOptions = &mount.VolumeOptions{NoCopy: asked.NoCopy, Labels: asked.VolumeLabels}
			if asked.VolumeDriver != "" || len(asked.VolumeOptions) > 0 {
				m.VolumeOptions.DriverConfig = &mount.Driver{Name: asked.VolumeDriver, Options: asked.VolumeOptions}
			}
		}
		list = append(list, m)
	}
	return list
}
