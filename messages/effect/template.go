package effect

import (
	"fmt"
	"slices"
	"time"

	"github.com/troupe/troupe/messages"
)

var templateEffects = []Effect{
	Render{}, Fetch{}, Poll{},
}

// Rev is a keyed hash of some content. It survives a restart of the agent.
type Rev string

// DepID is a keyed hash of a request that a template made, and of the token that
// goes with it. Templates that may share an answer get the same id.
type DepID string

// Source is what answers a template's request.
type Source string

// The sources.
const (
	FromConsul Source = "Consul"
	FromVault  Source = "Vault"
	// FromNode covers files, variables and built-in services. Its answers cost no
	// connection, so each template manager watches its own.
	FromNode Source = "node"
)

// StatusFault describes a server's refusal without the server's own text, which may quote the request.
func (s Source) StatusFault(kind FaultKind, status int) Fault {
	if kind == Denied {
		return Fault{kind, fmt.Sprintf("%s denied the request; check the token and its policies", s)}
	}
	return Fault{kind, fmt.Sprintf("%s answered with status %d", s, status)}
}

// Dep is a piece of data that a template reads.
type Dep struct {
	ID     DepID
	Source Source
	Label  string // for people, such as "key app/config"
	// Setting marks keys, variables and secrets, which change because somebody has set them.
	// Other data, such as a list of services, changes as tasks come and go.
	Setting bool `json:",omitempty"`
	// Remote marks variables and services that the node gets from its scheduler, with the task's identity.
	Remote bool `json:",omitempty"`

	// Prefixes are the listings of a key's prefixes, the longest first. The index of each moves
	// whenever this dep's answer changes, so one watch on a prefix can replace many on its keys.
	// They can be fetched like any other dep.
	Prefixes []DepID `json:"Wider,omitempty"`
	// Catalog says that its answers list parts of Consul's catalog, and so can have a Loss.
	Catalog bool `json:",omitempty"`
	// Unindexed marks an endpoint of Consul that has no blocking queries. A Fetch with an Index sleeps for all of its Wait.
	Unindexed bool `json:",omitempty"`
}

// Read is a Dep as one render found it.
type Read struct {
	Dep
	Rev Rev `json:",omitempty"` // empty if the world has no answer yet
	// Absent says that there is an answer, and that the template cannot go on with
	// it: a key or a secret that does not exist.
	Absent bool `json:",omitempty"`
}

// Render executes templates against the answers that the world holds, and writes
// those that are complete. It never waits for Consul or Vault. The result is
// Rendered, whose own fault means that the attempt should be repeated.
type Render struct {
	returns[Rendered]
	Task     messages.TaskRef
	Job      messages.JobKey
	Parent   string `json:",omitempty"` // the submitted job that launched this one, or its parent
	Group    string
	Driver   string
	Traits   messages.DriverTraits `json:",omitzero"`
	User     string                `json:",omitempty"`
	Env      map[string]string     // for the env function; the world adds the node's ${...} names
	Services []string              `json:",omitempty"` // the names that caLeaf may ask for
	Vault    bool                  `json:",omitempty"` // the task has a Vault token
	// Identities names the workload identities that the task has in its environment.
	Identities []string `json:",omitempty"`
	// Flat is set while the task's run is one that an earlier release started.
	Flat bool `json:",omitempty"`
	// Edition is part of the ids of Vault's deps, so a new one has every secret fetched anew.
	Edition   int `json:",omitempty"`
	Templates []RenderTemplate
}

// Route keeps renders out of the task's own lane, so that a slow template never holds up
// a kill. The renderer has a limit of its own, which knows the slow templates.
func (e Render) Route() Route { return Route{"render " + e.Task.String(), Unlimited, noTask} }

// RenderTemplate is one template to render, with its paths resolved.
type RenderTemplate struct {
	Template messages.Template
	// Secret, if set, is read in place of a template. Its values are stored where only the world
	// can reach them, until the allocation is released. A key that it lacks makes its Read Absent.
	Secret *messages.SecretBlock `json:",omitempty"`
	// Have is the last render, if there was one. If the inputs are still the same
	// and the file still has that content, the world leaves it and reports it
	// again, so that a template with random output changes only with its data.
	Have  File      `json:",omitzero"`
	Write WriteRule `json:",omitempty"`
}

// WriteRule says when a complete render is written.
type WriteRule string

// The write rules.
const (
	WriteAlways WriteRule = ""
	// WriteIfLost leaves a file alone while it still has the content of Have.
	WriteIfLost WriteRule = "if lost"
	// WriteNever only finds out what the template reads.
	WriteNever WriteRule = "never"
)

// File is one render of a template.
type File struct {
	Rev    Rev // of the output
	Inputs Rev // of the template's text and all that it read
}

// Rendered has one entry for each template of the Render, in order.
type Rendered struct {
	message
	Fault
	Templates []RenderedTemplate
}

func (r *Rendered) texts() []*string {
	texts := r.Fault.texts()
	for i := range r.Templates {
		texts = append(texts, &r.Templates[i].Fault.Text)
	}
	return texts
}

// RenderedTemplate is the outcome for one template. It is complete if File is
// set. With a Fatal fault the template is at fault; any other, such as a full
// disk, is worth a retry. With neither, some Reads are unanswered or absent.
type RenderedTemplate struct {
	Fault Fault  `json:",omitzero"`
	File  File   `json:",omitzero"`
	Reads []Read `json:",omitempty"` // sorted by id
	// Withheld is set, in place of File, to the inputs of a complete render that differs
	// from Have and that the write rule has kept from the disk.
	Withheld Rev `json:",omitempty"`
	// Intact says, of a template that has no File, that the file on disk still
	// has the content of Have. After a reboot, a task can then start without Consul.
	Intact bool `json:",omitempty"`
}

// Fetch sends a Dep's request once, and keeps the answer for later renders. With
// an Index it blocks until the source moves past it, or for Wait. "Does not
// exist" is an answer. The result is Fetched; a NotFound fault means that the
// world does not know the id, and a render must register it again.
//
// Consul is asked for a consistent read. No other is safe to keep: a server that is
// replaying its log, even the leader, gives old answers and shows no sign of it.
type Fetch struct {
	returns[Fetched]
	Dep   DepID
	Index uint64        `json:",omitempty"`
	Wait  time.Duration `json:",omitempty"`
	// Stale lets any Consul server answer. That answer is described, and not kept.
	Stale bool `json:",omitempty"`
	// Refuse keeps the old answer if the new one shows a Loss that this one covers.
	Refuse Loss `json:",omitempty"`
}

func (Fetch) Route() Route { return Route{unordered, Unlimited, noTask} }

// Fetched describes an answer. Rev changes only when its content does.
type Fetched struct {
	message
	Fault
	Rev    Rev    `json:",omitempty"`
	Index  uint64 `json:",omitempty"` // at least 1 for Consul and the node
	Absent bool   `json:",omitempty"` // a Vault secret that does not exist
	Lease  Lease  `json:",omitzero"`  // of a Vault secret or a leaf certificate
	// Refused says that Index is that of the new answer, and Rev that of the kept one, if any.
	Refused bool `json:",omitempty"`
}

// Lease is how long a token or a secret stays valid from now. Zero means forever.
type Lease struct {
	TTL       time.Duration
	Renewable bool `json:",omitempty"`
}

// UseBy returns when a credential that was granted for ttl, and ends at a time, is about
// to expire. It leaves time for a restart.
func UseBy(end messages.Time, ttl time.Duration) messages.Time {
	return end.Add(-min(ttl/16, 5*time.Minute))
}

// Poll fetches Consul deps one after another without blocking, on one
// connection.
type Poll struct {
	returns[Polled]
	Deps   []DepID
	Refuse map[DepID]Loss `json:",omitempty"` // as in Fetch
}

func (Poll) Route() Route { return Route{unordered, Unlimited, noTask} }

// Fail gives the fault to each answer too.
func (e Poll) Fail(f Fault) Result {
	return Polled{Fault: f, Answers: slices.Repeat([]Fetched{{Fault: f}}, len(e.Deps))}
}

// Polled has one entry for each dep, in order. An Unreachable or Busy fault ends
// the poll early, and is the fault of the whole.
type Polled struct {
	message
	Fault
	Answers []Fetched
}

func (r *Polled) texts() []*string {
	texts := r.Fault.texts()
	for i := range r.Answers {
		texts = append(texts, &r.Answers[i].Text)
	}
	return texts
}

// Forget drops answers that nobody watches any more.
type Forget struct {
	notice
	Deps []DepID
}
