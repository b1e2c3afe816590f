package messages

import "time"

// Rev is a keyed hash of some content. It survives a restart of the agent.
type Rev string

// DepID is a keyed hash of a request that a template made, and of the token that
// goes with it. Templates that may share an answer get the same id.
type DepID string

// Source is who answers a template's request.
type Source string

// The sources.
const (
	FromConsul Source = "Consul"
	FromVault  Source = "Vault"
	// FromNode covers files, variables and built-in services. Its answers cost no
	// connection, so each template manager watches its own.
	FromNode Source = "node"
)

// Dep is a piece of data that a template reads.
type Dep struct {
	ID     DepID
	Source Source
	Label  string // for people, such as "key app/config"
	// Setting marks keys, variables and secrets, which change because somebody has set them.
	// Other data, such as a list of services, changes as tasks come and go.
	Setting bool `json:",omitempty"`

	// Wider lists requests, the narrowest first, whose index moves whenever this
	// one's answer changes, such as the listing of a key's prefix. One watch on
	// such a request can stand in for many. They can be fetched like any other.
	Wider []DepID `json:",omitempty"`
	// Catalog says that its answers list parts of Consul's catalog, and so can have a Loss.
	Catalog bool `json:",omitempty"`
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
	effect
	Task      TaskRef
	Job       JobKey
	Parent    string `json:",omitempty"` // as in Job
	Group     string
	Driver    string
	User      string            `json:",omitempty"`
	Env       map[string]string // for the env function; the world adds the node's ${...} names
	Services  []string          `json:",omitempty"` // the names that caLeaf may ask for
	Vault     bool              `json:",omitempty"` // the task has a Vault token
	Templates []RenderTemplate
}

// Lane is the task's files. It is apart from the task's own, so that a slow
// template never holds up a kill.
func (e Render) Lane() string { return "render " + e.Task.String() }

// RenderTemplate is one template to render, with its paths resolved.
type RenderTemplate struct {
	Template Template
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
// world does not know the id, and a render must teach it again.
//
// Consul is asked for a consistent read. No other is safe to keep: a server that is
// replaying its log, even the leader, gives old answers and shows no sign of it.
type Fetch struct {
	effect
	Dep   DepID
	Index uint64        `json:",omitempty"`
	Wait  time.Duration `json:",omitempty"`
	// Stale lets any Consul server answer. That answer is described, and not kept.
	Stale bool `json:",omitempty"`
	// Refuse keeps the old answer if it covers the loss that the new one has.
	Refuse Loss `json:",omitempty"`
}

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

// Lease is how long a token or a secret stays valid from now. Zero is for ever.
type Lease struct {
	TTL       time.Duration
	Renewable bool `json:",omitempty"`
}

// UseBy returns when a credential that was granted for ttl, and ends at a time, is about
// to expire. It leaves time for a restart.
func UseBy(end Time, ttl time.Duration) Time { return end.Add(-min(ttl/16, 5*time.Minute)) }

// Poll fetches Consul deps one after another without blocking, on one
// connection. The result is Polled.
type Poll struct {
	effect
	Deps   []DepID
	Refuse map[DepID]Loss `json:",omitempty"` // as in Fetch
}

// Polled has one entry for each dep, in order. An Unreachable or Busy fault ends
// the poll early, and is the fault of the whole.
type Polled struct {
	message
	Fault
	Answers []Fetched
}

// Forget drops answers that nobody watches any more.
type Forget struct {
	notice
	Deps []DepID
}

// CreateToken gives a task a new Vault token. If the task holds one whose
// revision is not Replace, that one is reported instead, with what is left of its
// lease. Tokens and Vault's answers are stored, and outlive the agent process.
// The result is TokenIssued.
type CreateToken struct {
	effect
	Task    TaskRef
	Job     JobKey
	Vault   Vault
	Replace Rev `json:",omitempty"`
}

// RenewToken renews a task's token or, with no Task, the node's own. The result is
// TokenIssued; a Denied or NotFound fault means that the token is gone.
type RenewToken struct {
	effect
	Task TaskRef
}

// TokenIssued describes a Vault token.
type TokenIssued struct {
	message
	Fault
	Rev   Rev
	Lease Lease
}

// WriteToken writes a task's Vault token to secrets/vault_token, for its user alone.
type WriteToken struct {
	effect
	Task TaskRef
}

// RevokeToken revokes a task's token, if it has one, and drops the answers that
// were fetched with it.
type RevokeToken struct {
	effect
	Task TaskRef
}

// RenewLease renews the lease of a Vault answer, whose Rev stays the same. The
// result is Fetched. Unless the fault is a passing one, the lease is gone.
type RenewLease struct {
	effect
	Dep DepID
}

// Lane is the task's token.
func (e CreateToken) Lane() string { return "token " + e.Task.String() }

// Lane is the task's token.
func (e RenewToken) Lane() string { return "token " + e.Task.String() }

// Lane is the task's token.
func (e RevokeToken) Lane() string { return "token " + e.Task.String() }

// Lane is the task.
func (e WriteToken) Lane() string { return e.Task.String() }
