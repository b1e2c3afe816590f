package nomad

import (
	"context"

	"github.com/troupe/troupe/internal/world/nomad/acl"
	"github.com/troupe/troupe/internal/world/nomad/calls"
)

// newCalls makes what answers the servers' calls.
func (w *World) newCalls() *calls.Server {
	tokens := acl.Resolver{Region: w.config.Node.Region, Call: func(ctx context.Context, method string, argument, result any) error {
		return w.call(ctx, callTimeout, method, argument, result)
	}}
	return calls.New(calls.Config{Node: w.node, Rights: tokens.Resolve, Log: w.config.Log})
}
