// Package early lets a keeper or a sandbox's init branch off during initialisation.
// Go initialises a package once its imports are ready, and this one has few, so those
// long-lived processes skip most libraries' start-up work and the memory that it keeps.
// troupe.RunHelper would serve them as well, only later.
package early

import "github.com/troupe/troupe/internal/world/keeper"

func init() { keeper.RunIfHelper() }
