package troupe

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/hashicorp/nomad/api"

	"github.com/troupe/troupe/driver"
	"github.com/troupe/troupe/internal/engine/request"
	"github.com/troupe/troupe/internal/job/interp"
	"github.com/troupe/troupe/internal/job/taskenv"
	"github.com/troupe/troupe/internal/state/variables"
	"github.com/troupe/troupe/internal/sys/allocdir"
	"github.com/troupe/troupe/internal/sys/fingerprint"
	"github.com/troupe/troupe/internal/sys/logs"
	"github.com/troupe/troupe/internal/world"
	"github.com/troupe/troupe/internal/world/artifact"
	"github.com/troupe/troupe/internal/world/consul"
	"github.com/troupe/troupe/internal/world/drivers/docker"
	"github.com/troupe/troupe/internal/world/drivers/driverconfig"
	"github.com/troupe/troupe/internal/world/drivers/exec"
	"github.com/troupe/troupe/internal/world/drivers/rawexec"
	"github.com/troupe/troupe/internal/world/host"
	"github.com/troupe/troupe/internal/world/keeper"
	"github.com/troupe/troupe/internal/world/template"
	"github.com/troupe/troupe/internal/world/template/renderer"
	"github.com/troupe/troupe/jobspec"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/effect"
)

// lookupPatience bounds asking the keeper for a task's environment.
const lookupPatience = 10 * time.Second

// liveWorld is the parts that carry out a node's effects. Each is nil until it is made.
type liveWorld struct {
	keeper    *keeper.Client
	drivers   map[string]driver.Driver
	host      *host.World
	consul    *consul.World
	data      *template.World
	variables *variables.Store
	catalog   *variables.Catalog
	logs      *logs.Watcher
}

func runHelpers() {
	host.RunIfHelper()
	docker.RunIfHelper()
	renderer.RunIfHelper()
}

// makeWorld wires the parts to each other, and completes n.info with what they know.
func (n *Node) makeWorld(machine fingerprint.Machine) (err error) {
	w := &n.world
	if w.variables, err = variables.Open(n.store); err != nil {
		return err
	}
	w.logs = logs.NewWatcher()
	w.keeper = keeper.NewClient(filepath.Join(n.config.DataDir, keeperDir), n.config.Logger)
	if err := n.makeDrivers(); err != nil {
		return request.Sorted(ErrInvalid, err)
	}
	if err := n.makeConsul(); err != nil {
		return request.Sorted(ErrInvalid, err)
	}
	machine.Address = n.info.Address
	n.info.Attributes = machine.Attributes(sortedKeys(w.drivers)...)
	n.info.Drivers = map[string]messages.DriverTraits{}
	for name, d := range w.drivers {
		n.info.Drivers[name] = messages.DriverTraits{Isolated: d.Traits().Isolated, Image: d.Traits().Image}
	}
	n.info.ConsulEnv, n.info.ConsulConnections = w.consul.Client().Env(), w.consul.Client().MaxConnections()
	if err := n.makeData(); err != nil {
		return request.Sorted(ErrInvalid, err)
	}
	if err := n.makeHost(); err != nil {
		return request.Sorted(ErrInvalid, err)
	}
	w.data.SetTaskEnv(w.host.TemplateEnv)
	return nil
}

func (n *Node) makeDrivers() error {
	c, w := &n.config, &n.world
	containers, err := docker.New(docker.Config{
		Host: c.Docker.Host, NodeID: n.info.ID, StateDir: filepath.Join(c.DataDir, dockerDir), Logger: c.Logger,
		Consent: docker.Consent{
			AllowPrivileged: c.Docker.AllowPrivileged, AllowCaps: c.Docker.AllowCaps, AllowDevices: c.Docker.AllowDevices,
			AllowHostMounts: c.Docker.AllowHostMounts, AllowHostNamespaces: c.Docker.AllowHostNamespaces,
		},
	})
	if err != nil {
		return err
	}
	w.drivers = map[string]driver.Driver{
		driverconfig.RawExecDriver: rawexec.New(w.keeper),
		driverconfig.ExecDriver:    exec.New(w.keeper, exec.Config(c.Exec)),
		driverconfig.DockerDriver:  containers,
	}
	if c.DisableRawExec {
		w.drivers[driverconfig.RawExecDriver] = disabled{w.drivers[driverconfig.RawExecDriver]}
	}
	maps.Copy(w.drivers, c.Drivers)
	return nil
}

// disabled is raw_exec when it is off. What ran before that can still be watched and stopped.
type disabled struct{ driver.Driver }

var errRawExecOff = driver.Fatal(errors.New("the raw_exec driver is off on this node; to allow it, set raw_exec.enabled in the node's config"))

func (disabled) Start(context.Context, *driver.Task) (driver.Handle, error) {
	return driver.Handle{}, errRawExecOff
}
func (disabled) CheckNode(context.Context) error                { return errRawExecOff }
func (disabled) CheckStart(context.Context, *driver.Task) error { return errRawExecOff }

func (n *Node) makeConsul() (err error) {
	c, w := n.config.Consul, &n.world
	w.consul, err = consul.New(consul.Config{
		Settings: consul.Settings{
			Address: c.Address, GRPCAddress: c.GRPCAddress, Token: c.Token, Username: c.Username, Password: c.Password,
			Namespace: c.Namespace, Binary: c.Binary, MaxConnections: c.MaxConnections,
			TLS: consul.TLS{
				Enabled: c.UseTLS, CAFile: c.TLS.CAFile, CAPath: c.TLS.CAPath, CertFile: c.TLS.CertFile, KeyFile: c.TLS.KeyFile,
				ServerName: c.TLS.ServerName, SkipVerify: c.TLS.SkipVerify, GRPCCAFile: c.GRPCCAFile,
			},
		},
		NodeID: n.info.ID, Secrets: n.secrets, Store: n.store, AllocDir: n.info.AllocDir, Logger: n.config.Logger,
		CheckOutput: func(id string) string { return w.host.CheckOutput(id) },
		TaskEnv: func(task messages.TaskRef) (interp.Lookup, error) {
			ctx, cancel := context.WithTimeout(context.Background(), lookupPatience)
			defer cancel()
			return w.host.Lookup(ctx, task)
		},
	})
	return err
}

func (n *Node) makeData() (err error) {
	c, w := &n.config, &n.world
	vault := template.VaultConfig{Address: c.Vault.Address, Namespace: c.Vault.Namespace, Token: c.Vault.Token, Role: c.Vault.Role, TLS: template.VaultTLS(c.Vault.TLS)}
	if supply := c.Vault.TokenFunc; supply != nil {
		vault.TokenFunc = func(ctx context.Context, task TaskRef, job JobKey, block messages.Vault) (string, error) {
			return supply(ctx, VaultTokenRequest{Job: job, Task: task, Policies: slices.Clone(block.Policies), Role: block.Role, Namespace: block.Namespace})
		}
	}
	w.catalog = variables.NewCatalog(n.info.ID, n.info.Datacenter)
	w.data, err = template.New(template.Config{
		Dir: allocdir.Dir(n.info.AllocDir), Store: n.store, Secrets: n.secrets, Log: c.Logger,
		NodeVars: func() map[string]string { return taskenv.NodeVars(n.Info()) },
		Consul:   w.consul.Client(), ConsulToken: c.Consul.TemplateToken, Vault: vault,
		Variables: w.variables, Catalog: w.catalog,
		Grants:           convert(c.VariableGrants, func(g VariableGrant) variables.Grant { return variables.Grant(g) }),
		AllowHostSource:  c.Templates.AllowHostSource,
		AllowPlugin:      slices.Contains(c.Templates.AllowFunctions, pluginFunction),
		AllowWriteToFile: slices.Contains(c.Templates.AllowFunctions, writeFunction),
	})
	return err
}

func (n *Node) makeHost() (err error) {
	c, w := &n.config, &n.world
	subnet, _ := netip.ParsePrefix(c.Bridge.Subnet) // checked, or empty for the default
	w.host, err = host.New(host.Config{
		Node: n.info, Dir: filepath.Join(c.DataDir, hostDir), Keeper: w.keeper, Drivers: w.drivers, Secrets: n.secrets, Logger: c.Logger,
		Now: c.WallClock, HostEnv: c.TaskEnv, BridgeName: c.Bridge.Name, BridgeSubnet: subnet,
		Artifacts: artifact.Config{MaxSize: c.Artifacts.MaxSize, MaxFiles: c.Artifacts.MaxFiles, Timeout: c.Artifacts.Timeout},
		VaultEnv:  w.data.VaultEnv, ConsulDialer: w.consul.Dialer,
		ConsulToken: func(task TaskRef) string {
			token, _ := w.consul.Token(task)
			return token
		},
	})
	return err
}

// warmRenderer starts a renderer for a job with templates. That takes longer than all
// else before the first task, so it does not wait for the job to be judged or saved.
func (w *liveWorld) warmRenderer(file *jobspec.File) {
	if file == nil || file.Job == nil {
		return
	}
	for _, group := range file.Job.TaskGroups {
		if group != nil && slices.ContainsFunc(group.Tasks, func(t *api.Task) bool { return t != nil && len(t.Templates) > 0 }) {
			w.data.Warm()
			return
		}
	}
}

func (w *liveWorld) parts() []world.World { return []world.World{w.consul, w.data, w.host} }

func (w *liveWorld) notify(notices []effect.Notice) {
	for _, notice := range notices {
		switch n := notice.(type) {
		case messages.ServicesStatus:
			w.catalog.Update(n)
		case effect.Forget:
			w.data.Forget(n)
		case messages.Removed:
			w.catalog.Remove(n)
			w.data.Removed(n)
		}
	}
}

func (w *liveWorld) close(ctx context.Context, mode CloseMode) (err error) {
	if w.keeper == nil {
		return nil
	}
	w.logs.Close()
	if w.host != nil {
		err = errors.Join(err, w.host.Close())
	}
	if w.data != nil {
		err = errors.Join(err, w.data.Close())
	}
	if w.consul != nil {
		err = errors.Join(err, w.consul.Close())
	}
	if mode == SuspendTasks {
		err = errors.Join(err, w.releaseTasks(ctx))
	}
	if mode != LeaveTasks {
		if pid, _ := w.keeper.PID(ctx); pid != 0 {
			defer awaitExit(ctx, pid)
		}
	}
	w.keeper.Close()
	return err
}

// releaseTasks completes the logs of tasks that have ended, and leaves the keeper nothing to stay for.
func (w *liveWorld) releaseTasks(ctx context.Context) error {
	allocs, err := w.keeper.Allocs(ctx)
	for _, id := range allocs {
		err = errors.Join(err, w.keeper.Release(ctx, AllocID(id)))
	}
	return err
}

// awaitExit waits for a process that need not be this one's child. One that has ended has no command line.
func awaitExit(ctx context.Context, pid int) {
	for ctx.Err() == nil {
		if command, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", pid)); len(command) == 0 {
			return
		}
		time.Sleep(2 * time.Millisecond)
	}
}
