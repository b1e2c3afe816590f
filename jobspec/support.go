package jobspec

import (
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/hashicorp/nomad/api"

	"github.com/troupe/troupe/internal/world/drivers"
)

// treatment is what Troupe does with a key or block of Nomad's job language.
type treatment int

const (
	refused treatment = iota // also for a key that a newer version of package api adds
	ignored
	supported
)

// rule says how a key, or a block and all that it holds, is treated.
type rule struct {
	treatment treatment
	reason    string // why it is ignored or refused; for a supported key, a remark in the documentation
	neutral   any    // a value that has no effect, and so gets no message, like the zero value
}

func ignore(reason string) rule { return rule{treatment: ignored, reason: reason} }
func refuse(reason string) rule { return rule{treatment: refused, reason: reason} }
func remark(text string) rule   { return rule{treatment: supported, reason: text} }

func (r rule) unless(neutral any) rule {
	r.neutral = neutral
	return r
}

// Keys that are ignored for one reason share one warning.
var (
	oneNode    = ignore("there is only one node")
	anywhere   = ignore("a node runs the job, unless its config says that it is somewhere else")
	obsolete   = ignore("Nomad no longer acts on it either")
	oneCluster = refuse("a node talks to one Consul and one Vault").unless("default")
)

var forAutoscaler = remark("Served to [an autoscaler](jobs.md#scaling). The node itself changes no count.")

var enterpriseOnly = remark("A node refuses any but `default`, unless its Consul is Consul Enterprise.")

// The blocks whose effect depends on the job's type.
var (
	updateByType = remark("For `service` and `system` jobs. A `system` job has a rollout only with this block, and no canaries. With `max_parallel = 0` there is none, and the keys for " +
		"health, deadlines, canaries and reverting are ignored with a warning. Refused in `batch` and `sysbatch` jobs, unless `max_parallel` is 0.")
	rescheduleByType = remark("For `service` and `batch` jobs. Ignored with a warning in `system` and `sysbatch` jobs.")
)

// section holds the rules for one kind of block.
type section struct {
	block reflect.Type
	title string
	plain string // the keys that are supported without remark
	rules map[string]rule
}

func of[T any](title, plain string, rules map[string]rule) section {
	return section{reflect.TypeFor[T](), title, plain, rules}
}

func (s section) rule(key string) (rule, bool) {
	if r, ok := s.rules[key]; ok {
		return r, true
	}
	if slices.Contains(strings.Fields(s.plain), key) {
		return rule{treatment: supported}, true
	}
	return refuse("Troupe does not know this setting"), false
}

// language drives both the warnings and docs/compatibility.md.
var language = []section{
	of[api.Job]("job", "namespace id name type constraint group periodic parameterized meta", map[string]rule{
		"update": updateByType, "reschedule": rescheduleByType,
		"region": anywhere.unless("global"), "datacenters": anywhere.unless([]string{"*"}), "node_pool": anywhere.unless("default"),
		"all_at_once": oneNode, "affinity": oneNode, "spread": oneNode, "migrate": oneNode,
		"priority":    ignore("no job ever evicts another").unless(50),
		"ui":          ignore("Troupe has no web interface"),
		"multiregion": refuse("Troupe runs one node, in one region"),
	}),
	of[api.TaskGroup]("group", "count scaling constraint task volume restart ephemeral_disk network meta service shutdown_delay", map[string]rule{
		"update": updateByType, "reschedule": rescheduleByType,
		"affinity": oneNode, "spread": oneNode, "migrate": oneNode.unless(*api.DefaultMigrateStrategy()),
		"disconnect": oneNode, "stop_after_client_disconnect": oneNode, "max_client_disconnect": oneNode, "prevent_reschedule_on_lost": oneNode,
		"consul":           remark("Gives a bridge network `alloc/tmp/consul_http.sock`."),
		"max_run_duration": remark("For `batch` and `sysbatch` jobs. See [time limits](jobs.md#time-limits)."),
	}),
	of[api.Task]("task", "user lifecycle config constraint env service resources restart meta kill_timeout logs artifact vault secret template "+
		"dispatch_payload leader shutdown_delay kill_signal kind identity action", map[string]rule{
		"driver":       remark("`" + strings.Join(drivers.Names(), "`, `") + "` and those that an embedder adds. Any other is refused."),
		"volume_mount": remark("Refused for `raw_exec`."),
		"affinity":     oneNode, "scaling": ignore("only Nomad Enterprise sizes a task's resources"),
		"consul":     remark("The task [logs in to Consul](identity.md#consul). Ignored with a warning unless the node has `consul.task_auth_method`."),
		"csi_plugin": refuse("Troupe has no CSI; use host volumes"),
		"schedule":   refuse("use a periodic job"),
	}),
	of[api.Action]("action", "command args", nil),
	of[api.ScalingPolicy]("scaling", "min max", map[string]rule{
		"type": remark("`horizontal`."), "enabled": forAutoscaler, "policy": forAutoscaler,
	}),
	of[api.Constraint]("constraint", "attribute value", map[string]rule{
		"operator": remark("`distinct_hosts` and `distinct_property` hold as on a cluster of one node: [further allocations stay unplaced](jobs.md#placement)."),
	}),
	of[api.UpdateStrategy]("update", "max_parallel health_check min_healthy_time healthy_deadline progress_deadline canary auto_revert auto_promote",
		map[string]rule{"stagger": oneNode.unless(30 * time.Second)}),
	of[api.ReschedulePolicy]("reschedule", "attempts interval delay delay_function max_delay unlimited", nil),
	of[api.RestartPolicy]("restart", "attempts interval delay mode render_templates", nil),
	of[api.PeriodicConfig]("periodic", "enabled cron crons prohibit_overlap time_zone", nil),
	of[api.ParameterizedJobConfig]("parameterized", "payload meta_required meta_optional", nil),
	of[api.DispatchPayloadConfig]("dispatch_payload", "file", nil),
	of[api.TaskLifecycle]("lifecycle", "hook sidecar", nil),
	of[api.LogConfig]("logs", "max_files max_file_size enabled disabled", nil),
	of[api.Resources]("resources", "cpu memory memory_max secrets", map[string]rule{
		"cores":   remark("Counts as that many cores' MHz of `cpu`. The task is pinned only to cores that a scheduler has chosen."),
		"network": remark("Its ports belong to the task alone. Its `mode`, `dns` and `hostname` are ignored with a warning, but `mode = \"none\"` is refused."),
		"disk":    obsolete, "iops": obsolete,
		"numa":   ignore("Troupe does not choose cores or memory by NUMA node"),
		"device": refuse("Troupe has no device plugins; give a docker task devices in its config"),
	}),
	of[api.EphemeralDisk]("ephemeral_disk", "sticky", map[string]rule{
		"migrate": remark("Implies `sticky`. On a joined node, the data also follows an allocation to another node."),
		"size":    ignore("Nomad does not limit a disk to it either, and Troupe reserves no space").unless(300),
	}),
	of[api.VolumeRequest]("volume", "source read_only sticky", map[string]rule{
		"type":            remark("`host`. CSI volumes are refused."),
		"access_mode":     remark("A `single-writer` mode allows [one writing allocation](jobs.md#placement) on the node, of any job. A `reader-only` one needs `read_only`."),
		"attachment_mode": remark("`file-system`."),
		"mount_options":   refuse("a host volume is mounted with the options that the host has for it"),
		"per_alloc":       refuse("give each allocation a group and a volume of its own"),
	}),
	of[api.VolumeMount]("volume_mount", "volume destination read_only", map[string]rule{
		"propagation_mode": ignore("mounts are always private").unless("private"),
		"selinux_label":    ignore("volumes are not relabelled"),
	}),
	of[api.NetworkResource]("network", "dns port reserved_ports hostname", map[string]rule{
		"mode":   remark("`host`, `bridge` and `none`. CNI networks are refused."),
		"device": obsolete, "cidr": obsolete, "ip": obsolete, "mbits": obsolete,
		"cni": refuse(`CNI networks are not available; use mode = "bridge"`),
	}),
	of[api.Port]("port", "static to host_network", map[string]rule{
		"ignore_collision": ignore("two allocations never share a host port"),
	}),
	of[api.DNSConfig]("dns", "servers searches options", nil),
	of[api.TaskArtifact]("artifact", "options headers mode insecure destination chown", map[string]rule{
		"source": remark("http, https and git. S3, GCS, Mercurial and local files are refused."),
	}),
	of[api.Template]("template", "destination data change_mode change_script change_signal once splay uid gid left_delimiter "+
		"right_delimiter env wait error_on_missing_key", map[string]rule{
		"source":      remark("An absolute path needs the operator's consent."),
		"perms":       remark("Setuid, setgid and sticky bits are refused."),
		"vault_grace": obsolete,
	}),
	of[api.ChangeScript]("change_script", "command args timeout fail_on_error", map[string]rule{
		"run_on_first_render": remark("The script runs after each start of the task."),
	}),
	of[api.WaitConfig]("wait", "min max", nil),
	of[api.Secret]("secret", "config", map[string]rule{
		"provider": remark("`vault` and `nomad`. A plugin is refused."),
		"path":     remark("[Read anew for each start](jobs.md#secrets)."),
		"env":      refuse("only a plugin takes it, and Troupe runs none"),
	}),
	of[api.Vault]("vault", "namespace env disable_file change_mode change_signal allow_token_expiration", map[string]rule{
		"role":     remark("The role to [log in](identity.md#vault) as or, on a node that has a Vault token, a token role."),
		"policies": remark("Ignored with a warning on a node that has no Vault token."),
		"cluster":  oneCluster,
	}),
	of[api.WorkloadIdentity]("identity", "name aud ttl env file filepath change_mode change_signal", map[string]rule{
		"service_name": remark("A service's identity always has the name of its service."),
		"extra_claims": ignore("a lone node's tokens have only the standard claims"),
	}),
	of[api.Consul]("consul", "", map[string]rule{
		"namespace": remark("`default`, or the node's `consul.namespace`. The node refuses any other."),
		"cluster":   oneCluster,
		"partition": refuse("a node is in the partition of its Consul agent").unless("default"),
	}),
	of[api.Service]("service", "name tags canary_tags enable_tag_override port address check check_restart connect meta canary_meta "+
		"tagged_addresses task on_update weights provider kind", map[string]rule{
		"address_mode": remark("`alloc_ipv6` is refused."),
		"identity":     remark("Only `aud` counts. Ignored with a warning unless the node has [`consul.service_auth_method`](identity.md#consul)."),
		"cluster":      oneCluster,
	}),
	of[api.ServiceCheck]("check", "name type command args path protocol port expose address_mode interval timeout initial_status notes "+
		"tls_server_name tls_skip_verify header method check_restart grpc_service grpc_use_tls task success_before_passing "+
		"failures_before_critical failures_before_warning body on_update", map[string]rule{"advertise": obsolete}),
	of[api.CheckRestart]("check_restart", "limit grace ignore_warnings", nil),
	of[api.ServiceWeights]("weights", "passing warning", nil),
	of[api.ConsulConnect]("connect", "native gateway sidecar_service sidecar_task", nil),
	of[api.ConsulSidecarService]("sidecar_service", "tags port proxy disable_default_tcp_check meta", nil),
	of[api.ConsulProxy]("sidecar_service > proxy", "local_service_address local_service_port expose upstreams config", map[string]rule{
		"transparent_proxy": refuse("it needs a CNI plugin; list the upstreams instead"),
	}),
	of[api.ConsulUpstream]("upstreams", "destination_name destination_peer destination_type "+
		"local_bind_port datacenter local_bind_address local_bind_socket_path local_bind_socket_mode mesh_gateway config",
		map[string]rule{"destination_namespace": enterpriseOnly, "destination_partition": enterpriseOnly}),
	of[api.ConsulMeshGateway]("mesh_gateway", "mode", nil),
	of[api.ConsulExposeConfig]("expose", "path", nil),
	of[api.ConsulExposePath]("expose > path", "path protocol local_path_port listener_port", nil),
	of[api.SidecarTask]("sidecar_task", "name driver user config env resources meta kill_timeout logs shutdown_delay kill_signal volume_mount identity", nil),
	of[api.ConsulGateway]("gateway", "proxy ingress terminating mesh", nil),
	of[api.ConsulGatewayProxy]("gateway > proxy", "connect_timeout envoy_gateway_bind_tagged_addresses envoy_gateway_bind_addresses "+
		"envoy_gateway_no_default_bind envoy_dns_discovery_type config", nil),
	of[api.ConsulGatewayBindAddress]("envoy_gateway_bind_addresses", "address", map[string]rule{
		"port": remark("-1 is the gateway's own port, in `wan` and `lan` of a mesh gateway and `default` of a terminating one. It is refused elsewhere."),
	}),
	of[api.ConsulIngressConfigEntry]("ingress", "tls listener", nil),
	of[api.ConsulGatewayTLSConfig]("tls", "enabled tls_min_version tls_max_version cipher_suites sds", nil),
	of[api.ConsulGatewayTLSSDSConfig]("sds", "cluster_name cert_resource", nil),
	of[api.ConsulIngressListener]("listener", "port protocol service", nil),
	of[api.ConsulIngressService]("listener > service", "name hosts request_headers response_headers max_connections "+
		"max_pending_requests max_concurrent_requests", map[string]rule{
		"tls": remark("Only `sds`. Its other keys are ignored with a warning: Consul has them only for the whole gateway."),
	}),
	of[api.ConsulHTTPHeaderModifiers]("request_headers, response_headers", "add set remove", nil),
	of[api.ConsulTerminatingConfigEntry]("terminating", "service", nil),
	of[api.ConsulLinkedService]("terminating > service", "name ca_file cert_file key_file sni", nil),
}

func sectionOf(block reflect.Type) section {
	for _, s := range language {
		if s.block == block {
			return s
		}
	}
	return section{}
}
