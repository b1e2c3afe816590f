package live

import (
	"path/filepath"

	"github.com/troupe/troupe/internal/state/variables"
	"github.com/troupe/troupe/internal/world"
	"github.com/troupe/troupe/internal/world/consul"
	"github.com/troupe/troupe/internal/world/drivers"
	"github.com/troupe/troupe/internal/world/host"
	"github.com/troupe/troupe/internal/world/keeper"
	"github.com/troupe/troupe/internal/world/template"
	"github.com/troupe/troupe/internal/world/template/renderer"
	"github.com/troupe/troupe/internal/world/vault"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/effect"
)

// RunIfHelper does the work of a helper process and exits, if this process is one.
func RunIfHelper() {
	keeper.RunIfHelper()
	drivers.RunIfHelper()
	renderer.RunIfHelper()
}

// makeParts creates the parts of the world that carry out effects. Each depends only on
// those before it. It adds what they know to n.info. An error is a wrong setting.
func (n *Node) makeParts() (err error) {
	c := n.config
	if err := n.makeDrivers(); err != nil {
		return err
	}
	if n.consulClient, err = consul.NewClient(c.Consul, n.secrets); err != nil {
		return err
	}
	n.info.ConsulEnv, n.info.ConsulConnections = n.consulClient.Env(), n.consulClient.MaxConnections()
	n.vault, err = vault.New(vault.Config{Settings: c.Vault, Dir: n.allocs(), Store: n.store, Secrets: n.secrets, Tokens: n.tokens, Log: c.Logger})
	if err != nil {
		return err
	}

	h := c.Host
	h.Now, h.Logger, h.Tokens, h.ConsulDialer = c.WallClock, c.Logger, n.tokens, n.consulClient.Dialer
	if err := n.makeHost(h); err != nil {
		return err
	}
	n.consul = consul.New(n.consulClient, consul.Config{NodeID: n.info.ID, AllocDir: n.info.AllocDir, Tokens: n.tokens, Host: n.host})

	n.catalog = variables.NewCatalog(n.info.ID, n.info.Datacenter)
	t := c.Templates
	t.Dir, t.Secrets, t.Tokens, t.Host = n.allocs(), n.secrets, n.tokens, n.host
	t.Consul, t.Vault, t.Variables, t.Catalog = n.consulClient, n.vault, n.variables, n.catalog
	n.templates = template.New(t)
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

func (n *Node) makeHost(c host.Config) (err error) {
	c.Node, c.Dir, c.Keeper, c.Drivers, c.Secrets = n.info, filepath.Join(n.config.DataDir, hostDir), n.keeper, n.drivers, n.secrets
	n.host, err = host.New(c)
	return err
}

func (n *Node) parts() []world.World { return []world.World{n.consul, n.vault, n.templates, n.host} }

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
