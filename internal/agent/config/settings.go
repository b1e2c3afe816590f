package config

import (
	"math"
	"strings"

	"github.com/troupe/troupe"
)

const introTokenVar = "NOMAD_CLIENT_INTRO_TOKEN"

// setting is one key of the config file, bound to its place in a Config.
type setting struct {
	key         string // BLOCK.NAME inside a block
	value       value
	flag        string // with the name of its argument, if it takes one
	standardVar string // Consul's or Vault's own variable for it
	// doc is Markdown. Its first sentence is the flag's help.
	doc        string
	defaultDoc string // the default, for the manual
}

// variable is Troupe's own environment variable for the setting.
func (s setting) variable() string {
	return "TROUPE_" + strings.ToUpper(strings.ReplaceAll(s.key, ".", "_"))
}

func (c *Config) settings() []setting {
	n, cluster, consul, vault := &c.Node, &c.Node.Cluster, &c.Node.Consul, &c.Node.Vault
	return []setting{
		{key: "data_dir", value: path(&n.DataDir), flag: "data-dir DIR", doc: "The directory for state, journal and allocations. See [operating.md](operating.md#the-data-directory) for the default."},
		{key: "start_afresh", value: boolean(&n.StartAfresh), flag: "start-afresh", doc: "Start even though `state.db` is lost, damaged or old, and move the allocations that it does not know aside. Give it for one start: see [operating.md](operating.md#a-damaged-or-lost-store)."},
		{key: "node_id", value: textValue(&n.NodeID), doc: "`${node.unique.id}`, as a UUID in lower case. A new data directory gets it, and one that has another id is refused.", defaultDoc: "a random one"},
		{key: "name", value: textValue(&n.Name), doc: "`${node.unique.name}`.", defaultDoc: "the host name"},
		{key: "datacenter", value: textValue(&n.Datacenter), doc: "`${node.datacenter}`. If it is set, a job whose `datacenters` do not match it is refused.", defaultDoc: "`dc1`"},
		{key: "region", value: textValue(&n.Region), doc: "`${node.region}`. If it is set, a job that names another `region` is refused.", defaultDoc: "`global`"},
		{key: "node_class", value: textValue(&n.Class), doc: "`${node.class}`."},
		{key: "node_pool", value: textValue(&n.Pool), doc: "`${node.pool}`. If it is set, a job that names another `node_pool` is refused.", defaultDoc: "`default`"},
		{key: "meta", value: table(&n.Meta), doc: "The values of `${meta.NAME}`."},
		{key: "memory_total_mb", value: number(&n.MemoryMB, math.MaxInt32), doc: "The memory that allocations share, in MiB. See [jobs.md](jobs.md#placement).", defaultDoc: "the machine's"},
		{key: "allow_overcommit", value: boolean(&n.AllowOvercommit), doc: "Place allocations whose memory does not fit."},
		{key: "address", value: ipAddress(&n.Address), flag: "node-address IP", doc: "The address on which ports are bound and services are advertised.", defaultDoc: "the default route's, as it changes; until there is one, `127.0.0.1`"},
		{key: "min_dynamic_port", value: number(&n.MinPort, math.MaxUint16), doc: "The lowest dynamic port.", defaultDoc: "20000"},
		{key: "max_dynamic_port", value: number(&n.MaxPort, math.MaxUint16), doc: "The highest dynamic port.", defaultDoc: "32000"},
		{key: "task_env", value: table(&c.taskEnv), doc: "Variables for `raw_exec` and `exec` tasks, on top of the [few that they inherit](operating.md#what-tasks-inherit) from the agent."},
		{key: "dev_consul", value: boolean(&c.DevConsul), flag: "dev-consul", doc: "Run a throw-away `consul agent -dev` on loopback, and use it. It replaces Consul's address, token and TLS settings."},
		{key: "cluster.servers", value: list(&cluster.Servers), flag: "servers HOST:PORT[,...]", doc: "Join the Nomad cluster that has these servers. The default port is 4647. The agent refuses an empty list, and any other key of this block without it. See [cluster.md](cluster.md).", defaultDoc: "none: the node runs alone"},
		{key: "cluster.ca_file", value: path(&cluster.CAFile), doc: "A PEM file with the CA of the servers' certificates. It turns mutual TLS on."},
		{key: "cluster.cert_file", value: path(&cluster.CertFile), doc: "The node's certificate, for `client.REGION.nomad`. It is read again for each connection."},
		{key: "cluster.key_file", value: path(&cluster.KeyFile), doc: "The private key of that certificate."},
		{key: "cluster.tls_server_name", value: textValue(&cluster.ServerName), doc: "The name to verify in a server's certificate.", defaultDoc: "`server.REGION.nomad`"},
		{key: "cluster.intro_token", value: textValue(&cluster.IntroToken), standardVar: introTokenVar, doc: "An introduction token, for the node's first registration."},
		{key: "cluster.intro_token_file", value: tokenFile(&cluster.IntroToken), flag: "intro-token-file FILE", doc: "A file that holds the introduction token."},
		{key: "cluster.cpu_total_compute", value: number(&cluster.CPU, math.MaxInt32), doc: "The MHz that the servers may hand out.", defaultDoc: "the sum of the machine's cores"},
		{key: "cluster.reserved_cpu", value: number(&cluster.ReservedCPU, math.MaxInt32), doc: "The MHz that they leave to the machine."},
		{key: "cluster.reserved_memory", value: number(&cluster.ReservedMemoryMB, math.MaxInt32), doc: "The memory that they leave, in MiB."},
		{key: "cluster.reserved_disk", value: number(&cluster.ReservedDiskMB, math.MaxInt32), doc: "The disk space that they leave, in MiB."},
		{key: "cluster.reserved_ports", value: textValue(&cluster.ReservedPorts), doc: "The ports that they leave, such as `22,8000-8100`."},
		{key: "bridge.name", value: textValue(&n.Bridge.Name), doc: "The Linux bridge for allocations in bridge mode.", defaultDoc: "`troupe0`"},
		{key: "bridge.subnet", value: subnet(&n.Bridge.Subnet), doc: "The bridge's IPv4 subnet.", defaultDoc: "`172.26.64.0/20`"},
		{key: "bridge.all_addresses", value: boolean(&n.Bridge.AllAddresses), doc: "Map a bridge network's ports on every IPv4 address of the host, as Nomad does, and not only on the node's and `127.0.0.1`."},
		{key: "network.allow_link_local", value: boolean(&n.AllowLinkLocal), doc: "Let artifacts and checks reach link-local addresses and the clouds' metadata services."},

		{key: "http.address", value: textValue(&c.HTTP.Address), flag: "http ADDR", doc: "Also serve the API on this TCP HOST:PORT, where requests need a token. Other nodes of a cluster fetch sticky data there.", defaultDoc: "off"},
		{key: "http.cert_file", value: path(&c.HTTP.CertFile), flag: "http-cert FILE", doc: "The PEM certificate with which the TCP address serves TLS. It is read again for each connection.", defaultDoc: "none, or beyond loopback `cluster.cert_file`"},
		{key: "http.key_file", value: path(&c.HTTP.KeyFile), flag: "http-key FILE", doc: "The private key of that certificate."},
		{key: "http.insecure", value: boolean(&c.HTTP.Insecure), flag: "http-insecure", doc: "Allow a TCP address beyond loopback without TLS."},
		{key: "log.level", value: logLevel(&c.LogLevel), flag: "log-level LEVEL", doc: "The lowest level that is logged: `trace`, `debug`, `info`, `warn` or `error`.", defaultDoc: "`info`"},
		{key: "log.format", value: choice(func(f string) { c.LogJSON = f == "json" }, "console", "json"), flag: "log-format FORMAT", doc: "The log's format: `console` or `json`.", defaultDoc: "`console`"},
		{key: "gc.keep_for", value: duration(&n.KeepFor), doc: "How long a finished allocation or a dead job is kept, with its files.", defaultDoc: "`24h`"},
		{key: "gc.keep_images", value: duration(&n.KeepImages), doc: "How long an image that the node has pulled is kept after its last use.", defaultDoc: "`3m`"},
		{key: "gc.keep_allocs", value: number(&n.KeepAllocs, math.MaxInt32), doc: "The maximum number of replaced allocations, or of dead children, that a job keeps.", defaultDoc: "50"},
		{key: "journal.enabled", value: enabled(&n.DisableJournal), doc: "Keep a journal for `runtime replay`.", defaultDoc: "`true`"},
		{key: "journal.max_size", value: size(&n.JournalSize), doc: "The maximum size of the journal's files together.", defaultDoc: "`64MiB`"},

		{key: "identity.issuer", value: textValue(&n.Identity.Issuer), doc: "The `iss` claim of a lone node's [workload identities](identity.md): the URL at which verifiers reach the agent. It turns OpenID discovery on."},
		{key: "identity.rotate_after", value: duration(&n.Identity.RotateAfter), doc: "How long one key signs them.", defaultDoc: "`720h`"},

		{key: "consul.address", value: textValue(&consul.Address), flag: "consul-addr ADDR", standardVar: "CONSUL_HTTP_ADDR", doc: "Consul's address: HOST:PORT, or an `http://`, `https://` or `unix://` URL.", defaultDoc: "`127.0.0.1:8500`"},
		{key: "consul.grpc_address", value: textValue(&consul.GRPCAddress), flag: "consul-grpc-addr ADDR", standardVar: "CONSUL_GRPC_ADDR", doc: "Consul's gRPC address, for Envoy.", defaultDoc: "what Consul reports"},
		{key: "consul.token", value: textValue(&consul.Token), flag: "consul-token TOKEN", standardVar: "CONSUL_HTTP_TOKEN", doc: "The node's Consul token. No task gets it. Other users can see a flag, so prefer the file."},
		{key: "consul.token_file", value: tokenFile(&consul.Token), flag: "consul-token-file FILE", standardVar: "CONSUL_HTTP_TOKEN_FILE", doc: "A file that holds the node's Consul token."},
		{key: "consul.template_token", value: textValue(&consul.TemplateToken), doc: "The token with which templates read.", defaultDoc: "the node's, unless that can write ACLs"},
		{key: "consul.service_auth_method", value: textValue(&consul.ServiceAuthMethod), doc: "The auth method with which services [log in](identity.md#consul).", defaultDoc: "none; on a joined node `nomad-workloads`"},
		{key: "consul.task_auth_method", value: textValue(&consul.TaskAuthMethod), doc: "The same for tasks.", defaultDoc: "none; on a joined node `nomad-workloads`"},
		{key: "consul.auth", value: basicAuth(&consul.Username, &consul.Password), flag: "consul-auth USER:PASSWORD", standardVar: "CONSUL_HTTP_AUTH", doc: "Consul's HTTP basic authentication. The form is `USER:PASSWORD`."},
		{key: "consul.namespace", value: textValue(&consul.Namespace), standardVar: "CONSUL_NAMESPACE", doc: "The namespace, for Consul Enterprise."},
		{key: "consul.ssl", value: boolean(&consul.UseTLS), flag: "consul-ssl", standardVar: "CONSUL_HTTP_SSL", doc: "Use TLS for a Consul address without a scheme."},
		{key: "consul.ca_file", value: path(&consul.TLS.CAFile), flag: "consul-ca-file FILE", standardVar: "CONSUL_CACERT", doc: "A PEM file with the CA of Consul's certificate.", defaultDoc: "the system's"},
		{key: "consul.ca_path", value: path(&consul.TLS.CAPath), flag: "consul-ca-path DIR", standardVar: "CONSUL_CAPATH", doc: "A directory of PEM files with CAs."},
		{key: "consul.cert_file", value: path(&consul.TLS.CertFile), flag: "consul-client-cert FILE", standardVar: "CONSUL_CLIENT_CERT", doc: "A client certificate for Consul."},
		{key: "consul.key_file", value: path(&consul.TLS.KeyFile), flag: "consul-client-key FILE", standardVar: "CONSUL_CLIENT_KEY", doc: "The private key of that certificate."},
		{key: "consul.tls_server_name", value: textValue(&consul.TLS.ServerName), flag: "consul-tls-server-name NAME", standardVar: "CONSUL_TLS_SERVER_NAME", doc: "The name to verify in Consul's certificate.", defaultDoc: "the address's"},
		{key: "consul.tls_skip_verify", value: boolean(&consul.TLS.SkipVerify), flag: "consul-tls-skip-verify", standardVar: "CONSUL_HTTP_SSL_VERIFY=false", doc: "Accept any certificate from Consul."},
		{key: "consul.grpc_ca_file", value: path(&consul.GRPCCAFile), standardVar: "CONSUL_GRPC_CACERT", doc: "The CA of the gRPC port's certificate, if that is a different one."},
		{key: "consul.binary", value: program(&consul.Binary), doc: "The `consul` program, for Envoy's bootstrap and `dev_consul`.", defaultDoc: "the one on PATH"},
		{key: "consul.max_connections", value: number(&consul.MaxConnections, math.MaxUint16), doc: "The maximum number of connections for watches and registrations.", defaultDoc: "100"},

		{key: "vault.address", value: textValue(&vault.Address), flag: "vault-addr URL", standardVar: "VAULT_ADDR", doc: "Vault's address. Without one, a job with a `vault` block is refused."},
		{key: "vault.token", value: textValue(&vault.Token), standardVar: "VAULT_TOKEN", doc: "The token that creates the tasks' tokens, except on a joined node. No task gets it. Without one, tasks [log in](identity.md#vault)."},
		{key: "vault.token_file", value: tokenFile(&vault.Token), flag: "vault-token-file FILE", doc: "A file that holds the node's Vault token."},
		{key: "vault.role", value: textValue(&vault.Role), doc: "The token role for a `vault` block that names none. Where tasks log in, the role to log in as."},
		{key: "vault.jwt_auth_backend_path", value: textValue(&vault.JWTAuthPath), doc: "Where the auth method for workload identities is mounted.", defaultDoc: "`jwt-nomad`"},
		{key: "vault.namespace", value: textValue(&vault.Namespace), standardVar: "VAULT_NAMESPACE", doc: "The namespace, for Vault Enterprise."},
		{key: "vault.ca_file", value: path(&vault.TLS.CAFile), standardVar: "VAULT_CACERT", doc: "A PEM file with the CA of Vault's certificate.", defaultDoc: "the system's"},
		{key: "vault.ca_path", value: path(&vault.TLS.CAPath), standardVar: "VAULT_CAPATH", doc: "A directory of PEM files with CAs."},
		{key: "vault.cert_file", value: path(&vault.TLS.CertFile), standardVar: "VAULT_CLIENT_CERT", doc: "A client certificate."},
		{key: "vault.key_file", value: path(&vault.TLS.KeyFile), standardVar: "VAULT_CLIENT_KEY", doc: "The private key of that certificate."},
		{key: "vault.tls_server_name", value: textValue(&vault.TLS.ServerName), standardVar: "VAULT_TLS_SERVER_NAME", doc: "The name to verify in Vault's certificate.", defaultDoc: "the address's"},
		{key: "vault.tls_skip_verify", value: boolean(&vault.TLS.SkipVerify), standardVar: "VAULT_SKIP_VERIFY", doc: "Accept any certificate."},
		{key: "vault.poll_interval", value: duration(&vault.PollInterval), doc: "How often a secret without a lease is read again.", defaultDoc: "`5m`"},

		{key: "template.allow_host_source", value: boolean(&n.Templates.AllowHostSource), doc: "Let a template's `source` be an absolute path of the host."},
		{key: "template.allow_functions", value: list(&n.Templates.AllowFunctions), doc: "Allow the functions `plugin` or `writeToFile`, which run with the agent's own privileges."},
		{key: "raw_exec.enabled", value: toggle(func(on bool) { n.DisableRawExec, cluster.EnableRawExec = !on, on }), doc: "Run tasks of the `raw_exec` driver, which has no isolation.", defaultDoc: "`true`, but `false` on a joined node"},
		{key: "exec.allow_root", value: boolean(&n.Exec.AllowRoot), doc: "Let a task run as root."},
		{key: "exec.allow_groups", value: list(&n.Exec.AllowGroups), doc: "The privileged groups of the host, such as `docker` or `shadow`, that a task may have. A `*` matches any text."},
		{key: "exec.allow_caps", value: list(&n.Exec.AllowCaps), doc: "The capabilities that `cap_add` may name, or `all`."},
		{key: "exec.allow_host_namespaces", value: boolean(&n.Exec.AllowHostNamespaces), doc: "Let `pid_mode` and `ipc_mode` be `host`."},
		{key: "docker.host", value: textValue(&n.Docker.Host), doc: "The engine's socket.", defaultDoc: "`unix:///var/run/docker.sock`"},
		{key: "docker.allow_privileged", value: boolean(&n.Docker.AllowPrivileged), doc: "Let a task set `privileged` and `security_opt`."},
		{key: "docker.allow_caps", value: list(&n.Docker.AllowCaps), doc: "The capabilities that `cap_add` may name beyond a container's usual ones, or `all`."},
		{key: "docker.allow_devices", value: boolean(&n.Docker.AllowDevices), doc: "Let a task open devices of the host."},
		{key: "docker.allow_host_mounts", value: boolean(&n.Docker.AllowHostMounts), doc: "Let a task mount paths outside its own directory and `alloc/`."},
		{key: "docker.allow_host_namespaces", value: boolean(&n.Docker.AllowHostNamespaces), doc: "Let a task share the host's PID or IPC namespace, or another container's PID, IPC or network namespace."},
		{key: "docker.allow_volumes", value: list(&n.Docker.AllowVolumes), doc: "The named volumes that any job may mount, whoever has made them. Here and in the next two, `*` matches any text."},
		{key: "docker.allow_volume_drivers", value: list(&n.Docker.AllowVolumeDrivers), doc: "The volume drivers that a task may name, besides `local`."},
		{key: "docker.allow_log_drivers", value: list(&n.Docker.AllowLogDrivers), doc: "The log drivers that may use the host's files, sockets and credentials."},
		{key: "docker.allow_runtimes", value: list(&n.Docker.AllowRuntimes), doc: "The engine's runtimes that a task may name, such as `runsc` or `nvidia`."},
		{key: "docker.auth_config", value: path(&n.Docker.AuthConfig), doc: "A Docker `config.json`. Any job's images are pulled with its logins and credential helpers."},
		{key: "docker.nomad_labels", value: enabled(&n.Docker.DisableNomadLabels), doc: "Give containers Nomad's labels. See [docker.md](docker.md#labels).", defaultDoc: "`true`"},
		{key: "artifact.max_size", value: size(&n.Artifacts.MaxSize), doc: "The maximum size of one artifact, as downloaded and as unpacked.", defaultDoc: "`10GiB`"},
		{key: "artifact.max_files", value: number(&n.Artifacts.MaxFiles, math.MaxInt32), doc: "The maximum number of files in an archive.", defaultDoc: "100000"},
		{key: "artifact.timeout", value: duration(&n.Artifacts.Timeout), doc: "How long one attempt may take.", defaultDoc: "`30m`"},
		{key: "artifact.allow_git_identity", value: boolean(&n.Artifacts.AllowGitIdentity), doc: "Let every job's git artifacts use the `.netrc`, credential helpers, SSH keys and git settings of the agent's user."},
	}
}

// repeatedBlock is a kind of block that may be repeated, such as host_volume.
type repeatedBlock struct {
	key, doc string
	named    bool // it has a name as its label
	// begin returns the settings of a new block, the required ones first, and a
	// function that adds the block to the Config once they have been read.
	begin    func(name string) (settings []setting, add func())
	required int
}

func (c *Config) repeatedBlocks() []repeatedBlock {
	n := &c.Node
	return []repeatedBlock{
		{key: "host_volume", doc: "A path of the host that jobs may mount.", named: true, required: 1, begin: func(name string) ([]setting, func()) {
			var v troupe.HostVolume
			return []setting{
				{key: "path", value: path(&v.Path), doc: "The path."},
				{key: "read_only", value: boolean(&v.ReadOnly), doc: "Mount it read-only in every task."},
			}, func() { put(&n.HostVolumes, name, v) }
		}},
		{key: "host_network", doc: "An address that a port may ask for by name.", named: true, required: 1, begin: func(name string) ([]setting, func()) {
			var address string
			return []setting{
				{key: "address", value: ipAddress(&address), doc: "An IP address of this machine."},
			}, func() { put(&n.HostNetworks, name, address) }
		}},
		{key: "variable_grant", doc: "Lets tasks read variables of their namespace beyond their own job's. In each key, `*` matches any text.", required: 2, begin: func(string) ([]setting, func()) {
			var g troupe.VariableGrant
			return []setting{
				{key: "job", value: textValue(&g.Job), doc: "The id of the jobs that may read."},
				{key: "paths", value: list(&g.Paths), doc: "The paths of the variables that they may read."},
				{key: "namespace", value: textValue(&g.Namespace), doc: "The namespace of those jobs.", defaultDoc: "`default`"},
			}, func() { n.VariableGrants = append(n.VariableGrants, g) }
		}},
	}
}

func put[V any](m *map[string]V, key string, value V) {
	if *m == nil {
		*m = map[string]V{}
	}
	(*m)[key] = value
}
