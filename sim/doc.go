// Package sim runs Troupe's real actors on a simulated machine, in virtual time.
// Nothing here starts a process, opens a connection or writes a file, and the same
// seed always gives the same run.
//
// A [Node] is a troupe.Node for a scheduler's tests. It adds scripted steps
// such as [Node.SetKey] and [Node.Advance]. A [Cluster] has several, with one clock, and
// [Explore] puts a test of your own on one through the faults of many seeds.
//
// [Run] puts jobs through the faults of one seed, and [Sweep] through those of many.
// Troupe's invariants are checked throughout, in all of them.
package sim
