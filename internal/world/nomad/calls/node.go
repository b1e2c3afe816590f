package calls

import (
	"github.com/hashicorp/nomad/api"

	"github.com/troupe/troupe/internal/sys/usage"
	"github.com/troupe/troupe/internal/world/nomad/acl"
	"github.com/troupe/troupe/messages"
)

func hostStats(c *call, r NodeRequest) (result struct{ HostStats *usage.NomadHost }, err error) {
	if err := c.allowNode(r, acl.Read); err != nil {
		return result, err
	}
	used, err := c.Node.HostUsage(c.ctx)
	result.HostStats = used.Nomad()
	return result, err
}

func readMeta(c *call, r NodeRequest) (*api.NodeMetaResponse, error) {
	if err := c.allowNode(r, acl.Read); err != nil {
		return nil, err
	}
	return describeMeta(c.Node.Info()), nil
}

func applyMeta(c *call, r struct {
	NodeRequest
	Meta map[string]*string // nil unsets a key
}) (*api.NodeMetaResponse, error) {
	if err := c.allowNode(r.NodeRequest, acl.Write); err != nil {
		return nil, err
	}
	changes := messages.MetaChanges{Set: map[string]string{}}
	for key, value := range r.Meta {
		if value == nil {
			changes.Unset = append(changes.Unset, key)
		} else {
			changes.Set[key] = *value
		}
	}
	if err := c.Node.SetMeta(c.ctx, changes.Set, changes.Unset...); err != nil {
		return nil, err
	}
	return describeMeta(c.Node.Info()), nil
}

func describeMeta(node messages.Node) *api.NodeMetaResponse {
	dynamic := map[string]*string{}
	for key, value := range node.MetaChanges.Set {
		dynamic[key] = &value
	}
	for _, key := range node.MetaChanges.Unset {
		dynamic[key] = nil
	}
	return &api.NodeMetaResponse{Meta: node.Meta, Dynamic: dynamic, Static: node.ConfiguredMeta()}
}
