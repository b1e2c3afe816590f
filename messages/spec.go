package messages

import (
	"slices"
	"strings"
	"time"
)

// SpecID names one compiled Job by its content: equal jobs have equal ids.
type SpecID string

// JSON is a free-form JSON object with sorted keys, or empty. Text keeps specs
// comparable and numbers exact.
type JSON string

// Secret stands in for a credential. It reads "${secret.HEX}", where HEX is a
// keyed hash of the value, so it can sit inside any text of a spec, and a
// changed credential is a changed spec. Only the world can turn it back.
type Secret string

// Signal is a signal's name in upper case with its prefix, such as "SIGHUP".
type Signal string

// JobKey identifies a job on a node.
type JobKey struct {
	Namespace string
	ID        string
}

func (k JobKey) String() string {
	if k.Namespace == "default" {
		return k.ID
	}
	return k.ID + "@" + k.Namespace
}

// Family returns the key of the periodic or parameterized job that has launched this one, or else k.
func (k JobKey) Family() JobKey {
	for _, infix := range []string{"/periodic-", "/dispatch-"} {
		if cut := strings.Index(k.ID, infix); cut > 0 {
			k.ID = k.ID[:cut]
		}
	}
	return k
}

// DescendsFrom reports whether a job has launched k, or k's parent. It goes by ids alone.
func (k JobKey) DescendsFrom(job JobKey) bool {
	return strings.HasPrefix(k.ID, job.ID+"/") && k.Family().ID == job.Family().ID
}

// JobType says how long a job's allocations are meant to live.
type JobType string

// The job types. On one node, a system job is a service with one allocation for
// each group, and a sysbatch job is such a batch.
const (
	ServiceJob  JobType = "service"
	BatchJob    JobType = "batch"
	SystemJob   JobType = "system"
	SysbatchJob JobType = "sysbatch"
)

// Finite reports whether a task that exits with 0 has finished its work.
func (t JobType) Finite() bool { return t == BatchJob || t == SysbatchJob }

// Job is a validated job with every default filled in and every inherited
// setting copied down. It is immutable. Texts may still hold ${...} references,
// which are resolved for each allocation.
type Job struct {
	Spec          SpecID // a hash of all the other fields
	Key           JobKey
	Name          string
	Type          JobType
	Priority      int
	Meta          map[string]string `json:",omitempty"`
	Constraints   []Constraint      `json:",omitempty"`
	Groups        []Group
	Periodic      *Periodic      `json:",omitempty"`
	Parameterized *Parameterized `json:",omitempty"`

	// ConsulNamespaces are those that the job names, apart from the default one. Each must be the node's.
	ConsulNamespaces []string `json:",omitempty"`

	// Parent and Payload are set on the children of a periodic or parameterized job.
	Parent  string `json:",omitempty"`
	Payload Secret `json:",omitempty"`
}

// Origin returns the id and the spec of the job that was submitted: this one, or the one that it descends from.
// Each launch adds the same suffix to both. It starts with a slash, which a submitted job's id cannot hold.
func (j *Job) Origin() (id string, spec SpecID) {
	id, suffix, _ := strings.Cut(j.Key.ID, "/")
	return id, SpecID(strings.TrimSuffix(string(j.Spec), "/"+suffix))
}

// Dispatched reports whether the job is, or descends from, a dispatch of a parameterized job.
func (j *Job) Dispatched() bool { return strings.Contains(j.Key.ID, "/dispatch-") }

// Group returns the named group, or nil.
func (j *Job) Group(name string) *Group {
	for i := range j.Groups {
		if j.Groups[i].Name == name {
			return &j.Groups[i]
		}
	}
	return nil
}

// WithCount returns the job under another id, with another count for one of its groups.
func (j *Job) WithCount(id SpecID, group string, count int) *Job {
	scaled := *j
	scaled.Spec, scaled.Groups = id, slices.Clone(j.Groups)
	scaled.Group(group).Count = count
	return &scaled
}

// Launches reports whether the job is periodic or parameterized. Such a job
// launches children, and runs nothing itself.
func (j *Job) Launches() bool { return j.Periodic != nil || j.Parameterized != nil }

// Wanted returns how many allocations of a group the job asks for on one node.
func (j *Job) Wanted(group string) int {
	switch g := j.Group(group); {
	case g == nil || j.Launches():
		return 0
	case j.Type == SystemJob || j.Type == SysbatchJob:
		return min(g.Count, 1)
	default:
		return g.Count
	}
}

// Constraint is a condition on the node, such as ${attr.kernel.name} = linux.
type Constraint struct {
	Left, Operator, Right string
}

// Periodic launches a child job on a schedule.
type Periodic struct {
	Enabled         bool
	Crons           []string
	TimeZone        string
	ProhibitOverlap bool
}

// Parameterized launches a child job for each dispatch.
type Parameterized struct {
	Payload      PayloadRule
	MetaRequired []string `json:",omitempty"`
	MetaOptional []string `json:",omitempty"`
}

// PayloadRule says whether a dispatch carries a payload.
type PayloadRule string

// The payload rules.
const (
	PayloadOptional  PayloadRule = "optional"
	PayloadRequired  PayloadRule = "required"
	PayloadForbidden PayloadRule = "forbidden"
)

// Group is a set of tasks that are placed together, as one allocation.
type Group struct {
	Name          string
	Count         int
	Scaling       *Scaling          `json:",omitempty"`
	Meta          map[string]string `json:",omitempty"` // the group's own; the job's are not copied in
	Constraints   []Constraint      `json:",omitempty"` // the group's own and those of its tasks
	Network       Network
	Services      []Service `json:",omitempty"`
	Tasks         []Task    // injected Connect proxies come last
	Volumes       []Volume  `json:",omitempty"` // sorted by name
	Update        Update
	Reschedule    Reschedule
	ShutdownDelay time.Duration `json:",omitempty"`
	StickyDisk    bool          `json:",omitempty"`
	// MaxRunDuration ends an allocation that long after it was placed. 0 is no limit.
	MaxRunDuration time.Duration `json:",omitempty"`

	// ConsulSocket asks for alloc/tmp/consul_http.sock without a native service:
	// by a group-level consul block, or by meta consul_http_socket = "true".
	ConsulSocket bool `json:",omitempty"`
	// LoginAudiences has, by [LoginKey], the audiences that the job names for logins to Vault and Consul, unless they are the usual ones.
	LoginAudiences map[string][]string `json:",omitempty"`
}

// Task returns the named task, or nil.
func (g *Group) Task(name string) *Task {
	for i := range g.Tasks {
		if g.Tasks[i].Name == name {
			return &g.Tasks[i]
		}
	}
	return nil
}

// Serves reports whether a group service's traffic goes to the task: the service
// names it, or names none and the task is the leader or, with no leader, a main task.
func (g *Group) Serves(service Service, task string) bool {
	if service.Task != "" {
		return service.Task == task
	}
	own := g.Task(task)
	return own.Leader || own.Hook == Main && !slices.ContainsFunc(g.Tasks, func(t Task) bool { return t.Leader })
}

// RestartDelay is how long a task drains before a planned restart: its own
// shutdown_delay, or the group's if that is longer and it serves a group service.
func (g *Group) RestartDelay(task string) time.Duration {
	delay := g.Task(task).ShutdownDelay
	if slices.ContainsFunc(g.Services, func(s Service) bool { return g.Serves(s, task) }) {
		return max(delay, g.ShutdownDelay)
	}
	return delay
}

// Scaling bounds a group's count. Enabled and Policy are for an autoscaler, and mean nothing to the node.
type Scaling struct {
	Min, Max int
	Enabled  bool
	Policy   JSON `json:",omitempty"`
}

// Network is a group's network. The zero value is the host's, with no ports.
type Network struct {
	Bridge   bool   `json:",omitempty"`
	Isolated bool   `json:",omitempty"` // mode "none": a namespace with only loopback
	Hostname string `json:",omitempty"`
	DNS      *DNS   `json:",omitempty"`
	Ports    []Port `json:",omitempty"` // static ones first, injected ones last
}

// DNS replaces the host's resolver settings.
type DNS struct {
	Servers, Searches, Options []string
}

// Port asks for a host port.
type Port struct {
	Label       string
	Static      int    `json:",omitempty"` // 0 asks for a dynamic port
	To          int    `json:",omitempty"` // the port inside; 0 or -1 means the host port
	HostNetwork string `json:",omitempty"` // empty for the node's own address

	// Task is set for a port of the old task-level network block. Only that task
	// sees it under its label, which another task may use too. A Docker port_map
	// entry for the label is in To.
	Task string `json:",omitempty"`
}

// Volume asks for one of the node's host volumes.
type Volume struct {
	Name, Source string
	ReadOnly     bool
	SingleWriter bool `json:",omitempty"` // no other allocation may write to it meanwhile
}

// Update says how a new version replaces the old. MaxParallel 0 means all at
// once, with no deployment.
type Update struct {
	MaxParallel      int
	Health           HealthMode
	MinHealthyTime   time.Duration
	HealthyDeadline  time.Duration
	ProgressDeadline time.Duration // 0: the first unhealthy allocation fails the deployment
	Canary           int
	AutoRevert       bool
	AutoPromote      bool

	// Explicit is set when the job file has an update block for the group. Without
	// one, a change of a template reaches one replica first, and then all the rest.
	Explicit bool
}

// HealthMode says what makes an allocation healthy.
type HealthMode string

// The health modes.
const (
	HealthByChecks HealthMode = "checks"
	HealthByTasks  HealthMode = "task_states"
	HealthByHand   HealthMode = "manual"
)

// Reschedule says when a failed allocation is replaced. The zero value is never.
type Reschedule struct {
	Attempts  int
	Interval  time.Duration
	Delay     time.Duration
	Growth    Growth
	MaxDelay  time.Duration
	Unlimited bool
}

// Growth says how the delay between replacements grows.
type Growth string

// The delay functions.
const (
	Constant    Growth = "constant"
	Exponential Growth = "exponential"
	Fibonacci   Growth = "fibonacci"
)
