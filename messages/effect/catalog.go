package effect

import "time"

// Loss classifies what is missing from an answer of Consul's catalog, compared with the previous one.
// A loss may be false: a Consul agent that has restarted lists its services as absent, and then as
// critical until it has run their checks. Each value includes those before it.
type Loss int

// The losses.
const (
	NoLoss Loss = iota
	// LostUnchecked: the only missing instances have a check that may not have run yet.
	// If there is no previous answer, every such instance counts as missing.
	LostUnchecked
	// LostAny: an instance, a service, a node, a datacenter or a CA root is missing.
	LostAny
)

// Includes reports whether other is a loss, and no more severe than l.
func (l Loss) Includes(other Loss) bool { return other != NoLoss && other <= l }

const (
	// CatalogSyncGrace is how long after an outage of Consul every loss is refused. Agents
	// bring the catalog up to date within 3 s of finding a leader.
	CatalogSyncGrace = 5 * time.Second
	// CatalogCheckGrace is how long after an outage LostUnchecked is refused. The catalog does
	// not say their intervals, and may never show that one which fails has run.
	CatalogCheckGrace = 30 * time.Second
)
