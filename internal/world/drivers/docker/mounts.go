package docker

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/moby/moby/api/types/mount"

	"github.com/troupe/troupe/driver"
)

// taskMount is a mount of the Engine API, and where it came from.
type taskMount struct {
	mount.Mount
	written  string // the source, as the job has it
	short    string // TARGET[:MODE], if it is sent in Binds, for which the engine creates a missing source
	standard bool   // one that the job has not asked for, and may replace
	granted  bool   // its source is the node's choice, as a host volume's is
	nested   bool   // a host volume inside another, through which a task could replace it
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
		m.granted, m.nested = true, volume.Replaceable
		list = append(list, m)
	}
	for _, volume := range d.Volumes {
		source, rest, _ := strings.Cut(volume, ":")
		target, _, _ := strings.Cut(rest, ":")
		m := bind(source, target, false)
		if d.VolumeDriver != "" && !strings.Contains(source, "/") {
			m.Type, m.Source = "volume", source
			m.VolumeOptions = &mount.VolumeOptions{DriverConfig: &mount.Driver{Name: d.VolumeDriver}}
		}
		m.short = rest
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

// setMounts puts the mounts into the request. It is called again once their sources have changed.
func (s *containerSpec) setMounts() error {
	host := &s.HostConfig
	host.Binds, host.Mounts = nil, nil
	for _, m := range s.mounts {
		replaced := m.standard && slices.ContainsFunc(s.mounts, func(other taskMount) bool { return !other.standard && other.Target == m.Target })
		switch {
		case replaced:
		case m.short != "" && strings.Contains(m.Source, ":"): // The engine would cut the path at the colon.
			return fmt.Errorf("volumes cannot mount %s, as its path %s holds a colon; use a mount block", m.written, m.Source)
		case m.short != "":
			host.Binds = append(host.Binds, m.Source+":"+m.short)
		default:
			host.Mounts = append(host.Mounts, m.Mount)
		}
	}
	return nil
}

// inAllocation goes by the text of a path.
func inAllocation(task *driver.Task, path string) bool {
	return strings.HasPrefix(path, filepath.Dir(task.Dir)+"/")
}
