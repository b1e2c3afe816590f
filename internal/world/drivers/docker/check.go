package docker

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"net/http"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/troupe/troupe/driver"
	"github.com/troupe/troupe/internal/sys/allocdir"
)

// pingTimeout is how long the engine may take to answer a ping.
const pingTimeout = 10 * time.Second

var _ driver.Checker = (*Driver)(nil)

// CheckNode asks whether the engine answers, and whether a run's file could be made.
func (d *Driver) CheckNode(ctx context.Context) error {
	if err := allocdir.CheckWritable(d.config.StateDir); err != nil {
		return driver.NodeTrouble(err)
	}
	ctx, cancel := context.WithTimeout(ctx, pingTimeout)
	defer cancel()
	return d.Ping(ctx)
}

// Ping implements [driver.Pinger].
func (d *Driver) Ping(ctx context.Context) error {
	return d.engine.call(ctx, http.MethodGet, "/_ping", nil, nil)
}

// CheckStart does what Start does before it makes a container. So it pulls an image
// that Start would have to, which also shortens the gap between the runs.
func (d *Driver) CheckStart(ctx context.Context, task *driver.Task) error {
	if err := d.CheckNode(ctx); err != nil {
		return err
	}
	config, spec, err := d.admit(ctx, task)
	if err != nil {
		return err
	}
	for _, m := range spec.mounts {
		if _, err := os.Stat(m.Source); m.Type == "bind" && m.short == "" && !m.standard && errors.Is(err, fs.ErrNotExist) {
			return driver.Fatal(fmt.Errorf("%s, which is to be mounted at %s, does not exist", m.written, m.Target))
		}
	}
	if config.Load == "" {
		return d.ensureImage(ctx, task, config, false)
	}
	archive, err := openArchive(task, config.Load)
	if err != nil {
		return err
	}
	return archive.Close()
}

// checkRuntime refuses a runtime that the engine lacks, before an image is pulled or a task is stopped for it.
// It asks each time, since a reload of the engine can add one.
func (d *Driver) checkRuntime(ctx context.Context, name string) error {
	// From version 23, an engine also takes the name of any containerd shim that is installed, and lists none of those.
	if name == "" || strings.HasPrefix(name, "io.containerd.") {
		return nil
	}
	var info struct{ Runtimes map[string]struct{} }
	if err := d.engine.call(ctx, http.MethodGet, "/info", nil, &info); err != nil {
		return err
	}
	if _, ok := info.Runtimes[name]; !ok {
		return driver.Fatal(fmt.Errorf("the Docker engine has no runtime %q, only %q; add it to runtimes in the engine's daemon.json", name, slices.Sorted(maps.Keys(info.Runtimes))))
	}
	return nil
}
