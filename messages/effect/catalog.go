package effect

import "time"

// Loss is how sure it is that an answer of Consul's catalog lacks something for a reason.
// A Consul agent that has restarted lists its services as absent, and then as critical until
// it has run their checks. Each value covers those before it.
type Loss int

// The losses.
const (
	NoLoss Loss = iota
	// LostUnchecked: all that has left the kept answer are instances with a check that may not
	// have run yet. If no answer is kept, every such instance counts as having left.
	LostUnchecked
	// LostAny: an instance, a service, a node, a datacenter or a CA root has left the kept answer.
	LostAny
)

// Covers reports whether other is a loss, and no graver than l.
func (l Loss) Covers(other Loss) bool { return other != NoLoss && other <= l }

const (
	// CatalogSettle is how long after an outage of Consul no loss is believed. Agents
	// bring the catalog up to date within 3 s of finding a leader.
	CatalogSettle = 5 * time.Second
	// CatalogPatience is how long after an outage checks are given to run. The catalog does
	// not say their intervals, and may never show that one which fails has run.
	CatalogPatience = 30 * time.Second
)
