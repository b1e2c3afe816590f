package live

import (
	"time"

	"github.com/troupe/troupe/internal/world/consul"
	"github.com/troupe/troupe/internal/world/identity"
	"github.com/troupe/troupe/internal/world/vault"
	"github.com/troupe/troupe/messages"
)

// Signing has the settings of a node that signs identities itself.
type Signing struct {
	Issuer      string
	RotateAfter time.Duration
}

type grantor interface {
	vault.Grantor
	consul.Grantor
}

// chooseIssuer returns who stands behind the identities: the cluster's servers, the embedding program, or else the node.
func (n *Node) chooseIssuer() (identity.Settings, grantor) {
	if n.cluster != nil {
		return identity.Settings{Issuer: n.cluster.Issue, API: n.cluster.TaskAPI()}, n.cluster
	}
	c := n.config
	if c.Identities.Issuer == nil {
		keys := &identity.Keyring{Store: n.store, Tokens: n.tokens, RotateAfter: c.Signing.RotateAfter, Now: time.Now, Log: c.Logger}
		n.signer = &identity.Signer{Keyring: keys, Allocs: n.findAlloc, Region: n.info.Region, URL: c.Signing.Issuer}
		c.Identities.Issuer = n.signer.Issue
	}
	return c.Identities, identity.Logins{
		Issuer: c.Identities.Issuer, Allocs: n.findAlloc, ConsulServices: c.Consul.ServiceAuthMethod != "", ConsulTasks: c.Consul.TaskAuthMethod != "",
	}
}

func (n *Node) findAlloc(id messages.AllocID) (messages.AllocStatus, bool) {
	alloc, ok := n.view.Alloc(id)
	return alloc.Status, ok && alloc.Status.Job != nil
}

// Signer returns nil unless the node signs identities itself.
func (n *Node) Signer() *identity.Signer { return n.signer }
