package docker

import (
	"context"
	"fmt"
	"maps"
	"net/http"
	"net/url"

	"github.com/moby/moby/api/types/volume"

	"github.com/troupe/troupe/driver"
	"github.com/troupe/troupe/internal/world/drivers/driverconfig"
)

// volumeInfo is the part of a volume that the driver reads.
type volumeInfo struct {
	Name            string
	Labels, Options map[string]string
}

// checkVolumes refuses a named volume that is not the task's namespace's. With create, it makes
// those that are missing, with the label that says whose they are.
func (d *Driver) checkVolumes(ctx context.Context, task *driver.Task, spec *containerSpec, create bool) error {
	for _, m := range spec.mounts {
		if m.Type != "volume" || m.Source == "" {
			continue
		}
		var found volumeInfo
		path := "/volumes/" + url.PathEscape(m.Source)
		err := d.engine.call(ctx, http.MethodGet, path, nil, &found)
		if hasStatus(err, http.StatusNotFound) {
			if !create {
				continue
			}
			// If another task makes it first, the engine keeps that one, and reports no error.
			if err = d.engine.call(ctx, http.MethodPost, "/volumes/create", volumeRequest(task, m), nil); err == nil {
				err = d.engine.call(ctx, http.MethodGet, path, nil, &found)
			}
		}
		if hasStatus(err, http.StatusBadRequest) {
			err = driver.Fatal(err)
		} else if err == nil {
			err = d.checkVolume(ctx, task.Namespace, found)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func volumeRequest(task *driver.Task, m taskMount) volume.CreateRequest {
	request := volume.CreateRequest{Name: m.Source, Labels: map[string]string{}}
	maps.Copy(request.Labels, m.VolumeOptions.Labels)
	request.Labels[namespaceLabel] = task.Namespace
	if plugin := m.VolumeOptions.DriverConfig; plugin != nil {
		request.Driver, request.DriverOpts = plugin.Name, plugin.Options
	}
	return request
}

func (d *Driver) checkVolume(ctx context.Context, namespace string, v volumeInfo) error {
	need := driverconfig.Need{Consent: allowVolumes, Name: v.Name, What: "the volume " + v.Name}
	// A job that may mount any path of the host can reach every volume that way.
	if d.config.Consents.Allows(need) || d.config.Consents.Flags[allowHostMounts] {
		return nil
	}
	switch owner, labelled := v.Labels[namespaceLabel]; {
	case v.Options["device"] != "": // The engine keeps the options that it was made with.
		need.Consent, need.Reason = allowVolumes+" or "+allowHostMounts, "it stands for a path or a device of the host"
	case labelled && owner == namespace:
		return nil
	case labelled:
		need.Reason = fmt.Sprintf("it was made for another namespace than %q", namespace)
	default:
		if inherited, err := d.inheritedVolume(ctx, namespace, v.Name); inherited || err != nil {
			return err
		}
		need.Reason = fmt.Sprintf("Troupe did not make it for the namespace %q", namespace)
	}
	return driver.Fatal(need.Refusal())
}
