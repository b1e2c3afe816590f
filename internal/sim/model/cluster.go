// Package model simulates everything outside the actors. A Cluster holds what machines share:
// the clock, Consul, Vault and Nomad's servers. A machine has the disk, the processes and the ports,
// and answers each effect as its comment in package effect says.
//
// The model runs in virtual time on the caller's goroutine, and all that varies comes from
// one seed. It knows nothing of the actors, and checks no invariant.
package model

import (
	"math/rand/v2"
	"time"

	"github.com/troupe/troupe/messages"
)

// Epoch is when every simulation begins: 2030-01-01 00:00 UTC.
const Epoch = messages.Time(1893456000 * time.Second)

// Cluster is what all machines of a simulation share: the clock, the random numbers and the servers.
type Cluster struct {
	Consul Consul
	Vault  Vault
	Nomad  Nomad

	machines []*Machine

	seed         uint64
	usualLatency time.Duration
	inventData   bool
	random       *rand.Rand
	now          messages.Time
	events       []event // the earliest first
	serial       int     // numbers processes, tokens, addresses and leases
}

// NewCluster returns a cluster at the Epoch, with its servers up and no machine.
func NewCluster(options Options) *Cluster {
	return &Cluster{
		Consul: newConsul(), Vault: newVault(), Nomad: newNomad(),
		seed: options.Seed, usualLatency: options.Latency, inventData: options.InventData,
		random: rand.New(rand.NewPCG(options.Seed, 0x776f726c64)), now: Epoch,
	}
}

// SetKey writes a key in Consul.
func (c *Cluster) SetKey(key, value string) { c.changeConsul(false, key, value, true) }

// SetSecret writes a secret in Vault.
func (c *Cluster) SetSecret(path, value string) { c.Vault.secrets.set(path, entry{value, true, 1}) }

// Isolate cuts a machine off from Consul and Vault, or joins it to them again. Meanwhile the catalog lacks its services.
func (m *Machine) Isolate(isolated bool) {
	if m.Consul.isolated = isolated; isolated {
		m.connections.lingering = nil
	}
	m.spreadConditions()
	m.catalogChanged()
	m.wake()
}

// spreadConditions works out how each machine finds the servers.
func (c *Cluster) spreadConditions() {
	for _, m := range c.machines {
		m.Consul.condition, m.Vault.condition = c.Consul.condition, c.Vault.condition
		if m.Consul.isolated {
			m.Consul.condition, m.Vault.condition = Down, Down
		}
	}
}

// wakeAll retries the blocked effects of every machine, after a change to a server.
func (c *Cluster) wakeAll() {
	for _, machine := range c.machines {
		machine.wake()
	}
}

func (c *Cluster) next() int {
	c.serial++
	return c.serial
}

// HasLatency reports whether effects take time, so that no two are applied at the same instant.
func (c *Cluster) HasLatency() bool { return c.usualLatency > 0 }

// coinFlip is a fair coin in a cluster with latency, and always false in one without.
func (c *Cluster) coinFlip() bool { return c.HasLatency() && c.random.IntN(2) == 0 }

// latency is the time that a request, or its result, takes to arrive.
func (c *Cluster) latency() time.Duration {
	usual := c.usualLatency
	if usual <= 0 {
		return 0
	}
	if c.random.IntN(32) == 0 {
		usual *= 16
	}
	return time.Duration(c.random.Int64N(int64(usual)))
}
