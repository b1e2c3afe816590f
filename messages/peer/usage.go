package peer

import (
	"maps"

	"github.com/troupe/troupe/messages"
)

// Usage is what allocations hold of the things that a node has too few of to share. Its
// methods change neither operand, so a value can be sent in a message.
type Usage struct {
	MemoryMB int `json:",omitempty"`
	// Writers counts the allocations that may write to a host volume, by its path.
	// SoleWriters counts those among them that allow no other.
	Writers, SoleWriters map[string]int `json:",omitempty"`
}

// IsZero reports whether nothing is held.
func (u Usage) IsZero() bool { return u.MemoryMB == 0 && len(u.Writers)+len(u.SoleWriters) == 0 }

// Covers reports whether the other holds nothing beyond this.
func (u Usage) Covers(other Usage) bool {
	covers := func(a, b map[string]int) bool {
		for path, count := range b { // in any order
			if count > a[path] {
				return false
			}
		}
		return true
	}
	return u.MemoryMB >= other.MemoryMB && covers(u.Writers, other.Writers) && covers(u.SoleWriters, other.SoleWriters)
}

// Plus returns what both hold together.
func (u Usage) Plus(other Usage) Usage { return u.combine(other, func(a, b int) int { return a + b }) }

// Minus undoes Plus.
func (u Usage) Minus(other Usage) Usage { return u.combine(other, func(a, b int) int { return a - b }) }

// Max returns what is enough for either, as when one follows the other.
func (u Usage) Max(other Usage) Usage {
	return u.combine(other, func(a, b int) int { return max(a, b) })
}

func (u Usage) combine(other Usage, with func(a, b int) int) Usage {
	counts := func(a, b map[string]int) map[string]int {
		if len(b) == 0 {
			return a
		}
		all := map[string]int{}
		maps.Copy(all, a)
		for path, count := range b { // in any order
			if all[path] = with(all[path], count); all[path] == 0 {
				delete(all, path)
			}
		}
		return all
	}
	return Usage{with(u.MemoryMB, other.MemoryMB), counts(u.Writers, other.Writers), counts(u.SoleWriters, other.SoleWriters)}
}

// JobUsage tells the node what a job's allocations hold.
type JobUsage struct {
	message
	Usage
	// WaitingSince is set while the job wants more, and asks for a NodeUsage now and after each change.
	WaitingSince messages.Time `json:",omitempty"`
	// Needs is set if the job holds nothing, and can go on exactly when one of these claims fits.
	// Until then it need not hear that something has come free.
	Needs []Usage `json:",omitempty"`
}

// NodeUsage tells a job what all the others hold. The node sends it at once, before any
// job settles again, so no two jobs can take the same thing.
type NodeUsage struct {
	message
	Others Usage
}
