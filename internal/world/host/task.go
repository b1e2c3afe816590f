package host

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/troupe/troupe/driver"
	"github.com/troupe/troupe/internal/sys/allocdir"
	"github.com/troupe/troupe/internal/sys/errtext"
	"github.com/troupe/troupe/internal/world/artifact"
	"github.com/troupe/troupe/internal/world/drivers/driverconfig"
	"github.com/troupe/troupe/internal/world/drivers/process"
	"github.com/troupe/troupe/internal/world/keeper"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/effect"
)

func runID(run effect.RunRef) driver.ID {
	return driver.ID{Alloc: string(run.Task.Alloc), Task: run.Task.Name, Run: run.Run}
}

func (w *World) prepareTask(e effect.PrepareTask) error {
	owner, err := w.taskOwner(e.Driver, e.User)
	if err != nil {
		return err
	}
	dir := w.dirs.Task(e.Task)
	if e.Existing {
		if _, err := dir.Stat("secrets"); errors.Is(err, fs.ErrNotExist) {
			return fmt.Errorf("its directories are gone: %w", driver.ErrNotFound)
		}
	}
	if err := dir.Prepare(owner, e.SecretsMB); err != nil {
		return err
	}
	if err := w.admit(e.Task, e.Driver, nil); err != nil || e.PayloadFile == "" {
		return err
	}
	path := "local/" + e.PayloadFile
	if _, err := dir.Stat(path); err == nil || driver.IsNodeTrouble(err) {
		return err
	}
	payload := w.config.Secrets.Reveal(string(e.Payload))
	if e.Payload != "" && payload == string(e.Payload) {
		return driver.Fatal(errors.New("the dispatch payload is no longer known; dispatch the job again"))
	}
	return dir.WriteFile(path, []byte(payload), 0o644, owner)
}

// taskOwner returns who owns the files of a task that has this driver and user.
func (w *World) taskOwner(driverName, user string) (allocdir.Owner, error) {
	if _, err := w.driver(driverName); err != nil {
		return allocdir.Owner{}, err
	}
	owner, err := allocdir.OwnerOf(w.config.Node.Drivers[driverName], user)
	if err != nil {
		return owner, driver.Fatal(err)
	}
	return owner, nil
}

// fetchArtifact recognises node trouble by an error's text, as git and the unpackers keep nothing else of an errno.
func (w *World) fetchArtifact(ctx context.Context, e effect.FetchArtifact) effect.Fault {
	config := w.config.Artifacts
	config.TaskSecrets = w.config.Tokens.SecretsOf(e.Task)
	fault := artifact.Fetch(ctx, config, e)
	if fault.Kind != effect.Failed {
		return fault
	}
	if err := errtext.Error(fault.Text); w.fault(err).Kind == effect.NodeTrouble {
		// A full secrets/ is the task's fault, as it sets that size itself.
		if !errors.Is(err, syscall.ENOSPC) || !strings.Contains(e.Artifact.Destination, "secrets") {
			fault.Kind = effect.NodeTrouble
		}
	}
	return fault
}

func (w *World) startTask(ctx context.Context, e effect.StartTask, progress func(string)) effect.TaskStarted {
	_ = w.dirs.Task(e.Run.Task).RecordRun(e.Run.Run) // A task can start without it.
	handle, warnings, err := w.start(ctx, e, progress)
	// If an earlier attempt has started the run, report that, whatever has failed now.
	// Otherwise the actor would start the task a second time.
	if d := w.config.Drivers[e.Run.Driver]; err != nil && d != nil && ctx.Err() == nil {
		ctx, cancel := context.WithTimeout(ctx, attemptTimeout)
		defer cancel()
		if found, inspectErr := d.Inspect(ctx, runID(e.Run)); inspectErr == nil {
			handle, err = found, nil
		} else if driver.IsNodeTrouble(inspectErr) && !driver.IsNodeTrouble(err) {
			err = inspectErr
		}
	}
	return effect.TaskStarted{Fault: w.fault(err), PID: handle.PID, Address: handle.Address, Advertise: handle.Advertise, Warnings: warnings}
}

func (w *World) start(ctx context.Context, e effect.StartTask, progress func(string)) (handle driver.Handle, warnings []string, err error) {
	d, err := w.driver(e.Run.Driver)
	if err != nil {
		return handle, nil, err
	}
	ref, spec := e.Run.Task, envSpecOf(e)
	if err := w.admit(ref, e.Run.Driver, e.Env.Vars); err != nil { // An earlier agent may have prepared the task.
		return handle, nil, err
	}
	task, warnings, err := w.describe(e, progress)
	if err == nil && w.usesNodeCA(spec) {
		err = w.copyCA(ref)
	}
	if err != nil {
		return handle, nil, err
	}
	limited, cancel := context.WithTimeout(ctx, attemptTimeout)
	defer cancel()
	pipes, err := w.openLogs(limited, e.Run, spec, e.Logs)
	if err != nil {
		return handle, nil, err
	}
	task.Stdout, task.Stderr = pipes.Stdout, pipes.Stderr
	handle, err = d.Start(ctx, task) // It may have an image to pull, so it sets its own time limit.
	return handle, warnings, err
}

func envSpecOf(e effect.StartTask) envSpec {
	return envSpec{Driver: e.Run.Driver, User: e.User, Env: e.Env}
}

// describe resolves all that a driver needs, apart from the pipes. It writes nothing.
func (w *World) describe(e effect.StartTask, progress func(string)) (task *driver.Task, warnings []string, err error) {
	ref := e.Run.Task
	env, err := w.environment(ref, envSpecOf(e))
	if err != nil {
		return nil, nil, err
	}
	var missing error
	lookup := w.requiringAttributes(env.redacting(w.lookup(ref, env.vars)), &missing)
	config, err := lookup.JSON(string(e.Config))
	if err != nil {
		return nil, nil, driver.Fatal(fmt.Errorf("the task's config: %w", err))
	}
	network, err := w.network(e)
	if err != nil {
		return nil, nil, err
	}
	if dns := network.DNS; dns != nil {
		network.DNS = &driver.DNS{Servers: lookup.Texts(dns.Servers), Searches: dns.Searches, Options: dns.Options}
	}
	if missing != nil {
		return nil, nil, missing
	}
	task = &driver.Task{
		ID: runID(e.Run), Namespace: e.Placement.Job.Namespace, Job: e.Placement.Job.ID, Group: e.Placement.Group,
		Config: json.RawMessage(cmp.Or(config, "{}")), Env: env.list(), User: e.User,
		Dir: w.dirs.Task(ref).Path(), SharedDir: w.dirs.Alloc(ref.Alloc).SharedPath(),
		Resources: driver.Resources{CPU: e.Resources.CPU, MemoryMB: e.Resources.MemoryMB, MemoryMaxMB: e.Resources.MemoryMaxMB, CPUSet: e.Placement.CPUSet(ref.Name)},
		Network:   network, Progress: progress,
	}
	for _, asked := range e.Mounts {
		mount, err := w.volumeMount(asked)
		if err != nil {
			return nil, nil, err
		}
		task.Mounts = append(task.Mounts, mount)
	}
	return task, append(env.warnings, w.ports.warnings(ref.Alloc)...), nil
}

func (w *World) openLogs(ctx context.Context, run effect.RunRef, spec envSpec, logs messages.Logs) (keeper.Pipes, error) {
	ref := run.Task
	w.update(ref.Alloc, func(state *allocState) { state.tasks[ref.Name] = spec })
	encoded, err := json.Marshal(spec)
	if err != nil {
		return keeper.Pipes{}, err
	}
	pipes, err := w.config.Keeper.Open(ctx, keeper.Task{Ref: ref, AllocDir: string(w.dirs), Logs: logs, Driver: spec.Driver, Run: run.Run, Note: encoded})
	if err != nil && !errors.Is(err, driver.ErrFatal) {
		err = driver.NodeTrouble(fmt.Errorf("open the task's logs: %w", err))
	}
	return pipes, err
}

func (w *World) network(e effect.StartTask) (driver.Network, error) {
	network := driver.Network{Address: e.Placement.Address, Hostname: e.Network.Hostname, DNS: (*driver.DNS)(e.Network.DNS)}
	if e.Network.Bridge || e.Network.Isolated {
		if network.Namespace = w.netns(e.Run.Task.Alloc); network.Namespace == "" {
			return network, errors.New("the allocation's network namespace is gone")
		}
	}
	for _, port := range e.Placement.Ports {
		if seen, _ := e.Placement.Port(e.Run.Task.Name, port.Label); seen == port {
			network.Ports = append(network.Ports, driver.Port{Label: port.Label, HostIP: port.IP, HostPort: port.Port, To: cmp.Or(max(port.To, 0), port.Port), Own: port.Task != ""})
		}
	}
	return network, nil
}

// driverOf returns the driver of a run that may exist. If the node no longer has that
// driver, only the keeper is asked, so any run that it has can still be stopped.
func (w *World) driverOf(run effect.RunRef) driver.Driver {
	d, err := w.driver(run.Driver)
	if err != nil {
		return process.NewDriver(w.config.Keeper, driverconfig.Descriptor{Name: run.Driver}, func() error { return err }, nil)
	}
	return d
}

// waitTask returns with the run's output in its logs.
func (w *World) waitTask(ctx context.Context, run effect.RunRef) (messages.Exit, error) {
	exit, err := w.driverOf(run).Wait(ctx, runID(run))
	if err != nil && !errors.Is(err, driver.ErrNotFound) {
		return messages.Exit{Unknown: exit.Unknown}, err
	}
	ctx, cancel := context.WithTimeout(ctx, attemptTimeout)
	defer cancel()
	_ = w.config.Keeper.Flush(ctx, run.Task) // An error must not hide the exit. The release flushes again.
	if err != nil || exit.Unknown {
		return messages.Exit{Unknown: true}, nil
	}
	result := messages.Exit{Code: exit.Code, OOM: exit.OOM, ChildOOM: exit.ChildOOM}
	if exit.Signal != 0 {
		result.Signal = messages.Signal(cmp.Or(unix.SignalName(exit.Signal), fmt.Sprint("SIG", int(exit.Signal))))
	}
	return result, nil
}

func (w *World) signalTask(ctx context.Context, e effect.SignalTask) error {
	d := w.driverOf(e.Run)
	if own, ok := d.(driver.StopSignaler); ok && e.Signal == "" {
		return own.SignalStop(ctx, runID(e.Run))
	}
	sig := cmp.Or(d.Traits().StopSignal, syscall.SIGINT)
	if e.Signal != "" {
		if sig = unix.SignalNum(string(e.Signal)); sig == 0 {
			return driver.Fatal(fmt.Errorf("this machine has no signal %s", e.Signal))
		}
	}
	return d.Signal(ctx, runID(e.Run), sig)
}

func (w *World) endRun(ctx context.Context, run effect.RunRef, end func(driver.Driver, context.Context, driver.ID) error) error {
	if err := end(w.driverOf(run), ctx, runID(run)); !errors.Is(err, driver.ErrNotFound) {
		return err
	}
	return nil
}

// Exec runs a command inside a run, as [driver.Driver] says.
func (w *World) Exec(ctx context.Context, run effect.RunRef, cmd driver.Command) (int, error) {
	return w.driverOf(run).Exec(ctx, runID(run), cmd)
}
