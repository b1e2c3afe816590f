package docker

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"

	"github.com/moby/moby/api/pkg/stdcopy"
	"github.com/moby/moby/api/types/container"
	"github.com/moby/moby/api/types/mount"

	"github.com/troupe/troupe/driver"
)

// The engine cannot put a container into a namespace by its path, only into that
// of another container's process. So a holder goes first: this same program, in
// an empty image, which moves itself into the allocation's namespace. It is needed
// only until the task's container has started, and ends when its input closes,
// so also with the agent.
const (
	holderImage     = "troupe-network-holder:1"
	holderProgram   = "/troupe-network-holder"
	holderNamespace = "/netns"
	holderReady     = "ready\n"
)

func (d *Driver) holderName(id driver.ID) string { return d.name(id) + "-network" }

// createHolder starts a holder with the host name and DNS settings of spec, which the
// engine passes on to the container that joins it.
func (d *Driver) createHolder(ctx context.Context, task *driver.Task, spec *containerSpec) (id string, release func(), err error) {
	holder, err := d.holderSpec(task, spec)
	if err != nil {
		return "", nil, err
	}
	name := d.holderName(task.ID)
	if err := errors.Join(d.ensureHolderImage(ctx), d.delete(ctx, name, true)); err != nil {
		return "", nil, err
	}
	var created container.CreateResponse
	if err := d.engine.call(ctx, http.MethodPost, "/containers/create?name="+name, holder, &created); err != nil {
		return "", nil, err
	}
	attached, cancel := context.WithTimeout(ctx, callTimeout)
	release = func() {
		defer cancel()
		d.removeHolder(context.WithoutCancel(ctx), created.ID)
	}
	if err := d.startHolder(attached, created.ID); err != nil {
		release()
		return "", nil, err
	}
	return created.ID, release, nil
}

func (d *Driver) removeHolder(ctx context.Context, id string) {
	if err := d.delete(ctx, id, true); err != nil {
		d.config.Logger.Debug().Err(err).Str("container", id).Msg("the network holder may stay until its run is removed")
	}
}

// startHolder returns once the holder is in the namespace. It stays until ctx ends.
func (d *Driver) startHolder(ctx context.Context, id string) error {
	streams, err := d.engine.attach(ctx, "/containers/"+id+"/attach?stream=true&stdin=true&stdout=true&stderr=true", nil)
	if err != nil {
		return err
	}
	if err := d.engine.call(ctx, http.MethodPost, "/containers/"+id+"/start", nil, nil); err != nil {
		return err
	}
	var output holderOutput
	if _, err = stdcopy.StdCopy(&output, &output, streams); errors.Is(err, errHolderReady) {
		return nil
	}
	return fmt.Errorf("its helper container ended: %s", cmp.Or(strings.TrimSpace(string(output)), cmp.Or(err, io.EOF).Error()))
}

var errHolderReady = errors.New("the holder is ready")

// holderOutput collects what a holder prints, and ends the copy with errHolderReady.
type holderOutput []byte

func (o *holderOutput) Write(p []byte) (int, error) {
	if *o = append(*o, p...); bytes.HasSuffix(*o, []byte(holderReady)) {
		return len(p), errHolderReady
	}
	return len(p), nil
}

func (d *Driver) holderSpec(task *driver.Task, spec *containerSpec) (*containerSpec, error) {
	program, err := d.programPath()
	if err != nil {
		return nil, err
	}
	holder := &containerSpec{Config: container.Config{
		Image: holderImage, Entrypoint: []string{holderProgram}, OpenStdin: true, StdinOnce: true,
		Hostname: cmp.Or(spec.Hostname, fmt.Sprintf("%.8s", task.ID.Alloc)), Labels: d.labels(task.ID),
	}}
	host := &holder.HostConfig
	host.HostConfig = container.HostConfig{
		NetworkMode: "none", LogConfig: container.LogConfig{Type: "none"},
		CapDrop: []string{"ALL"}, CapAdd: []string{"SYS_ADMIN", "DAC_OVERRIDE"},
		SecurityOpt: []string{"label=disable"}, UsernsMode: "host", ReadonlyRootfs: true,
		Mounts: []mount.Mount{
			{Type: "bind", Source: program, Target: holderProgram, ReadOnly: true},
			{Type: "bind", Source: task.Network.Namespace, Target: holderNamespace},
		},
	}
	host.copyResolver(spec.HostConfig)
	host.ExtraHosts = append(host.ExtraHosts, holder.Hostname+":"+cmp.Or(task.Network.Address, "127.0.0.1"))
	// A program that embeds Troupe may be linked dynamically.
	for _, libraries := range []string{"/lib", "/lib64", "/usr/lib", "/usr/lib64", "/usr/local/lib", "/etc/ld.so.cache"} {
		if _, err := os.Stat(libraries); err == nil {
			host.Mounts = append(host.Mounts, mount.Mount{Type: "bind", Source: libraries, Target: libraries, ReadOnly: true})
		}
	}
	return holder, nil
}

func (d *Driver) ensureHolderImage(ctx context.Context) error {
	d.holderMu.Lock()
	defer d.holderMu.Unlock()
	if err := d.engine.call(ctx, http.MethodGet, "/images/"+holderImage+"/json", nil, nil); !hasStatus(err, http.StatusNotFound) {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	emptyTar := bytes.NewReader(make([]byte, 1024))
	return d.transfer(ctx, "/images/create?fromSrc=-&repo="+holderImage, nil, emptyTar, func(string) {})
}
