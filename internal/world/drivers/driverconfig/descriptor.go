// Package driverconfig holds what a built-in driver describes itself with: a decoder for
// config blocks, and the check of a task's needs against the operator's consents. Job
// validation and the drivers share both, so they cannot disagree. Nothing here does I/O.
package driverconfig

import "github.com/troupe/troupe/driver"

// Descriptor is all that is known of a built-in driver without running it.
type Descriptor struct {
	Name   string
	Traits driver.Traits
	// Keys lists the keys of the config block, for the manual.
	Keys func() Keys
	// Check decodes a task as it was submitted, so texts may still hold ${...} references. It does no I/O.
	Check func(Task) Report
	// NoVolumes is the error for a task with a volume_mount, if the driver cannot mount any.
	NoVolumes error
}

// Task is the part of a task that its driver checks.
type Task struct {
	Name, User string
	Config     []byte
}

// Report is the outcome of decoding a task's config.
type Report struct {
	Findings []Finding
	Needs    []Need
	Ports    Ports

	top string // the top-level key that is being read
}

// Finding is an error in a config block, or a warning about it. Messages never quote a credential.
type Finding struct {
	Key     string // the top-level key at fault; empty for the whole block
	Message string
	Warning bool
}

// Ports is what a container's config says about the ports of its group.
type Ports struct {
	Publish     []string       // labels, from the key ports
	Map         map[string]int // label to the port inside, from the key port_map
	NetworkMode string
	// Reachable reports whether host ports can be mapped to the container, in a group with or
	// without a network namespace. It must be set if Map is.
	Reachable func(namespace bool) bool
}
