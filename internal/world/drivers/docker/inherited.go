package docker

import (
	"context"
	"errors"
	"io/fs"
	"iter"
	"net/http"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/troupe/troupe/driver"
	"github.com/troupe/troupe/internal/job/interp"
	"github.com/troupe/troupe/internal/world/drivers/driverconfig"
	"github.com/troupe/troupe/messages"
)

// inheritance is what the jobs that an earlier release stored go on using. That release put no
// label on a volume, kept no record of its pulls, and asked no consent for a plugin.
type inheritance struct {
	Namespaces map[string]*inherited `json:",omitempty"`
}

// inherited is one namespace's part. In a pattern, * stands for a reference.
type inherited struct {
	// VolumePatterns become Volumes when the engine first answers, so that they match no later volume.
	VolumePatterns, Volumes []string `json:",omitempty"`
	ImagePatterns           []string `json:",omitempty"`
	// Plugins holds patterns of log and volume drivers, by the consent that they would need.
	Plugins map[string][]string `json:",omitempty"`
}

const (
	inheritanceFile = "inherited.json"
	// inheritTimeout bounds how long an engine can hold up the first start after an upgrade.
	inheritTimeout = 2 * time.Second
)

// Inherit notes what the stored jobs use, the first time that it is called for a data directory.
// It must be called before any job is submitted.
func (d *Driver) Inherit(ctx context.Context, stored iter.Seq[*messages.Job]) error {
	d.inheritedMu.Lock()
	defer d.inheritedMu.Unlock()
	err := d.readState(inheritanceFile, &d.inheritance)
	if errors.Is(err, fs.ErrNotExist) {
		d.inheritance.Namespaces = map[string]*inherited{}
		for job := range stored {
			d.inheritance.add(job)
		}
		err = d.writeState(inheritanceFile, d.inheritance)
	}
	ctx, cancel := context.WithTimeout(ctx, inheritTimeout)
	defer cancel()
	_ = d.findInheritedVolumes(ctx) // If not now, then when a task needs one.
	return err
}

// InheritNothing makes [Driver.Inherit] note nothing for the node that has this state directory.
func InheritNothing(stateDir string) error {
	d := Driver{config: Config{StateDir: stateDir}}
	return d.writeState(inheritanceFile, inheritance{})
}

func (all inheritance) add(job *messages.Job) {
	for _, group := range job.Groups {
		for _, task := range group.Tasks {
			if task.Driver != Descriptor.Name {
				continue
			}
			known := interp.Map(map[string]string{
				"NOMAD_NAMESPACE": job.Key.Namespace, "NOMAD_GROUP_NAME": group.Name, "NOMAD_TASK_NAME": task.Name,
				"NOMAD_JOB_ID": job.Key.ID + childSuffix(job), "NOMAD_JOB_NAME": job.Name + childSuffix(job), "NOMAD_ALLOC_INDEX": "[0-9]*",
			})
			config, err := interp.Lookup(func(name string) (string, bool) {
				if value, ok := known(name); ok {
					return value, true
				}
				return "*", true
			}).JSON(string(task.Config))
			if err != nil {
				continue // It has never started.
			}
			if all.Namespaces[job.Key.Namespace] == nil {
				all.Namespaces[job.Key.Namespace] = &inherited{Plugins: map[string][]string{}}
			}
			c, _ := decode([]byte(config))
			all.Namespaces[job.Key.Namespace].add(c)
		}
	}
}

// childSuffix matches what the id and the name of a job's children end in.
func childSuffix(job *messages.Job) string {
	if job.Periodic != nil || job.Parameterized != nil {
		return "*"
	}
	return ""
}

func (in *inherited) add(c taskConfig) {
	in.ImagePatterns = appendNew(in.ImagePatterns, imageName(c.Image))
	for _, m := range mounts(new(driver.Task), c) {
		if m.Type != "bind" && m.Source != "" {
			in.VolumePatterns = appendNew(in.VolumePatterns, m.Source)
		}
	}
	for _, need := range pluginNeeds(c) {
		in.Plugins[need.Consent] = appendNew(in.Plugins[need.Consent], need.Name)
	}
}

func appendNew(list []string, text string) []string {
	if slices.Contains(list, text) {
		return list
	}
	return append(list, text)
}

func isAnonymous(volume string) bool {
	return len(volume) == 64 && strings.Trim(volume, "0123456789abcdef") == ""
}

// findInheritedVolumes needs inheritedMu.
func (d *Driver) findInheritedVolumes(ctx context.Context) error {
	var all *struct{ Volumes []volumeInfo }
	for _, in := range d.inheritance.Namespaces {
		if len(in.VolumePatterns) > 0 && all == nil {
			if err := d.engine.call(ctx, http.MethodGet, "/volumes", nil, &all); err != nil {
				return err
			}
		}
		for _, pattern := range in.VolumePatterns {
			for _, v := range all.Volumes {
				if matched, _ := path.Match(pattern, v.Name); matched && !isAnonymous(v.Name) {
					in.Volumes = appendNew(in.Volumes, v.Name)
				}
			}
			// The list leaves out the volumes of a plugin that is down.
			if !strings.Contains(pattern, "*") {
				in.Volumes = appendNew(in.Volumes, pattern)
			}
		}
		in.VolumePatterns = nil
	}
	if all == nil {
		return nil
	}
	return d.writeState(inheritanceFile, d.inheritance)
}

func (d *Driver) inheritedVolume(ctx context.Context, namespace, name string) (bool, error) {
	d.inheritedMu.Lock()
	defer d.inheritedMu.Unlock()
	err := d.findInheritedVolumes(ctx)
	in := d.inheritance.Namespaces[namespace]
	return in != nil && slices.Contains(in.Volumes, name), err
}

func (d *Driver) inheritedImage(namespace, name string) bool {
	d.inheritedMu.Lock()
	defer d.inheritedMu.Unlock()
	in := d.inheritance.Namespaces[namespace]
	return in != nil && driverconfig.MatchesName(in.ImagePatterns, name)
}

// withoutInherited drops the needs for the plugins that a namespace's stored jobs use.
func (d *Driver) withoutInherited(namespace string, needs []driverconfig.Need) []driverconfig.Need {
	d.inheritedMu.Lock()
	defer d.inheritedMu.Unlock()
	in := d.inheritance.Namespaces[namespace]
	return slices.DeleteFunc(needs, func(need driverconfig.Need) bool {
		return in != nil && driverconfig.MatchesName(in.Plugins[need.Consent], need.Name)
	})
}
