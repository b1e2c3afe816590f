package driver

import "encoding/json"

// Task is everything that a driver needs to start one run. References are
// resolved and credentials are in the clear, so it must not be logged.
type Task struct {
	ID        ID
	Namespace string
	Job       string
	Group     string

	Config json.RawMessage // the config block; nested blocks are lists of objects
	Env    []string        // NAME=value, sorted
	User   string          // empty: the driver's default

	// Dir is the task's directory on the host, which holds local/, secrets/ and
	// tmp/. SharedDir is the allocation's alloc/. The task can write in both.
	Dir, SharedDir string

	// Stdout and Stderr are paths to open for writing. What goes there ends up in
	// the task's rotated logs, even while no agent runs.
	Stdout, Stderr string

	Resources Resources
	Network   Network
	Mounts    []Mount // host volumes

	// Progress reports a slow start to the task's events. It is valid until Start returns.
	Progress func(text string)
}

// Resources are a task's limits.
type Resources struct {
	CPU         int // MHz, as a relative weight
	MemoryMB    int
	MemoryMaxMB int // the hard limit, if above MemoryMB
	// CPUSet lists the cores that a scheduler has pinned the task to, as in "0-2,5". Empty means all.
	CPUSet string
}

// Network is the network of a task's allocation.
type Network struct {
	// Namespace is the path of the network namespace to join. Empty means that
	// the allocation has none, and the ports are the host's.
	Namespace string
	Address   string // inside that namespace
	Hostname  string
	DNS       *DNS // nil: the host's
	Ports     []Port
}

// DNS holds resolver settings.
type DNS struct {
	Servers, Searches, Options []string
}

// Port is a host port that the task may use.
type Port struct {
	Label    string
	HostIP   string
	HostPort int
	To       int // the port inside; never 0

	// Own marks a port of the task's own network block, which a container
	// publishes without being asked.
	Own bool
}

// Mount makes a host path visible to a task.
type Mount struct {
	Source, Destination string
	ReadOnly            bool
	// Replaceable says that tasks can write to a directory above Source. A link on
	// that path is then a task's, and a driver must not follow it.
	Replaceable bool `json:",omitempty"`
}
