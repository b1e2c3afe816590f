// Package docker runs tasks as containers, through the Engine API.
//
// The engine holds all of a run's state, under a name and labels made from the
// node's id and the run's. The driver's own directory has the position of its
// log copy, the identity of its main process, the pins of its mounts, and the record of the images that were pulled.
package docker

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"

	"github.com/moby/moby/api/types/container"
	"github.com/rs/zerolog"
	"golang.org/x/sys/unix"

	"github.com/troupe/troupe/driver"
	"github.com/troupe/troupe/internal/sys/wait"
	"github.com/troupe/troupe/internal/text/lazy"
	"github.com/troupe/troupe/internal/world/drivers/driverconfig"
	"github.com/troupe/troupe/internal/world/drivers/oom"
)

// DefaultHost is where an engine usually listens.
const DefaultHost = "unix:///var/run/docker.sock"

// Config is what the driver needs.
type Config struct {
	// Host is the engine's socket, as unix:///path. The default is DefaultHost.
	Host string
	// NodeID tells this node's containers from all others.
	NodeID string
	// NodeName is for a label.
	NodeName string
	// AuthConfig is the path of a config.json with logins for registries, or empty.
	AuthConfig string
	// NoNomadLabels leaves out the labels that Nomad gives its containers.
	NoNomadLabels bool
	// StateDir is a directory for the driver alone. It is made when needed.
	StateDir string
	Consents driverconfig.Consents
	Logger   zerolog.Logger
}

// Driver is the docker driver. It has no goroutine while it watches no run: a run's logs are
// copied while Wait is called for it, and what is left of them by Remove.
type Driver struct {
	config Config
	engine *engine

	pullMu sync.Mutex
	pulls  map[pullKey]*sharedPull // the downloads that a task waits for

	fetched fetchedImages
	cgroups cgroups

	inheritedMu sync.Mutex
	inheritance inheritance

	hostsMu       sync.Mutex // held while a group's /etc/hosts is changed
	helperMu      sync.Mutex // held while the helpers' image or program is looked for or made
	programCopied bool
	copying       wait.Locks[driver.ID]
	killed        sync.Map // the driver.IDs that have been sent SIGKILL; the engine does not tell them from the kernel's kills
}

var _ driver.StopSignaler = (*Driver)(nil)

// New checks the configuration, and touches nothing.
func New(config Config) (*Driver, error) {
	socket, ok := strings.CutPrefix(cmp.Or(config.Host, DefaultHost), "unix://")
	if !ok || socket == "" {
		return nil, fmt.Errorf("the Docker host %q is not unix:///path: the engine must be on this machine, to see the tasks' directories", config.Host)
	}
	return &Driver{config: config, engine: newEngine(socket), pulls: map[pullKey]*sharedPull{}}, nil
}

// Traits describes the driver.
func (*Driver) Traits() driver.Traits { return Descriptor.Traits }

// Validate checks a config's form. Start checks its consents.
func (*Driver) Validate(config json.RawMessage) error {
	_, r := decode(config)
	return r.Err()
}

var unsafeInName = lazy.Regexp(`[^a-zA-Z0-9_.-]`)

// name returns the name of a run's container, which starts with its task and allocation.
func (d *Driver) name(id driver.ID) string {
	hash := sha256.Sum256([]byte(d.config.NodeID + "/" + id.String()))
	return unsafeInName().ReplaceAllString(fmt.Sprintf("troupe-%.64s-%.8s-%d-%x", id.Task, id.Alloc, id.Run, hash[:8]), "_")
}

// containerInfo is the part of container.InspectResponse that the driver reads. The whole
// type fails to decode values that older engines accept, such as a DNS server that is no
// IP address, and such a container could then be neither adopted nor removed.
type containerInfo struct {
	ID     string
	Image  string // its id
	State  container.State
	Config struct {
		Tty        bool
		Labels     map[string]string
		StopSignal string
	}
	HostConfig struct {
		NetworkMode container.NetworkMode
		LogConfig   container.LogConfig
	}
	NetworkSettings struct {
		Networks map[string]struct{ IPAddress string }
	}
}

// neverCreated reports whether a run cannot have a container. Its cursor file is made
// before its container, so that a machine without an engine can tell.
func (d *Driver) neverCreated(ctx context.Context, id driver.ID) bool {
	_, err := os.Stat(d.cursorPath(id))
	return errors.Is(err, os.ErrNotExist) && d.engine.absent(ctx)
}

// inspect finds a run's container, if that has ever started.
func (d *Driver) inspect(ctx context.Context, id driver.ID) (c containerInfo, err error) {
	err = d.engine.call(ctx, http.MethodGet, "/containers/"+d.name(id)+"/json", nil, &c)
	if hasStatus(err, http.StatusNotFound) || err == nil && c.State.Status == container.StateCreated || err != nil && d.neverCreated(ctx, id) {
		return c, driver.ErrNotFound
	}
	return c, err
}

// Inspect finds a run. It needs no engine for one whose process is known to have ended.
func (d *Driver) Inspect(ctx context.Context, id driver.ID) (driver.Handle, error) {
	c, err := d.inspect(ctx, id)
	if err == nil && c.State.Running {
		d.noteProcess(id, c)
	} else if driver.IsNodeTrouble(err) && d.processEnded(id) {
		return driver.Handle{}, nil
	}
	handle := driver.Handle{PID: c.State.Pid}
	for name, network := range c.NetworkSettings.Networks {
		if network.IPAddress > handle.Address {
			own := !taskConfig{NetworkMode: string(c.HostConfig.NetworkMode)}.inDefaultNetwork() && name != "bridge"
			handle.Address, handle.Advertise = network.IPAddress, own
		}
	}
	return handle, err
}

// Start starts a run, or finds it.
func (d *Driver) Start(ctx context.Context, task *driver.Task) (driver.Handle, error) {
	if handle, err := d.Inspect(ctx, task.ID); !errors.Is(err, driver.ErrNotFound) {
		return handle, err
	}
	config, spec, err := d.admit(ctx, task)
	if err != nil {
		return driver.Handle{}, err
	}
	if cannotReachConsul(task, config) {
		task.Progress(`CONSUL_HTTP_ADDR names a loopback address, which in this container is not the host's; ` +
			`to reach the node's Consul, give the group a bridge network, or set network_mode = "host"`)
	}
	if err := d.prepare(ctx, task, config, spec); err != nil {
		return driver.Handle{}, err
	}
	if joinsNamespace(task, config) {
		release, err := d.joinNetwork(ctx, task, spec)
		if err != nil {
			return driver.Handle{}, fmt.Errorf("join the allocation's network: %w", err)
		}
		defer release()
	} else if task.Network.Namespace != "" {
		task.Progress(fmt.Sprintf("network_mode = %q keeps the container out of its group's network", config.NetworkMode))
	}

	if err := spec.setMounts(); err != nil {
		return driver.Handle{}, driver.Fatal(err)
	}
	// Without force, this removes only a container that an earlier attempt left unstarted.
	name := d.name(task.ID)
	if err := d.delete(ctx, name, false); err != nil {
		return driver.Handle{}, driver.Temporary(err)
	}
	err = d.engine.call(ctx, http.MethodPost, "/containers/create?name="+name, spec, nil)
	if err == nil {
		_, _, _ = d.useImage(ctx, spec.Image) // so that WatchImages sees the container
		err = d.engine.call(ctx, http.MethodPost, "/containers/"+name+"/start", nil, nil)
	}
	switch {
	case hasStatus(err, http.StatusBadRequest):
		return driver.Handle{}, driver.Fatal(err)
	case hasStatus(err, http.StatusConflict):
		return driver.Handle{}, driver.Temporary(err)
	case err != nil:
		return driver.Handle{}, err
	}
	return d.Inspect(ctx, task.ID)
}

// prepare makes what a container needs, apart from its network, and completes its spec.
func (d *Driver) prepare(ctx context.Context, task *driver.Task, c taskConfig, spec *containerSpec) (err error) {
	if c.Load != "" {
		spec.Image, err = d.load(ctx, task, c)
	} else {
		err = d.ensureImage(ctx, task, c, true)
	}
	if err != nil {
		return err
	}
	if spec.HostConfig.LogConfig, err = d.logConfig(ctx, c.Logging); err != nil {
		return err
	}
	if err := d.createCursor(task.ID); err != nil {
		return err
	}
	if err := d.checkVolumes(ctx, task, spec, true); err != nil {
		return err
	}
	return d.pinSources(ctx, task, c, spec)
}

// admit describes a task's container, if the task has consent for all that it asks.
func (d *Driver) admit(ctx context.Context, task *driver.Task) (config taskConfig, spec *containerSpec, err error) {
	config, decoded := decode(task.Config)
	if err = decoded.Err(); err == nil {
		spec, err = d.buildSpec(task, config)
	}
	if err == nil {
		err = errors.Join(d.config.Consents.Check(d.withoutInherited(task.Namespace, needs(config))...), d.config.checkBinds(task, spec))
	}
	if err != nil {
		return config, nil, driver.Fatal(err)
	}
	if err := d.checkRuntime(ctx, config.Runtime); err != nil {
		return config, nil, err
	}
	return config, spec, d.checkVolumes(ctx, task, spec, false)
}

// Wait copies a run's logs until it has ended. It fails if the engine goes away or the stream
// of output breaks. The engine keeps the output, and the next Wait goes on where this one stopped.
// With the failure, the exit is Unknown if the run's process has ended.
func (d *Driver) Wait(ctx context.Context, id driver.ID) (driver.Exit, error) {
	c, err := d.inspect(ctx, id)
	if err == nil && c.HostConfig.NetworkMode.IsContainer() {
		d.removeHelper(ctx, d.helperName(id)) // in case an agent died before it removed the holder
	}
	if err == nil && c.State.Running {
		d.noteProcess(id, c)
		interrupted := d.follow(ctx, id, c)
		if c, err = d.inspect(ctx, id); err == nil && c.State.Running {
			err = interrupted
		}
	}
	if err != nil {
		return driver.Exit{Unknown: d.processEnded(id)}, err
	}
	exit := driver.Exit{Code: c.State.ExitCode}
	if c.State.OOMKilled {
		_, killed := d.killed.Load(id)
		exit = oom.Classify(exit, killed)
	}
	return exit, d.finishLogs(ctx, id, c)
}

// Signal signals a run's main process.
func (d *Driver) Signal(ctx context.Context, id driver.ID, sig syscall.Signal) error {
	return d.signal(ctx, id, cmp.Or(unix.SignalName(sig), strconv.Itoa(int(sig))))
}

// SignalStop sends a run's main process the STOPSIGNAL of its image, or else SIGTERM.
func (d *Driver) SignalStop(ctx context.Context, id driver.ID) error {
	c, err := d.inspect(ctx, id)
	if err != nil {
		return err
	}
	if c.Config.StopSignal == "" {
		return d.Signal(ctx, id, d.Traits().StopSignal)
	}
	return d.signal(ctx, id, c.Config.StopSignal) // as it is: the engine knows more spellings, such as SIGRTMIN+3
}

func (d *Driver) signal(ctx context.Context, id driver.ID, name string) (err error) {
	if name = strings.ToUpper(name); name == "SIGKILL" || name == "KILL" || name == "9" {
		_, before := d.killed.Swap(id, struct{}{}) // before the request, as Wait may return before it does
		defer func() {
			if !before && errors.Is(err, driver.ErrNotFound) {
				d.killed.Delete(id)
			}
		}()
	}
	err = d.engine.call(ctx, http.MethodPost, "/containers/"+d.name(id)+"/kill?signal="+url.QueryEscape(name), nil, nil)
	if hasStatus(err, http.StatusNotFound, http.StatusConflict) || err != nil && d.neverCreated(ctx, id) {
		return driver.ErrNotFound
	}
	return err
}

// Kill ends a run.
func (d *Driver) Kill(ctx context.Context, id driver.ID) error {
	if err := d.Signal(ctx, id, syscall.SIGKILL); !errors.Is(err, driver.ErrNotFound) {
		return err
	}
	return nil
}

// Remove ends a run, copies the rest of its logs and deletes its container and its
// pins. The image stays.
func (d *Driver) Remove(ctx context.Context, id driver.ID) error {
	defer d.killed.Delete(id)
	if d.neverCreated(ctx, id) {
		return nil
	}
	c, err := d.inspect(ctx, id)
	if err == nil && c.State.Running {
		err = d.Kill(ctx, id)
	}
	if err == nil {
		_, err = d.Wait(ctx, id)
	}
	if err != nil && !errors.Is(err, driver.ErrNotFound) {
		return err
	}
	if err := errors.Join(d.delete(ctx, d.name(id), true), d.delete(ctx, d.helperName(id), true)); err != nil {
		return err
	}
	d.noteUse(ctx, c.Image)
	if err := d.unpin(ctx, id); err != nil {
		return err
	}
	return d.removeFiles(id)
}

// delete removes a container with its anonymous volumes, if there is one.
func (d *Driver) delete(ctx context.Context, name string, force bool) error {
	err := d.engine.call(ctx, http.MethodDelete, fmt.Sprintf("/containers/%s?v=true&force=%t", name, force), nil, nil)
	switch {
	case hasStatus(err, http.StatusNotFound):
		return nil
	case hasStatus(err, http.StatusConflict):
		return driver.Temporary(err)
	}
	return err
}

// List returns this node's runs. Without an engine that this user can reach, there are none.
func (d *Driver) List(ctx context.Context) ([]driver.ID, error) {
	if d.engine.absent(ctx) {
		return nil, nil
	}
	return d.listOnEngine(ctx)
}

func (d *Driver) listOnEngine(ctx context.Context) ([]driver.ID, error) {
	containers, err := d.containers(ctx, "label", nodeLabel+"="+d.config.NodeID)
	ids := d.pinnedRuns()
	for _, c := range containers {
		if run, err := strconv.Atoi(c.Labels[runLabel]); err == nil {
			ids = append(ids, driver.ID{Alloc: c.Labels[allocLabel], Task: c.Labels[taskLabel], Run: run})
		}
	}
	slices.SortFunc(ids, func(a, b driver.ID) int {
		return cmp.Or(cmp.Compare(a.Alloc, b.Alloc), cmp.Compare(a.Task, b.Task), cmp.Compare(a.Run, b.Run))
	})
	return slices.Compact(ids), err
}

type containerSummary struct {
	ImageID string
	Labels  map[string]string
}

// containers lists those that pass one of the engine's filters, whether they run or not.
func (d *Driver) containers(ctx context.Context, filter, value string) (list []containerSummary, err error) {
	filters, _ := json.Marshal(map[string][]string{filter: {value}})
	err = d.engine.call(ctx, http.MethodGet, "/containers/json?all=true&filters="+url.QueryEscape(string(filters)), nil, &list)
	return list, err
}
