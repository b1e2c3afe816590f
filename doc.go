// Package troupe runs Nomad job files inside a Go program.
//
// A program calls [RunHelper] first in main, opens a [Node] on a data directory, and
// then either submits whole jobs or, as a scheduler, places single allocations. The
// node starts the tasks, restarts them, renders their templates and keeps their
// services in Consul. Whatever it has acknowledged is on disk, and its tasks outlive the
// program unless it is told to stop them.
//
// The package installs no signal handler, never exits the program, and logs only to
// [Config.Logger]. Several nodes can share a process and a Consul agent.
package troupe
