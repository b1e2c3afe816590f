package live

import (
	"context"
	"path/filepath"

	"github.com/troupe/troupe/internal/state/variables"
	"github.com/troupe/troupe/internal/world"
	"github.com/troupe/troupe/internal/world/consul"
	"github.com/troupe/troupe/internal/world/drivers"
	"github.com/troupe/troupe/internal/world/host"
	"github.com/troupe/troupe/internal/world/identity"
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
func (n *Node) makeParts() ([]world.World, error) {
	c := n.config
	client, err := consul.NewClient(c.Consul, n.secrets)
	if err != nil {
		return nil, err
	}
	n.consul, n.closers = client, append(n.closers, client.Close)
	n.info.ConsulEnv, n.info.ConsulConnections = client.Env(), client.MaxConnections()
	issuer, grantor := n.chooseIssuer()
	v := vault.Config{Settings: c.Vault, Dir: n.allocs(), Store: n.store, Secrets: n.secrets, Tokens: n.tokens, Log: c.Logger}
	if n.cluster != nil || c.Vault.Token == "" { // A token made with a joined node's own would bypass the cluster's rules.
		v.Grantor = grantor
	}
	vaultWorld, err := vault.New(v)
	if err != nil {
		return nil, err
	}
	n.closers = append(n.closers, vaultWorld.Close)

	identities := identity.New(identity.Config{Settings: issuer, Signer: n.signer, Dir: n.allocs(), Secrets: n.secrets, Tokens: n.tokens, Log: c.Logger})
	n.closers = append(n.closers, identities.Close)

	h := c.Host
	h.OnRelease = identities.Release
	h.Now, h.Logger, h.Tokens, h.ConsulDialer = c.WallClock, c.Logger, n.tokens, client.Dialer
	h.CheckSecret = func(ctx context.Context, check effect.SecretCheck) error { return n.templates.CheckSecret(ctx, check) }
	h.Sources = map[string]host.Source{"consul": client, "vault": vaultWorld}
	if err := n.makeHost(h); err != nil {
		return nil, err
	}

	n.catalog = variables.NewCatalog(n.info.ID, n.info.Datacenter)
	t := c.Templates
	t.Dir, t.Secrets, t.Tokens, t.Host = n.allocs(), n.secrets, n.tokens, n.host
	t.Consul, t.Vault, t.Variables, t.Catalog = client, vaultWorld, n.variables, n.catalog
	t.Identities = identities
	n.templates = template.New(t)
	n.closers = append(n.closers, n.host.Close, n.templates.Close)
	n.services = consul.New(client, consul.Config{
		NodeID: n.info.ID, AllocDir: n.info.AllocDir, Tokens: n.tokens, Host: n.host, Grantor: grantor, LinkLocal: h.LinkLocal,
		Secrets: []consul.Redactor{n.templates, n.host},
	})
	parts := []world.World{n.services, vaultWorld, n.templates, identities, n.host}
	if n.cluster != nil {
		parts = append(parts, n.cluster)
	}
	return parts, nil
}

func (n *Node) makeHost(h host.Config) (err error) {
	c := n.config
	h.Node, h.Dir, h.Keeper, h.Secrets = n.info, filepath.Join(c.DataDir, hostDir), n.keeper, n.secrets
	h.Drivers, err = drivers.Open(drivers.Config{
		NodeID: n.info.ID, NodeName: n.info.Name, DataDir: c.DataDir, Keeper: n.keeper, Consents: c.Consents, Docker: c.Docker, Logger: c.Logger,
	}, c.Drivers)
	if n.drivers = h.Drivers; err == nil {
		n.host, err = host.New(h)
	}
	return err
}

// notify passes the notices of one step to the view, and to the parts that need them.
func (n *Node) notify(at messages.Time, notices []effect.Notice) {
	for _, notice := range notices { // first, as the view wakes those who then read it
		if changes, ok := notice.(messages.MetaChanges); ok {
			n.host.SetMeta(changes)
		}
	}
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
			if n.cluster != nil {
				n.cluster.Removed(notice)
			}
		}
	}
}
