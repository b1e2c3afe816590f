package messages

import "time"

// Task is one process or container of a group.
type Task struct {
	Name          string
	Driver        string
	Config        JSON              // the driver's; nested blocks are lists of objects
	User          string            `json:",omitempty"`
	Env           map[string]string `json:",omitempty"`
	Meta          map[string]string `json:",omitempty"` // the task's own
	Hook          Hook              `json:",omitempty"`
	Sidecar       bool              `json:",omitempty"`
	Leader        bool              `json:",omitempty"`
	Role          Role              `json:",omitzero"`
	ConsulLogin   bool              `json:",omitempty"` // it logs in to Consul with its ConsulTaskIdentity
	Resources     Resources
	Restart       RestartPolicy
	KillSignal    Signal `json:",omitempty"` // empty: the driver's default
	KillTimeout   time.Duration
	ShutdownDelay time.Duration `json:",omitempty"`
	Logs          Logs
	Services      []Service     `json:",omitempty"`
	Secrets       []SecretBlock `json:",omitempty"`
	Templates     []Template    `json:",omitempty"`
	Artifacts     []Artifact    `json:",omitempty"`
	Mounts        []VolumeMount `json:",omitempty"`
	Vault         *Vault        `json:",omitempty"`
	Identities    []Identity    `json:",omitempty"`
	PayloadFile   string        `json:",omitempty"` // below local/
	Actions       []Action      `json:",omitempty"`
	// PreStop names the action that runs before its stop signal.
	PreStop string `json:",omitempty"`
	// WaitFor lists, sorted, the services that must have a healthy instance before its first start in each boot.
	WaitFor []string `json:",omitempty"`
}

// Action is a command that the job offers by name, to run inside the task.
// Credentials in Args are Secrets, which the world must reveal.
type Action struct {
	Name    string
	Command string
	Args    []string `json:",omitempty"`
}

// Action returns the named action, or nil.
func (t *Task) Action(name string) *Action {
	for i := range t.Actions {
		if t.Actions[i].Name == name {
			return &t.Actions[i]
		}
	}
	return nil
}

// Hook says when a task runs, relative to the main tasks.
type Hook string

// The lifecycle hooks.
const (
	Main      Hook = ""
	Prestart  Hook = "prestart"
	Poststart Hook = "poststart"
	Poststop  Hook = "poststop"
)

// Role is a task's part in Consul Connect. The zero value is none.
type Role struct {
	Kind    RoleKind
	Service string // the name of a group service, as the job file spells it
}

// RoleKind is the prefix of Nomad's task kind.
type RoleKind string

// The Connect roles.
const (
	NativeRole      RoleKind = "connect-native"
	SidecarRole     RoleKind = "connect-proxy"
	IngressRole     RoleKind = "connect-ingress"
	TerminatingRole RoleKind = "connect-terminating"
	MeshRole        RoleKind = "connect-mesh"
)

// Proxy reports whether the task is a sidecar proxy or a gateway.
func (r Role) Proxy() bool { return r.Kind != "" && r.Kind != NativeRole }

// Resources are a task's limits. CPU is in MHz.
type Resources struct {
	CPU         int
	Cores       int `json:",omitempty"`
	MemoryMB    int
	MemoryMaxMB int `json:",omitempty"`
	SecretsMB   int `json:",omitempty"` // 0 means 1

	// StatedDefault says that the job states MemoryMB, and that it is the same as the default.
	StatedDefault bool `json:",omitempty"`
}

// The memory of a task whose job states none.
const (
	DefaultMemoryMB      = 300
	DefaultProxyMemoryMB = 128
)

// StatesMemory reports whether the task's memory is what its job asks for, and not a default.
func (t *Task) StatesMemory() bool {
	r := t.Resources
	return r.StatedDefault || r.MemoryMB != DefaultMemoryMB && (!t.Role.Proxy() || r.MemoryMB != DefaultProxyMemoryMB)
}

// RestartPolicy says what happens when a task ends and should not have.
type RestartPolicy struct {
	Attempts int
	Interval time.Duration
	Delay    time.Duration
	Mode     RestartMode

	// RenderTemplates renders every template anew before a restart.
	RenderTemplates bool `json:",omitempty"`
}

// RestartMode says what happens when an interval's attempts are used up.
type RestartMode string

// The restart modes.
const (
	ModeFail  RestartMode = "fail"
	ModeDelay RestartMode = "delay"
)

// Logs says how a task's output is rotated.
type Logs struct {
	MaxFiles      int
	MaxFileSizeMB int
	Disabled      bool `json:",omitempty"`
}

// ChangeMode says how a task learns that a file or its token has changed.
type ChangeMode string

// The change modes.
const (
	ChangeNoop    ChangeMode = "noop"
	ChangeRestart ChangeMode = "restart"
	ChangeSignal  ChangeMode = "signal"
	ChangeScript  ChangeMode = "script"
)

// SecretBlock is a secret that is fetched before each start of a task, which refers to its
// values as ${secret.NAME.KEY}. Only the world resolves those references.
type SecretBlock struct {
	Name      string
	Provider  SecretProvider
	Path      string
	KVv2      bool     `json:",omitempty"` // Vault's answer has the keys below "data"
	Namespace string   `json:",omitempty"` // of a variable; empty for the job's own
	Keys      []string `json:",omitempty"` // that the task refers to, sorted
}

// SecretProvider is where a SecretBlock is read from.
type SecretProvider string

// The providers of secrets.
const (
	VaultProvider     SecretProvider = "vault"
	VariablesProvider SecretProvider = "nomad"
)

// Template renders one file for a task. Exactly one of Data and Source is set.
type Template struct {
	Data              string `json:",omitempty"`
	Source            string `json:",omitempty"`
	Destination       string
	LeftDelim         string `json:",omitempty"` // empty for the default
	RightDelim        string `json:",omitempty"`
	Perms             uint32
	UID               *int          `json:",omitempty"` // nil: the task's user
	GID               *int          `json:",omitempty"`
	Env               bool          `json:",omitempty"`
	ErrorOnMissingKey bool          `json:",omitempty"`
	Once              bool          `json:",omitempty"`
	WaitMin           time.Duration `json:",omitempty"`
	WaitMax           time.Duration `json:",omitempty"`
	Splay             time.Duration `json:",omitempty"`
	ChangeMode        ChangeMode
	Signal            Signal  `json:",omitempty"`
	Script            *Script `json:",omitempty"`
}

// Script is a command that runs inside a task when a template changes.
type Script struct {
	Command     string
	Args        []string `json:",omitempty"`
	Timeout     time.Duration
	FailOnError bool `json:",omitempty"`
	// AtStart also runs it when a run has begun.
	AtStart bool `json:",omitempty"`
}

// Artifact is downloaded into a task's directory before its first start.
// Credentials in the source, options and headers are Secrets.
type Artifact struct {
	Source      string
	Destination string
	Mode        string            // "any", "file" or "dir"
	Options     map[string]string `json:",omitempty"`
	Headers     map[string]string `json:",omitempty"`
	Insecure    bool              `json:",omitempty"`
	Chown       bool              `json:",omitempty"`
}

// VolumeMount mounts one of the group's volumes into a task.
type VolumeMount struct {
	Volume      string
	Destination string
	ReadOnly    bool
}

// Vault gives a task a token of its own.
type Vault struct {
	Policies    []string `json:",omitempty"`
	Role        string   `json:",omitempty"`
	Namespace   string   `json:",omitempty"`
	Env         bool
	DisableFile bool `json:",omitempty"`
	ChangeMode  ChangeMode
	Signal      Signal `json:",omitempty"`

	// AllowExpiry leaves the token unrenewed, and does not replace it.
	AllowExpiry bool `json:",omitempty"`
}

// Essential reports whether the task's allocation cannot serve without it: it is a main task, or a proxy.
func (t *Task) Essential() bool { return t.Hook == Main || t.Role.Proxy() }
