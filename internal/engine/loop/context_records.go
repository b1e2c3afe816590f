package loop

import (
	"fmt"
	"slices"
	"strings"

	"github.com/troupe/troupe/internal/engine/codec"
	"github.com/troupe/troupe/messages"
)

// Save writes one of the actor's records. Writing the same again costs no commit.
func Save[R any](c *Context, name string, record *R) {
	c.cell.loop.ledger.write(c.cell.addr, name, codec.Marshal(record))
}

// Load reads the record that an earlier incarnation saved last, if there is one.
func Load[R any](c *Context, name string, record *R) bool {
	data := c.cell.loop.ledger.records[c.cell.addr][name]
	if data == nil {
		return false
	}
	if err := codec.Unmarshal(data, record); err != nil {
		panic(fmt.Errorf("record %s is damaged: %w", RecordKey(c.cell.addr, name), err))
	}
	return true
}

// Delete deletes one of the actor's records.
func (c *Context) Delete(name string) { c.cell.loop.ledger.write(c.cell.addr, name, nil) }

// Records lists the actor's records whose names begin with prefix, without it.
func (c *Context) Records(prefix string) []string {
	var names []string
	for name := range c.cell.loop.ledger.records[c.cell.addr] {
		if rest, ok := strings.CutPrefix(name, prefix); ok {
			names = append(names, rest)
		}
	}
	slices.Sort(names)
	return names
}

// Recorded returns the names of the actors of a kind, anywhere in the tree, that
// have a record.
func (c *Context) Recorded(kind Kind) map[string]bool {
	names := map[string]bool{}
	for owner := range c.cell.loop.ledger.records {
		if IsKind(owner, kind) {
			names[NameOf(owner)] = true
		}
	}
	return names
}

// SaveSpec stores a job, once, for all actors to refer to by its id.
func (c *Context) SaveSpec(job *messages.Job) {
	g := &c.cell.loop.ledger
	if g.records[specOwner][string(job.Spec)] == nil {
		g.write(specOwner, string(job.Spec), codec.Marshal(job))
	}
}

// Spec returns a stored job. It must not be changed.
func (c *Context) Spec(id messages.SpecID) *messages.Job {
	g := &c.cell.loop.ledger
	if g.specs[id] == nil {
		// Even a fresh spec is read back, so that it is the same before and after a restart.
		job := new(messages.Job)
		if err := codec.Unmarshal(g.records[specOwner][string(id)], job); err != nil {
			panic(fmt.Errorf("spec %s is missing or damaged: %w", id, err))
		}
		g.specs[id] = job
	}
	return g.specs[id]
}

// HasSpec reports whether a job is stored, for an actor that does not keep it there itself.
func (c *Context) HasSpec(id messages.SpecID) bool {
	return c.cell.loop.ledger.records[specOwner][string(id)] != nil
}

// DropSpec deletes a job that nothing refers to any more.
func (c *Context) DropSpec(id messages.SpecID) {
	g := &c.cell.loop.ledger
	g.write(specOwner, string(id), nil)
	delete(g.specs, id)
}
