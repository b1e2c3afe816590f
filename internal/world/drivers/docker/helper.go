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

// A helper is this same program in an empty image. It does what the engine has no request for:
// it holds a network (holder.go), or mounts for an agent that may not (pins.go). It ends when
// its input closes, so also with the agent. A run has at most one at a time.
const (
	helperImage   = "troupe-network-holder:1"
	helperProgram = "/troupe-network-holder"
	helperReady   = "\x00ready\n"
)

func (d *Driver) helperName(id driver.ID) string { return d.name(id) + "-network" }

// helper is one that has done its work.
type helper struct {
	id      string
	output  string // what it printed before it was ready
	release func()
}

func (d *Driver) helperSpec(id driver.ID, args ...string) (*containerSpec, error) {
	program, err := d.programPath()
	if err != nil {
		return nil, err
	}
	spec := &containerSpec{Config: container.Config{
		Image: helperImage, Entrypoint: []string{helperProgram}, Cmd: args, OpenStdin: true, StdinOnce: true, Labels: d.labels(id),
	}}
	host := &spec.HostConfig
	host.HostConfig = container.HostConfig{
		NetworkMode: "none", LogConfig: container.LogConfig{Type: "none"},
		SecurityOpt: []string{"label=disable"}, UsernsMode: "host", ReadonlyRootfs: true,
		Mounts: []mount.Mount{{Type: "bind", Source: program, Target: helperProgram, ReadOnly: true}},
	}
	// A program that embeds Troupe may be linked dynamically.
	for _, libraries := range []string{"/lib", "/lib64", "/usr/lib", "/usr/lib64", "/usr/local/lib", "/etc/ld.so.cache"} {
		if _, err := os.Stat(libraries); err == nil {
			host.Mounts = append(host.Mounts, mount.Mount{Type: "bind", Source: libraries, Target: libraries, ReadOnly: true})
		}
	}
	return spec, nil
}

// runHelper returns once a run's helper is ready. It stays until it is released.
func (d *Driver) runHelper(ctx context.Context, id driver.ID, spec *containerSpec) (helper, error) {
	name := d.helperName(id)
	if err := errors.Join(d.ensureHelperImage(ctx), d.delete(ctx, name, true)); err != nil {
		return helper{}, err
	}
	var created container.CreateResponse
	if err := d.engine.call(ctx, http.MethodPost, "/containers/create?name="+name, spec, &created); err != nil {
		return helper{}, err
	}
	attached, cancel := context.WithTimeout(ctx, callTimeout)
	release := func() {
		defer cancel()
		d.removeHelper(context.WithoutCancel(ctx), created.ID)
	}
	output, err := d.startHelper(attached, created.ID)
	if err != nil {
		release()
		return helper{}, err
	}
	return helper{created.ID, output, release}, nil
}

func (d *Driver) removeHelper(ctx context.Context, id string) {
	if err := d.delete(ctx, id, true); err != nil {
		d.config.Logger.Debug().Err(err).Str("container", id).Msg("a helper container may stay until its run is removed")
	}
}

func (d *Driver) startHelper(ctx context.Context, id string) (string, error) {
	streams, err := d.engine.attach(ctx, "/containers/"+id+"/attach?stream=true&stdin=true&stdout=true&stderr=true", nil)
	if err != nil {
		return "", err
	}
	if err := d.engine.call(ctx, http.MethodPost, "/containers/"+id+"/start", nil, nil); err != nil {
		return "", err
	}
	var output helperOutput
	if _, err = stdcopy.StdCopy(&output, &output, streams); errors.Is(err, errHelperReady) {
		return strings.TrimSuffix(string(output), helperReady), nil
	}
	return "", fmt.Errorf("its helper container ended: %s", cmp.Or(strings.TrimSpace(string(output)), cmp.Or(err, io.EOF).Error()))
}

var errHelperReady = errors.New("the helper is ready")

// helperOutput collects what a helper prints, and ends the copy with errHelperReady.
type helperOutput []byte

func (o *helperOutput) Write(p []byte) (int, error) {
	if *o = append(*o, p...); bytes.HasSuffix(*o, []byte(helperReady)) {
		return len(p), errHelperReady
	}
	return len(p), nil
}

func (d *Driver) ensureHelperImage(ctx context.Context) error {
	d.helperMu.Lock()
	defer d.helperMu.Unlock()
	if err := d.engine.call(ctx, http.MethodGet, "/images/"+helperImage+"/json", nil, nil); !hasStatus(err, http.StatusNotFound) {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	emptyTar := bytes.NewReader(make([]byte, 1024))
	_, err := d.transfer(ctx, "/images/create?fromSrc=-&repo="+helperImage, nil, emptyTar, func(string) {})
	return err
}
