// Package sim runs Troupe's real actors on a simulated machine, in virtual time.
// Nothing here starts a process, opens a connection or writes a file, and the same
// seed always gives the same run.
//
// A [Node] stands in for a troupe.Node in a scheduler's tests: it takes the same
// operations, and scripted steps such as [Node.SetKey] and [Node.Advance].
//
// [Run] puts jobs through the faults of one seed, and [Sweep] through those of many.
// Troupe's invariants are checked throughout, in all three.
package sim
