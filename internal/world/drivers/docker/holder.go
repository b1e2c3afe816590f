package docker

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"strings"

	"github.com/troupe/troupe/driver"
	"github.com/troupe/troupe/internal/world/drivers/driverconfig"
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

// hold starts a holder with the host name and resolver settings of spec, which
// the engine passes on to whoever joins it.
func (d *Driver) hold(ctx context.Context, task *driver.Task, spec *containerSpec) (id string, release func(), err error) {
	holder, err := d.describeHolder(task, spec)
	if err != nil {
		return "", nil, err
	}
	name := d.holderName(task.ID)
	if err := errors.Join(d.provideHolderImage(ctx), d.delete(ctx, name, true)); err != nil {
		return "", nil, err
	}
	var created struct{ ID string }
	if err := d.engine.call(ctx, http.MethodPost, "/containers/create?name="+name, holder, &created); err != nil {
		return "", nil, err
	}
	attached, cancel := context.WithTimeout(ctx, callTimeout)
	release = func() {
		defer cancel()
		d.dismissHolder(context.WithoutCancel(ctx), created.ID)
	}
	if err := d.startHolder(attached, created.ID); err != nil {
		release()
		return "", nil, err
	}
	return created.ID, release, nil
}

func (d *Driver) dismissHolder(ctx context.Context, container string) {
	if err := d.delete(ctx, container, true); err != nil {
		d.config.Logger.Debug().Err(err).Str("container", container).Msg("the network holder may stay until its run is removed")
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
	var said []byte
	for !bytes.HasSuffix(said, []byte(holderReady)) {
		_, data, err := readFrame(streams.output, nil)
		if err != nil {
			return fmt.Errorf("its helper container ended: %s", cmp.Or(strings.TrimSpace(string(said)), err.Error()))
		}
		said = append(said, data...)
	}
	return nil
}

func (d *Driver) describeHolder(task *driver.Task, spec *containerSpec) (*containerSpec, error) {
	program, err := d.program.path()
	if err != nil {
		return nil, err
	}
	holder := &containerSpec{
		Image: holderImage, Entrypoint: []string{holderProgram}, OpenStdin: true, StdinOnce: true,
		Hostname: cmp.Or(spec.Hostname, fmt.Sprintf("%.8s", task.ID.Alloc)), Labels: d.labels(task.ID),
		HostConfig: hostConfig{
			NetworkMode: "none", resolver: spec.HostConfig.resolver, LogConfig: driverconfig.Logging{Type: "none"},
			CapDrop: []string{"ALL"}, CapAdd: []string{"SYS_ADMIN", "DAC_OVERRIDE"},
			SecurityOpt: []string{"label=disable"}, UsernsMode: "host", ReadonlyRootfs: true,
			Mounts: []mount{
				{Type: "bind", Source: program, Target: holderProgram, ReadOnly: true},
				{Type: "bind", Source: task.Network.Namespace, Target: holderNamespace},
			},
		},
	}
	host := &holder.HostConfig
	host.ExtraHosts = append(host.ExtraHosts, holder.Hostname+":"+cmp.Or(task.Network.Address, "127.0.0.1"))
	// A program that embeds Troupe may be linked dynamically.
	for _, libraries := range []string{"/lib", "/lib64", "/usr/lib", "/usr/lib64", "/usr/local/lib", "/etc/ld.so.cache"} {
		if _, err := os.Stat(libraries); err == nil {
			host.Mounts = append(host.Mounts, mount{Type: "bind", Source: libraries, Target: libraries, ReadOnly: true})
		}
	}
	return holder, nil
}

func (d *Driver) provideHolderImage(ctx context.Context) error {
	d.holderImage.Lock()
	defer d.holderImage.Unlock()
	if err := d.engine.call(ctx, http.MethodGet, "/images/"+holderImage+"/json", nil, nil); !hasStatus(err, http.StatusNotFound) {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	emptyTar := bytes.NewReader(make([]byte, 1024))
	req, err := d.engine.request(ctx, http.MethodPost, "/images/create?fromSrc=-&repo="+holderImage, emptyTar)
	if err != nil {
		return err
	}
	return d.transfer(req, func(string) {})
}
