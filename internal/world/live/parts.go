package live

import (
	"context"
	"path/filepath"
	"time"

	"github.com/troupe/troupe/internal/job/interp"
	"github.com/troupe/troupe/internal/job/taskenv"
	"github.com/troupe/troupe/internal/state/variables"
	"github.com/troupe/troupe/internal/world"
	"github.com/troupe/troupe/internal/world/consul"
	"github.com/troupe/troupe/internal/world/drivers"
	"github.com/troupe/troupe/internal/world/host"
	"github.com/troupe/troupe/internal/world/keeper"
	"github.com/troupe/troupe/internal/world/template"
	"github.com/troupe/troupe/internal/world/template/renderer"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/effect"
)

// lookupTimeout bounds asking the keeper for a task's environment.
const lookupTimeout = 10 * time.Second

// RunIfHelper does the work of a helper process and exits, if this process is one.
func RunIfHelper() {
	host.RunIfHelper()
	drivers.RunIfHelper()
	renderer.RunIfHelper()
}

// makeParts creates the parts of the world that carry out effects, and connects them to
// each other. It adds what they know to n.info. An error is a wrong setting.
func (n *Node) makeParts() error {
	if err := n.makeDrivers(); err != nil {
		return err
	}
	if err := n.makeConsul(); err != nil {
		return err
	}
	if err := n.makeTemplates(); err != nil {
		return err
	}
	config := n.config.Host
	config.Now, config.Logger = n.config.WallClock, n.config.Logger
	config.VaultEnv, config.ConsulDialer = n.templates.VaultEnv, n.consul.Dialer
	config.ConsulToken = func(task messages.TaskRef) string {
		token, _ := n.consul.Token(task)
		return token
	}
	if err := n.makeHost(config); err != nil {
		return err
	}
	n.templates.SetTaskEnv(n.host.TemplateEnv)
	return nil
}

func (n *Node) makeDrivers() (err error) {
	c := n.config
	n.keeper = keeper.NewClient(filepath.Join(c.DataDir, keeperDir), c.Logger)
	n.drivers, err = drivers.Open(drivers.Config{
		NodeID: n.info.ID, DataDir: c.DataDir, Keeper: n.keeper, Consents: c.Consents, DockerHost: c.DockerHost, Logger: c.Logger,
	}, c.Drivers)
	return err
}

func (n *Node) makeConsul() (err error) {
	n.consul, err = consul.New(consul.Config{
		Settings: n.config.Consul, NodeID: n.info.ID, Secrets: n.secrets, Store: n.store, AllocDir: n.info.AllocDir,
		CheckOutput: n.CheckOutput,
		TaskEnv: func(task messages.TaskRef) (interp.Lookup, error) {
			ctx, cancel := context.WithTimeout(context.Background(), lookupTimeout)
			defer cancel()
			return n.host.Lookup(ctx, task)
		},
	})
	if err == nil {
		n.info.ConsulEnv, n.info.ConsulConnections = n.consul.Client().Env(), n.consul.Client().MaxConnections()
	}
	return err
}

func (n *Node) makeTemplates() (err error) {
	n.catalog = variables.NewCatalog(n.info.ID, n.info.Datacenter)
	c := n.config.Templates
	c.Dir, c.Store, c.Secrets, c.Log = n.allocs(), n.store, n.secrets, n.config.Logger
	c.Consul, c.Variables, c.Catalog = n.consul.Client(), n.variables, n.catalog
	c.NodeVars = func() map[string]string { return taskenv.NodeVars(n.Info(nil)) }
	n.templates, err = template.New(c)
	return err
}

func (n *Node) makeHost(c host.Config) (err error) {
	c.Node, c.Dir, c.Keeper, c.Drivers, c.Secrets = n.info, filepath.Join(n.config.DataDir, hostDir), n.keeper, n.drivers, n.secrets
	n.host, err = host.New(c)
	return err
}

func (n *Node) parts() []world.World { return []world.World{n.consul, n.templates, n.host} }

// notify passes the notices of one step to the view, and to the parts that need them.
func (n *Node) notify(at messages.Time, notices []effect.Notice) {
	n.view.Apply(at, notices)
	for _, notice := range notices {
		switch notice := notice.(type) {
		case messages.ServicesStatus:
			n.catalog.Update(notice)
		case effect.Forget:
			n.templates.Forget(notice)
		case messages.Removed:
			n.catalog.Remove(notice)
			n.templates.Removed(notice)
		}
	}
}
