package messages

import (
	"fmt"
	"slices"
	"time"
)

// Service advertises a port of a group or of a task.
type Service struct {
	Name              string // ${JOB}, ${TASKGROUP}, ${TASK} and ${BASE} are already replaced
	Provider          Provider
	Port              string            `json:",omitempty"` // a label or a number
	Address           string            `json:",omitempty"`
	AddressMode       AddressMode       `json:",omitempty"`
	Task              string            `json:",omitempty"` // the task that a group service belongs to, if it says
	Kind              string            `json:",omitempty"` // Consul's service kind, if the job sets one
	Tags              []string          `json:",omitempty"`
	CanaryTags        []string          `json:",omitempty"`
	Meta              map[string]string `json:",omitempty"`
	CanaryMeta        map[string]string `json:",omitempty"`
	TaggedAddresses   map[string]string `json:",omitempty"`
	EnableTagOverride bool              `json:",omitempty"`
	Weights           *Weights          `json:",omitempty"`
	Checks            []Check           `json:",omitempty"`
	Connect           *Connect          `json:",omitempty"`
	Login             ConsulLogin       `json:",omitzero"` // if it is registered with a token of its own
}

// Provider is where a service is registered.
type Provider string

// The providers.
const (
	ConsulProvider  Provider = "consul"
	BuiltinProvider Provider = "nomad"
)

// CheckedAddress returns the service's own address if a check connects to it, and else "".
func (s *Service) CheckedAddress() string {
	if slices.ContainsFunc(s.Checks, func(c Check) bool { return c.Type != ScriptCheck && c.AddressMode == "" }) {
		return s.Address
	}
	return ""
}

// AddressMode chooses which address and port are advertised or checked.
type AddressMode string

// The address modes. Empty means auto for a service and host for a check.
const (
	AddressAuto   AddressMode = "auto"
	AddressHost   AddressMode = "host"
	AddressAlloc  AddressMode = "alloc"
	AddressDriver AddressMode = "driver"
)

// Weights are a service's weights in DNS answers.
type Weights struct {
	Passing, Warning int
}

// CheckType is how a check probes.
type CheckType string

// The check types.
const (
	HTTPCheck   CheckType = "http"
	TCPCheck    CheckType = "tcp"
	GRPCCheck   CheckType = "grpc"
	ScriptCheck CheckType = "script"
)

// CheckStatus is the outcome of a check, in Consul's words.
type CheckStatus string

// The outcomes of a check. Empty means not known.
const (
	Passing  CheckStatus = "passing"
	Warning  CheckStatus = "warning"
	Critical CheckStatus = "critical"
)

// Check is a health check of a service.
type Check struct {
	Name          string // defaulted to: service: "NAME" check
	Type          CheckType
	Interval      time.Duration
	Timeout       time.Duration
	Port          string      `json:",omitempty"` // empty: the service's
	AddressMode   AddressMode `json:",omitempty"`
	InitialStatus CheckStatus `json:",omitempty"`
	Notes         string      `json:",omitempty"`

	Protocol      string              `json:",omitempty"`
	Path          string              `json:",omitempty"`
	Method        string              `json:",omitempty"`
	Body          string              `json:",omitempty"`
	Header        map[string][]string `json:",omitempty"` // credentials are Secrets
	TLSServerName string              `json:",omitempty"`
	TLSSkipVerify bool                `json:",omitempty"`
	GRPCService   string              `json:",omitempty"`
	GRPCUseTLS    bool                `json:",omitempty"`

	Task    string   `json:",omitempty"` // always set for a script check and for a check of a task's service
	Command string   `json:",omitempty"`
	Args    []string `json:",omitempty"`

	SuccessBeforePassing   int           `json:",omitempty"`
	FailuresBeforeWarning  int           `json:",omitempty"`
	FailuresBeforeCritical int           `json:",omitempty"`
	OnUpdate               OnUpdate      `json:",omitempty"`
	Restart                *CheckRestart `json:",omitempty"` // merged with the service's; nil if the limit is 0
}

// OnUpdate says how a check counts towards an allocation's health.
type OnUpdate string

// The ways a check counts. Empty means RequireHealthy.
const (
	RequireHealthy OnUpdate = "require_healthy"
	IgnoreWarnings OnUpdate = "ignore_warnings"
	IgnoreCheck    OnUpdate = "ignore"
)

// CheckRestart restarts a task whose check keeps failing.
type CheckRestart struct {
	Limit          int
	Grace          time.Duration
	IgnoreWarnings bool `json:",omitempty"`
}

// Connect joins a service to the mesh. Exactly one field is set.
type Connect struct {
	Native  bool     `json:",omitempty"`
	Sidecar *Sidecar `json:",omitempty"`
	Gateway *Gateway `json:",omitempty"`
}

// Sidecar is a service's sidecar proxy.
type Sidecar struct {
	Port                   string            // a label; connect-proxy-SERVICE unless the job names one
	Tags                   []string          `json:",omitempty"`
	Meta                   map[string]string `json:",omitempty"`
	DisableDefaultTCPCheck bool              `json:",omitempty"`
	LocalServiceAddress    string            `json:",omitempty"`
	LocalServicePort       int               `json:",omitempty"`
	Upstreams              []Upstream        `json:",omitempty"`
	Expose                 []ExposePath      `json:",omitempty"` // those of expose = true checks come last
	Config                 JSON              `json:",omitempty"`
}

// Upstream is a service that a sidecar makes reachable on a local port.
type Upstream struct {
	Name        string
	Namespace   string `json:",omitempty"`
	Partition   string `json:",omitempty"`
	Peer        string `json:",omitempty"`
	Type        string `json:",omitempty"`
	Datacenter  string `json:",omitempty"`
	BindAddress string `json:",omitempty"`
	BindPort    int
	SocketPath  string `json:",omitempty"`
	SocketMode  string `json:",omitempty"`
	MeshGateway string `json:",omitempty"` // "local", "remote", "none" or empty
	Config      JSON   `json:",omitempty"`
}

// ExposePath lets one HTTP path past the proxy without mTLS.
type ExposePath struct {
	Path          string
	Protocol      string `json:",omitempty"`
	LocalPathPort int
	ListenerPort  string // a label
}

// Gateway is an ingress, terminating or mesh gateway, as the job file has it.
// The bind addresses that a bridge network needs are added on registration.
type Gateway struct {
	Kind                RoleKind
	ConnectTimeout      time.Duration
	BindTaggedAddresses bool                   `json:",omitempty"`
	BindAddresses       map[string]BindAddress `json:",omitempty"`
	NoDefaultBind       bool                   `json:",omitempty"`
	DNSDiscoveryType    string                 `json:",omitempty"`
	Config              JSON                   `json:",omitempty"`

	// Entry is the body of the Consul config entry; a mesh gateway has none.
	Entry JSON `json:",omitempty"`
}

// BindAddress is where a gateway listens.
type BindAddress struct {
	Address string
	Port    int // or OwnPort
}

// OwnPort stands for the port that the allocation has for a bind.
const OwnPort = -1

// OwnBinds names the binds of a gateway for which its allocation has a port.
func (k RoleKind) OwnBinds() []string {
	return map[RoleKind][]string{MeshRole: {"lan", "wan"}, TerminatingRole: {"default"}}[k]
}

// ConsulLogin names the workload identity for a login to Consul.
type ConsulLogin struct {
	Identity string
	Service  string `json:",omitempty"` // as the job spells it; empty for a task's identity
}

// ConsulTaskIdentity is the name of a task's identity for Consul.
const ConsulTaskIdentity = "consul_default"

// HasConsulLogins reports whether any service of the group or of its tasks has an identity.
func (g *Group) HasConsulLogins() bool {
	has := func(s Service) bool { return s.Login.Identity != "" }
	return slices.ContainsFunc(g.Services, has) || slices.ContainsFunc(g.Tasks, func(t Task) bool { return slices.ContainsFunc(t.Services, has) })
}

// Fails reports whether a status of the check counts as unhealthy. A warning does unless on_update ignores it.
func (c Check) Fails(status CheckStatus) bool {
	return status == Critical || status == Warning && c.OnUpdate != IgnoreWarnings && c.OnUpdate != IgnoreCheck
}

// DescribeCheck says in a sentence what status a service's check has, and with what output.
func DescribeCheck(name, service string, status CheckStatus, output string) string {
	text := NameCheck(name, service) + " is " + string(status)
	if output != "" {
		text += " (" + output + ")"
	}
	return text
}

// NameCheck names a service's check in a sentence.
func NameCheck(name, service string) string {
	if name == fmt.Sprintf("service: %q check", service) { // The job has given it none.
		return "the check of service " + service
	}
	return fmt.Sprintf("check %q of service %s", name, service)
}
