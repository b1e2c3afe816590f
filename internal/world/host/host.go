// Package host is the part of the live world that acts on this machine: ports,
// directories, networks, sockets and tasks. What it keeps in memory is only a
// cache: after a restart it finds everything again on disk, in the kernel and
// through the drivers.
package host

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/netip"
	"path/filepath"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/rs/zerolog"

	"github.com/troupe/troupe/driver"
	"github.com/troupe/troupe/internal/job/schedule"
	"github.com/troupe/troupe/internal/state/secret"
	"github.com/troupe/troupe/internal/sys/allocdir"
	"github.com/troupe/troupe/internal/sys/linklocal"
	"github.com/troupe/troupe/internal/sys/wait"
	"github.com/troupe/troupe/internal/world/artifact"
	"github.com/troupe/troupe/internal/world/bridge"
	"github.com/troupe/troupe/internal/world/host/relay"
	"github.com/troupe/troupe/internal/world/keeper"
	"github.com/troupe/troupe/internal/world/tokens"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/effect"
)

// attemptTimeout bounds an effect that has no time-out of its own.
const attemptTimeout = time.Minute

// Config wires a World. Node, Dir, Keeper, Secrets, Tokens and ConsulDialer are required.
type Config struct {
	Node messages.Node
	// Dir is where network namespaces are mounted.
	Dir string
	// Keeper rotates the logs of every driver's tasks. The caller closes it.
	Keeper  *keeper.Client
	Drivers map[string]driver.Driver
	Secrets *secret.Store
	Tokens  *tokens.Store
	Logger  zerolog.Logger

	// Sources report attributes of the node, by their names in [messages.Reported]. Drivers that are sources are added.
	Sources map[string]Source

	// HostEnv is what tasks inherit, as NAME=value. See FilterEnv.
	HostEnv []string

	// ConsulDialer returns a way to connect to one of Consul's ports, or the fault
	// that says why there is none.
	ConsulDialer func(context.Context, effect.SocketKind) (func(context.Context) (net.Conn, error), effect.Fault)

	// OnRelease, if set, frees what other parts of the world hold for an allocation whose runs are gone.
	OnRelease func(messages.AllocID)

	// CheckSecret returns why a task could not get its secrets. CheckNode needs it for a task that has any.
	CheckSecret func(context.Context, effect.SecretCheck) error

	// Artifacts sets the limits of downloads. Its Dir, Secrets and LinkLocal are filled in.
	Artifacts artifact.Config
	// LinkLocal guards the connections of artifacts and checks.
	LinkLocal linklocal.Guard

	// BridgeName and BridgeSubnet default to those of package bridge.
	BridgeName   string
	BridgeSubnet netip.Prefix
	// BridgeAllAddresses maps ports on all of the host's addresses.
	BridgeAllAddresses bool

	// Now is the wall clock of schedules. The default is time.Now.
	Now func() time.Time
}

// World handles the effects on the host and on tasks. It is safe for concurrent use.
type World struct {
	config Config
	node   atomic.Pointer[messages.Node] // config.Node, with the present address and attributes
	nodeMu sync.Mutex                    // held while node is replaced
	dirs   allocdir.Dir
	bridge *bridge.Bridge
	ports  claims

	withdrawn func() map[driver.ID]keeper.Env // findWithdrawn, called once

	mu         sync.Mutex
	allocs     map[messages.AllocID]*allocState
	checks     map[string]checkOutput // by check id
	switchedTo map[string][]int       // by taskKey; see usersFile

	pinging    wait.Locks[string] // by driver
	scriptLogs sync.Mutex         // held while a change script's log is appended to
}

// allocState is what this process knows of an allocation until it is released.
type allocState struct {
	// createdHere says that this process created the allocation, so the keeper's tasks name every driver that it has used.
	createdHere bool
	tasks       map[string]envSpec
	values      map[string]*secret.Values // of each task's env templates
	// sockets has the latest relay first. The others' listeners have failed, but their connections may be open.
	sockets map[effect.SocketKind][]*relay.Relay
}

// New checks the bridge's settings, and changes nothing on the machine.
func New(config Config) (*World, error) {
	if config.Now == nil {
		config.Now = time.Now
	}
	w := &World{
		config: config, dirs: allocdir.Dir(filepath.Clean(config.Node.AllocDir)),
		allocs: map[messages.AllocID]*allocState{}, checks: map[string]checkOutput{}, ports: claims{held: map[int]*claim{}},
	}
	w.switchedTo = map[string][]int{}
	loadState(config.Dir, usersFile, &w.switchedTo)
	w.withdrawn = sync.OnceValue(w.findWithdrawn)
	w.initSources()
	w.deleteSecrets(func(id messages.AllocID) bool { return !w.dirs.Alloc(id).Exists() }) // what a full disk has left
	w.config.Artifacts.Dir, w.config.Artifacts.Secrets, w.config.Artifacts.LinkLocal = w.dirs, config.Secrets, config.LinkLocal
	var err error
	w.bridge, err = bridge.New(bridge.Config{
		NodeID: config.Node.ID, Dir: filepath.Join(config.Dir, "netns"), Name: config.BridgeName, Subnet: config.BridgeSubnet,
		AllAddresses: config.BridgeAllAddresses, Reserved: reservedAddresses(config.Node),
	})
	return w, err
}

// Close releases the port claims and closes the sockets. It stops no task.
func (w *World) Close() {
	w.mu.Lock()
	allocs := w.allocs
	w.allocs = map[messages.AllocID]*allocState{}
	w.mu.Unlock()
	for _, state := range allocs {
		state.closeSockets()
	}
	w.ports.close()
}

// Handle makes one attempt at an effect. It returns false for one that is not the host's.
func (w *World) Handle(ctx context.Context, e effect.Effect, progress func(effect.Progress)) (effect.Result, bool) {
	say := func(text string) { progress(effect.Progress{Text: text}) }
	// These have their own time limits, or none.
	switch e := e.(type) {
	case effect.WaitTask:
		if watcher, ok := w.driverOf(e.Run).(driver.OOMWatcher); ok {
			defer watcher.WatchOOM(runID(e.Run), func(oom driver.OOM) {
				if oom.Kills > 0 {
					progress(effect.Progress{OOM: effect.OOM(oom)})
				}
			})()
		}
		exit, err := w.waitTask(ctx, e.Run)
		return effect.TaskExited{Fault: w.fault(err), Exit: exit}, true
	case effect.WatchSocket:
		return w.done(w.watchSocket(ctx, e.Socket)), true
	case effect.WatchNetwork:
		return w.done(w.bridge.Watch(ctx, string(e.Alloc))), true
	case effect.WatchKeeper:
		return w.done(w.config.Keeper.Watch(ctx)), true
	case effect.PingDriver:
		return w.pingDriver(ctx, e), true
	case effect.WatchAddress:
		return w.watchAddress(ctx, e.Known), true
	case effect.WatchImages:
		return w.watchImages(ctx, e), true
	case effect.StartTask:
		return w.startTask(ctx, e, say), true
	case effect.CheckStart:
		return w.done(w.checkStart(ctx, e.Next, say)), true
	case effect.FetchArtifact:
		return effect.Done{Fault: w.fetchArtifact(ctx, e)}, true
	case effect.RunScript:
		return w.done(w.runScript(ctx, e)), true
	case effect.RunCheck:
		status, err := w.runCheck(ctx, e)
		return effect.Checked{Fault: w.fault(err), Status: status}, true
	}

	ctx, cancel := context.WithTimeout(ctx, attemptTimeout)
	defer cancel()
	switch e := e.(type) {
	case effect.ClaimPorts:
		taken, err := w.ports.claim(e)
		return effect.PortsClaimed{Fault: w.fault(err), Taken: taken}, true
	case effect.CheckAddress:
		return w.done(checkAddress(ctx, e.Address)), true
	case effect.ReadAttributes:
		fault := w.fault(w.ReadAttributes(ctx, e.Sources))
		return effect.AttributesFound{Fault: fault, Reported: w.Node().Reported}, true
	case effect.InheritData:
		return w.done(w.inheritData(e)), true
	case effect.PrepareAlloc:
		address, err := w.prepareAlloc(e)
		return effect.AllocPrepared{Fault: w.fault(err), Address: address}, true
	case effect.ReleaseAlloc:
		return w.done(w.Release(ctx, e.Alloc)), true
	case effect.RemoveAlloc:
		return w.done(w.removeAlloc(ctx, e.Alloc)), true
	case effect.ListAllocs:
		allocs, err := w.listAllocs(ctx)
		return effect.AllocsFound{Fault: w.fault(err), Allocs: allocs}, true
	case effect.OpenSocket:
		return effect.Done{Fault: w.openSocket(ctx, e.Socket)}, true
	case effect.CloseSocket:
		cut, err := w.closeSocket(e.Socket, e.Grace)
		return effect.SocketClosed{Fault: w.fault(err), Cut: cut}, true
	case effect.NextLaunch:
		return schedule.Times(e, w.config.Now()), true
	case effect.PrepareTask:
		return w.done(w.prepareTask(e)), true
	case effect.CheckNode:
		return w.done(w.checkNode(ctx, e)), true
	case effect.InspectTask:
		handle, err := w.driverOf(e.Run).Inspect(ctx, runID(e.Run))
		return effect.TaskStarted{Fault: w.fault(err), PID: handle.PID, Address: handle.Address, Advertise: handle.Advertise}, true
	case effect.SignalTask:
		return w.done(w.signalTask(ctx, e)), true
	case effect.KillTask:
		return w.done(w.endRun(ctx, e.Run, driver.Driver.Kill)), true
	case effect.RemoveRun:
		return w.done(w.endRun(ctx, e.Run, driver.Driver.Remove)), true
	case effect.RemoveImage:
		return w.done(w.removeImage(ctx, e)), true
	case effect.ProbeEnvoy:
		return w.done(w.probeEnvoy(ctx, e)), true
	}
	return nil, false
}

func (w *World) done(err error) effect.Done { return effect.Done{Fault: w.fault(err)} }

func (w *World) fault(err error) effect.Fault {
	if err == nil {
		return effect.Fault{}
	}
	// A task can deny the agent its own directories, but not the directory of all allocations.
	if (errors.Is(err, syscall.EACCES) || errors.Is(err, fs.ErrPermission)) && allocdir.CheckWritable(string(w.dirs)) != nil {
		err = driver.NodeTrouble(err)
	}
	return effect.Fault{Kind: faultKind(err), Text: w.config.Secrets.Redact(err.Error())}
}

func faultKind(err error) effect.FaultKind {
	switch {
	case driver.IsNodeTrouble(err):
		return effect.NodeTrouble
	case errors.Is(err, errPortsTaken):
		return effect.Busy
	case errors.Is(err, driver.ErrFatal), allocdir.IsRefused(err):
		return effect.Fatal
	case errors.Is(err, driver.ErrNotFound):
		return effect.NotFound
	case errors.Is(err, driver.ErrTemporary), errors.Is(err, context.DeadlineExceeded), errors.Is(err, context.Canceled):
		return effect.Unreachable
	}
	return effect.Failed
}

// update changes what is known of an allocation.
func (w *World) update(id messages.AllocID, change func(*allocState)) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.allocs[id] == nil {
		w.allocs[id] = &allocState{tasks: map[string]envSpec{}, values: map[string]*secret.Values{}, sockets: map[effect.SocketKind][]*relay.Relay{}}
	}
	change(w.allocs[id])
}

// ifKnown is update for an allocation that may have been released. It then does nothing.
func (w *World) ifKnown(id messages.AllocID, use func(*allocState)) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if state := w.allocs[id]; state != nil {
		use(state)
	}
}

func (w *World) driver(name string) (driver.Driver, error) {
	if d := w.config.Drivers[name]; d != nil {
		return d, nil
	}
	return nil, driver.Fatal(fmt.Errorf("the %s driver is not enabled on this node", name))
}
