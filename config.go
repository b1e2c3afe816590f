package troupe

import (
	"context"
	"net/http"
	"time"

	"github.com/rs/zerolog"

	"github.com/troupe/troupe/driver"
)

// Config describes a node. Only DataDir is required. Nothing is taken from the
// process's environment.
//
// A name in brackets is the key under which the agent's config file has the
// setting, and which error messages use.
type Config struct {
	// DataDir holds the node's state, journal and allocations. It is made if it
	// is missing, and serves one node at a time. Other users' right to write to it is taken
	// away. One that belongs to another user, or is shared like /tmp, is refused. [data_dir]
	DataDir string
	// StartAfresh opens a data directory that would give [ErrStateLost], and has no effect
	// on any other. Tasks that the state file does not know are stopped, and their
	// allocations' directories are moved to DataDir/set-aside, where nothing deletes them.
	// An older state file keeps its jobs; a damaged one, or another node's, is moved too. [start_afresh]
	StartAfresh bool

	// NodeID is the id that a new data directory gets, as a UUID in lower case. The default is a
	// random one. A directory that has another id is refused. [node_id]
	NodeID string
	// Name is ${node.unique.name}. The default is the machine's host name. [name]
	Name string
	// Datacenter is ${node.datacenter}. The default is "dc1". If it is set, jobs
	// for other datacenters are refused, and so it is with Region and Pool. [datacenter]
	Datacenter string
	// Region is ${node.region}. The default is "global". [region]
	Region string
	// Class is ${node.class}. [node_class]
	Class string
	// Pool is ${node.pool}. The default is "default". [node_pool]
	Pool string
	// Meta holds the values of ${meta.NAME}. [meta]
	Meta map[string]string

	// MemoryMB is the memory that allocations share. The default is the machine's; a simulated
	// node then has no limit. [memory_total_mb]
	MemoryMB int
	// AllowOvercommit places allocations whose memory does not fit. [allow_overcommit]
	AllowOvercommit bool

	// Address is the IP address on which ports are bound and services are
	// advertised. The default is that of the default route, which the node follows as it
	// changes, and 127.0.0.1 until there is one. [address]
	Address string
	// MinPort and MaxPort bound the dynamic ports, both included. The defaults are
	// 20000 and 32000. [min_dynamic_port, max_dynamic_port]
	MinPort, MaxPort int
	// HostNetworks gives the IP address for each name that a port's host_network
	// may have. [host_network]
	HostNetworks map[string]string
	// HostVolumes are the host paths that jobs may mount, by name. [host_volume]
	HostVolumes map[string]HostVolume
	// Bridge is the network that allocations in bridge mode join.
	Bridge BridgeConfig
	// AllowLinkLocal lets artifacts and checks reach link-local addresses and the clouds'
	// metadata services, which hand out the machine's credentials. [network.allow_link_local]
	AllowLinkLocal bool

	// Cluster joins the node to Nomad's servers.
	Cluster ClusterConfig
	// Consul is contacted only once a job needs it, unless the node is joined.
	Consul ConsulConfig
	// Vault is off until it has an address.
	Vault     VaultConfig
	Templates TemplateConfig
	// VariableGrants let tasks read variables beyond their own job's. [variable_grant]
	VariableGrants []VariableGrant

	// Identity is about the workload identities that a lone node signs.
	Identity IdentityConfig
	// IdentityFunc, if set, issues the workload identities in place of the node, for identity blocks and for logins. A zero time means
	// that the token does not expire. The node stores each token, and asks for the next after half its life. It is called
	// from many goroutines, and again after an error. A simulated node does not call it, and makes tokens up.
	IdentityFunc func(ctx context.Context, request IdentityRequest) (token string, expires time.Time, err error)
	// TaskAPI, if set, answers Nomad's HTTP API for tasks. Every request has a token in the header X-Nomad-Token, which the
	// handler must check: without IdentityFunc, by [Node.VerifyIdentity]. Tasks with an identity reach it on secrets/api.sock.
	//
	// With IdentityFunc, templates read /v1/var/PATH, /v1/vars, /v1/service/NAME and /v1/services from it, and not from the node, with their
	// task's default identity. Each answer needs an X-Nomad-Index, even the 404 of a variable, and a request with index and
	// wait blocks until there is a higher one. The replicas of a task share answers. A simulated node does not call it.
	TaskAPI http.Handler

	// DisableRawExec refuses tasks of the raw_exec driver, which has no isolation. [raw_exec.enabled = false]
	DisableRawExec bool
	Exec           ExecConfig
	Docker         DockerConfig
	// Drivers adds drivers by name. One with the name of a built-in driver replaces it.
	Drivers map[string]driver.Driver
	// TaskEnv is the environment, as NAME=value, that tasks without an image start
	// from. Unless it has a PATH, they get the usual system folders as one. [task_env]
	TaskEnv   []string
	Artifacts ArtifactConfig

	// KeepFor is how long a finished allocation or a dead job is kept, with its
	// files. The default is 24 hours. [gc.keep_for]
	KeepFor time.Duration
	// KeepAllocs is the most replaced allocations that a job keeps, and the most dead
	// children of a periodic or parameterized job. The default is 50. [gc.keep_allocs]
	KeepAllocs int
	// KeepImages is how long an image that the node has pulled is kept after its last use. The default is 3 minutes. [gc.keep_images]
	KeepImages time.Duration

	// JournalSize bounds the files in DataDir/journal, in bytes. The default is 64 MiB. [journal.max_size]
	JournalSize int64
	// DisableJournal keeps no journal, so that nothing can be replayed. [journal.enabled = false]
	DisableJournal bool

	// WallClock returns the time, which periodic jobs follow. Delays and deadlines do not
	// move when it jumps. The default is [time.Now].
	WallClock func() time.Time

	// Logger gets the node's events and problems. If it blocks, the node carries on, and
	// later logs how many lines it dropped. The default is silent.
	Logger zerolog.Logger
}

// IdentityConfig has no effect on a joined node, or with [Config.IdentityFunc].
type IdentityConfig struct {
	// Issuer is the iss claim: the URL below which verifiers find /.well-known/jwks.json.
	// By default tokens have no such claim. [identity.issuer]
	Issuer string
	// RotateAfter is how long one key signs. The default is 720 hours. [identity.rotate_after]
	RotateAfter time.Duration
}

// BridgeConfig names the Linux bridge, which is made when a job first needs it.
type BridgeConfig struct {
	// Name is the interface. The default is "troupe0". [bridge.name]
	Name string
	// Subnet is an IPv4 prefix. The default is "172.26.64.0/20". [bridge.subnet]
	Subnet string
	// AllAddresses maps ports on every IPv4 address of the host, as Nomad does. By default
	// they answer on the node's address and on 127.0.0.1. [bridge.all_addresses]
	AllAddresses bool
}

// ConsulConfig says how to reach the local Consul agent.
type ConsulConfig struct {
	// Address is host:port, or a URL with the scheme http, https or unix. The
	// default is "127.0.0.1:8500". [consul.address]
	Address string
	// GRPCAddress has the same forms. By default the agent is asked. [consul.grpc_address]
	GRPCAddress string
	// Token is the node's own. No task gets it. [consul.token]
	Token string
	// TemplateToken is what templates read with. The default is Token, unless that can write ACLs. [consul.template_token]
	TemplateToken string
	// Username and Password are for HTTP basic authentication. [consul.auth]
	Username, Password string
	// Namespace is for Consul Enterprise. [consul.namespace]
	Namespace string
	// UseTLS turns TLS on for an address without a scheme. [consul.ssl]
	UseTLS bool
	TLS    TLSConfig
	// GRPCCAFile is the CA certificate for the gRPC port, if that differs. [consul.grpc_ca_file]
	GRPCCAFile string
	// Binary is the consul program, which writes Envoy's bootstrap. The default is
	// the one on PATH. [consul.binary]
	Binary string
	// MaxConnections bounds the connections for watches and registrations. The
	// default is 100, half of what Consul gives one address. [consul.max_connections]
	MaxConnections int
	// ServiceAuthMethod and TaskAuthMethod are what the workload identities of services and tasks log in with. On a joined
	// node each defaults to "nomad-workloads". On a lone one, those log in only if theirs is set. [consul.service_auth_method, consul.task_auth_method]
	ServiceAuthMethod, TaskAuthMethod string
	// TokenFunc, if set, supplies each Connect task's token in place of one made with Token. In a [Placement.Decided]
	// job it also supplies that of each service and task that has a Consul identity. It is not called if Consul
	// has no ACLs. The node never revokes such a token. It is called from many goroutines, again after
	// an error, and again if Consul no longer knows the token.
	TokenFunc func(ctx context.Context, request ConsulTokenRequest) (token string, err error)
}

// ConsulTokenRequest says who needs a Consul token.
type ConsulTokenRequest struct {
	Job JobKey
	// Task has no name if the token is to register a service.
	Task TaskRef
	// Service is the name in Consul. It is empty for a task's own token, with which its templates read.
	Service string
	// Identity is the name of the workload identity, if the job has one for this.
	Identity string
}

// TLSConfig holds the paths of PEM files for a TLS client.
type TLSConfig struct {
	// CAFile, or else the folder CAPath, replaces the system's CA certificates. [ca_file, ca_path]
	CAFile, CAPath string
	// CertFile and KeyFile are a client certificate. [cert_file, key_file]
	CertFile, KeyFile string
	// ServerName is the name to verify, if it is not the address's. [tls_server_name]
	ServerName string
	// SkipVerify accepts any certificate. [tls_skip_verify]
	SkipVerify bool
}

// VaultConfig says how to reach Vault.
type VaultConfig struct {
	// Address is a URL. Without one, a job with a vault block is refused. [vault.address]
	Address string
	// Namespace is for Vault Enterprise. [vault.namespace]
	Namespace string
	// Token creates the tasks' tokens, except on a joined node. No task gets it.
	// Without one, tasks log in with their workload identities. [vault.token]
	Token string
	// Role is the token role for a vault block that names none. Where tasks log in, it is the role to log in as. [vault.role]
	Role string
	// JWTAuthPath is where the auth method for workload identities is
	// mounted. The default is "jwt-nomad". [vault.jwt_auth_backend_path]
	JWTAuthPath string
	TLS         TLSConfig
	// TokenFunc, if set, supplies each task's token in place of one made with Token.
	// The node renews it, and never revokes it. It is called from many goroutines, and again after an error.
	TokenFunc func(ctx context.Context, request VaultTokenRequest) (token string, err error)
	// PollInterval is how often a secret without a lease is read again. The default
	// is 5 minutes. [vault.poll_interval]
	PollInterval time.Duration
}

// VaultTokenRequest says who needs a Vault token, and what its vault block asks for.
type VaultTokenRequest struct {
	Job       JobKey
	Task      TaskRef
	Policies  []string
	Role      string
	Namespace string
}

// TemplateConfig allows templates to do more than the default.
type TemplateConfig struct {
	// AllowHostSource lets a template's source be an absolute path of the host. [template.allow_host_source]
	AllowHostSource bool
	// AllowFunctions enables "plugin" or "writeToFile", which run with the
	// node's own privileges. [template.allow_functions]
	AllowFunctions []string
}

// VariableGrant lets the tasks of some jobs read some variables of their own namespace.
// In each field, * matches any text, slashes included.
type VariableGrant struct {
	// Namespace is that of the jobs. The default is "default".
	Namespace string
	// Job is the jobs' id.
	Job string
	// Paths are those of the variables.
	Paths []string
}

// ExecConfig is the operator's consent for the exec driver.
type ExecConfig struct {
	// AllowRoot lets a task run as root. [exec.allow_root]
	AllowRoot bool
	// AllowCaps lists the capabilities that cap_add may name, or holds "all". [exec.allow_caps]
	AllowCaps []string
	// AllowHostNamespaces lets pid_mode and ipc_mode be "host". [exec.allow_host_namespaces]
	AllowHostNamespaces bool
	// AllowGroups lists the privileged groups of the host, such as docker or shadow, that a
	// task may have. A * matches any text. [exec.allow_groups]
	AllowGroups []string
}

// DockerConfig locates the Docker engine, and is the operator's consent for its driver.
type DockerConfig struct {
	// Host is the engine's socket. The default is "unix:///var/run/docker.sock". [docker.host]
	Host string
	// AllowPrivileged lets a task set privileged and security_opt. [docker.allow_privileged]
	AllowPrivileged bool
	// AllowCaps lists the capabilities that cap_add may name beyond a container's
	// usual ones, or holds "all". [docker.allow_caps]
	AllowCaps []string
	// AllowDevices lets a task open devices of the host. [docker.allow_devices]
	AllowDevices bool
	// AllowHostMounts lets a task mount paths outside its own directory and alloc/. [docker.allow_host_mounts]
	AllowHostMounts bool
	// AllowHostNamespaces lets a task share the host's PID or IPC namespace, or another
	// container's PID, IPC or network namespace. [docker.allow_host_namespaces]
	AllowHostNamespaces bool
	// AllowVolumes lists the named volumes that any job may mount, whoever has made them. Here and
	// in the next three, * matches any text. [docker.allow_volumes]
	AllowVolumes []string
	// AllowVolumeDrivers lists the volume drivers that a task may name, besides "local". [docker.allow_volume_drivers]
	AllowVolumeDrivers []string
	// AllowLogDrivers lists the log drivers that may use the host's files, sockets and credentials. [docker.allow_log_drivers]
	AllowLogDrivers []string
	// AllowRuntimes lists the engine's runtimes that a task may name. [docker.allow_runtimes]
	AllowRuntimes []string
	// AuthConfig is the path of a Docker config.json. Any job's images are pulled with its logins and
	// credential helpers, which are found by PATH and get the process's environment. [docker.auth_config]
	AuthConfig string
	// DisableNomadLabels leaves the com.hashicorp.nomad labels off containers. That by which a
	// Nomad client removes containers is left off anyway while one runs. [docker.nomad_labels = false]
	DisableNomadLabels bool
}

// ArtifactConfig limits the download of one artifact.
type ArtifactConfig struct {
	// MaxSize is the most bytes, as downloaded and as unpacked. The default is 10 GiB. [artifact.max_size]
	MaxSize int64
	// MaxFiles is the most files in an archive. The default is 100,000. [artifact.max_files]
	MaxFiles int
	// Timeout bounds one attempt. The default is 30 minutes. [artifact.timeout]
	Timeout time.Duration
	// AllowGitIdentity lets every job's git artifacts use the logins, SSH keys and git
	// settings of the node's user. [artifact.allow_git_identity]
	AllowGitIdentity bool
}
