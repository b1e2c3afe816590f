// Package actors lists the kinds of actor that make a node. It and the packages
// below it are Troupe's own wiring: programs must not build on them.
//
// Actors decide and the world acts. No code here reads a clock, does I/O, starts a
// goroutine, takes a lock or depends on the order of a map.
package actors

import (
	"github.com/troupe/troupe/actors/alloc"
	"github.com/troupe/troupe/actors/cluster"
	"github.com/troupe/troupe/actors/consul"
	"github.com/troupe/troupe/actors/dependencies"
	"github.com/troupe/troupe/actors/drivers"
	"github.com/troupe/troupe/actors/identity"
	"github.com/troupe/troupe/actors/job"
	"github.com/troupe/troupe/actors/node"
	"github.com/troupe/troupe/actors/services"
	"github.com/troupe/troupe/actors/socketproxy"
	"github.com/troupe/troupe/actors/task"
	"github.com/troupe/troupe/actors/templatemgr"
	"github.com/troupe/troupe/actors/vault"
	"github.com/troupe/troupe/internal/engine/loop"
)

// Kinds returns every kind of actor, the root's first.
func Kinds() []loop.Kind {
	return []loop.Kind{
		node.Kind, consul.Kind, vault.Kind, drivers.Kind, dependencies.Kind, cluster.Kind, job.Kind, alloc.Kind,
		task.Kind, templatemgr.Kind, identity.Kind, services.Kind, socketproxy.Kind,
	}
}
