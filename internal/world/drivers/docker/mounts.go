package docker

import (
	"path/filepath"
	"strings"

	"github.com/troupe/troupe/driver"
	"github.com/troupe/troupe/internal/world/drivers/driverconfig"
)

// mount is a mount of the Engine API, and where it came from.
type mount struct {
	Type, Target  string
	Source        string `json:",omitempty"`
	ReadOnly      bool
	BindOptions   *bindOptions   `json:",omitempty"`
	VolumeOptions *volumeOptions `json:",omitempty"`
	TmpfsOptions  *tmpfsOptions  `json:",omitempty"`

	written  string // the source, as the job has it
	short    string // if set, it goes to the engine in this form, which makes a missing source
	standard bool   // one of the task's own directories
	granted  bool   // a host volume of the node
}

type bindOptions struct{ Propagation string }

type volumeOptions struct {
	NoCopy       bool
	Labels       map[string]string `json:",omitempty"`
	DriverConfig *volumeDriver     `json:",omitempty"`
}

type volumeDriver struct {
	Name    string
	Options map[string]string
}

type tmpfsOptions struct {
	SizeBytes int64
	Mode      uint32
}

// mounts lists all of a container's mounts. Relative sources start at the task's directory.
func mounts(task *driver.Task, d driverconfig.Docker) []mount {
	bind := func(source, target string, readOnly bool) mount {
		m := mount{Type: "bind", Source: filepath.Clean(source), Target: filepath.Join("/", target), ReadOnly: readOnly, written: source}
		if !filepath.IsAbs(source) {
			m.Source = filepath.Join(task.Dir, source)
		}
		return m
	}
	var list []mount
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
		m := mount{Type: asked.Type, Source: asked.Source, Target: asked.Target, ReadOnly: asked.ReadOnly}
		switch asked.Type {
		case "bind":
			m = bind(asked.Source, asked.Target, asked.ReadOnly)
			m.BindOptions = &bindOptions{asked.Propagation}
		case "tmpfs":
			m.TmpfsOptions = &tmpfsOptions{asked.TmpfsSize, asked.TmpfsMode}
		default:
			m.VolumeOptions = &volumeOptions{NoCopy: asked.NoCopy, Labels: asked.VolumeLabels}
			if asked.VolumeDriver != "" || len(asked.VolumeOptions) > 0 {
				m.VolumeOptions.DriverConfig = &volumeDriver{asked.VolumeDriver, asked.VolumeOptions}
			}
		}
		list = append(list, m)
	}
	return list
}
