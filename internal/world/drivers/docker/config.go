package docker

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/moby/moby/api/types/container"
	"github.com/moby/moby/api/types/registry"

	"github.com/troupe/troupe/internal/world/drivers/driverconfig"
	"github.com/troupe/troupe/internal/world/drivers/oom"
)

type taskConfig struct {
	Image            string
	Load             string // an image archive below local/
	ForcePull        bool
	ImagePullTimeout time.Duration
	Auth             *registry.AuthConfig
	AuthSoftFail     bool

	Entrypoint  []string
	Command     string
	Args        []string
	WorkDir     string
	Interactive bool
	TTY         bool
	Init        bool
	Labels      map[string]string
	Logging     *container.LogConfig

	NetworkMode      string
	NetworkAliases   []string
	IPv4Address      string
	MacAddress       string
	Hostname         string
	Ports            []string
	PortMap          map[string]int
	ExtraHosts       []string
	DNSServers       []string
	DNSSearchDomains []string
	DNSOptions       []string

	Volumes        []string
	VolumeDriver   string
	Mounts         []mountConfig // from mount blocks and the mounts list
	Devices        []container.DeviceMapping
	ReadonlyRootfs bool

	Runtime         string
	Privileged      bool
	CapAdd, CapDrop []string
	SecurityOpt     []string
	GroupAdd        []string
	IPCMode         string
	PIDMode         string
	Ulimit          map[string]string
	Sysctl          map[string]string
	ShmSize         int64
	PidsLimit       int64
	CPUHardLimit    bool
	CPUPeriod       int64 // microseconds
	CPUSet          string
	MemoryHardLimit int64 // MiB
	OOMScore        string
}

// mountConfig is a bind, volume or tmpfs mount.
type mountConfig struct {
	Type, Source, Target string
	ReadOnly             bool
	Propagation          string
	NoCopy               bool
	VolumeLabels         map[string]string
	VolumeDriver         string
	VolumeOptions        map[string]string
	TmpfsSize            int64
	TmpfsMode            uint32
}

func (d *taskConfig) keys() driverconfig.Keys {
	const (
		windows = driverconfig.Refused("Troupe runs Linux containers only")
		ipv6    = driverconfig.Refused("containers get IPv4 addresses only")
	)
	return driverconfig.Keys{
		"image": &d.Image, "load": &d.Load, "force_pull": &d.ForcePull, "image_pull_timeout": &d.ImagePullTimeout,
		"auth": driverconfig.Block(d.authKeys), "auth_soft_fail": &d.AuthSoftFail,

		"entrypoint": &d.Entrypoint, "command": &d.Command, "args": &d.Args, "work_dir": &d.WorkDir,
		"interactive": &d.Interactive, "tty": &d.TTY, "init": &d.Init, "labels": &d.Labels, "logging": driverconfig.Block(d.loggingKeys),

		"network_mode": &d.NetworkMode, "network_aliases": &d.NetworkAliases, "ipv4_address": &d.IPv4Address,
		"mac_address": &d.MacAddress, "hostname": &d.Hostname, "ports": &d.Ports, "port_map": &d.PortMap,
		"extra_hosts": &d.ExtraHosts, "dns_servers": &d.DNSServers, "dns_search_domains": &d.DNSSearchDomains,
		"dns_options": &d.DNSOptions,

		"volumes": &d.Volumes, "volume_driver": &d.VolumeDriver, "mount": driverconfig.Blocks(d.mountKeys), "mounts": driverconfig.Blocks(d.mountKeys),
		"devices": driverconfig.Blocks(d.deviceKeys), "readonly_rootfs": &d.ReadonlyRootfs,

		"runtime": &d.Runtime, "privileged": &d.Privileged, "cap_add": &d.CapAdd, "cap_drop": &d.CapDrop, "security_opt": &d.SecurityOpt,
		"group_add": &d.GroupAdd, "ipc_mode": &d.IPCMode, "pid_mode": &d.PIDMode, "ulimit": &d.Ulimit, "sysctl": &d.Sysctl,
		"shm_size": &d.ShmSize, "pids_limit": &d.PidsLimit, "cpu_hard_limit": &d.CPUHardLimit,
		"cpu_cfs_period": &d.CPUPeriod, "cpuset_cpus": &d.CPUSet, "memory_hard_limit": &d.MemoryHardLimit, oom.ScoreKey: &d.OOMScore,

		"healthchecks":              driverconfig.Ignored("an image's own health check never affects its task"),
		"container_exists_attempts": driverconfig.Ignored("each run has a container name of its own"),
		"advertise_ipv6_address":    ipv6, "ipv6_address": ipv6,
		"isolation":   windows,
		"storage_opt": driverconfig.Refused("containers use the engine's storage settings"),
		"cgroupns":    driverconfig.Refused("containers use the engine's setting for cgroup namespaces"),
		"userns_mode": driverconfig.Refused("containers use the engine's setting for user namespaces"),
		"uts_mode":    driverconfig.Refused("set hostname instead"),
	}
}

func (d *taskConfig) authKeys() driverconfig.Keys {
	a := &registry.AuthConfig{}
	d.Auth = a
	return driverconfig.Keys{"username": &a.Username, "password": &a.Password, "email": new(string), "server_address": &a.ServerAddress}
}

func (d *taskConfig) loggingKeys() driverconfig.Keys {
	l := &container.LogConfig{}
	d.Logging = l
	return driverconfig.Keys{"type": &l.Type, "driver": &l.Type, "config": &l.Config}
}

func (d *taskConfig) deviceKeys() driverconfig.Keys {
	d.Devices = append(d.Devices, container.DeviceMapping{})
	dev := &d.Devices[len(d.Devices)-1]
	return driverconfig.Keys{"host_path": &dev.PathOnHost, "container_path": &dev.PathInContainer, "cgroup_permissions": &dev.CgroupPermissions}
}

func (d *taskConfig) mountKeys() driverconfig.Keys {
	d.Mounts = append(d.Mounts, mountConfig{})
	m := &d.Mounts[len(d.Mounts)-1]
	nested := func(keys driverconfig.Keys) driverconfig.Block { return func() driverconfig.Keys { return keys } }
	return driverconfig.Keys{
		"type": &m.Type, "source": &m.Source, "target": &m.Target, "readonly": &m.ReadOnly,
		"bind_options":  nested(driverconfig.Keys{"propagation": &m.Propagation}),
		"tmpfs_options": nested(driverconfig.Keys{"size": &m.TmpfsSize, "mode": &m.TmpfsMode}),
		"volume_options": nested(driverconfig.Keys{"no_copy": &m.NoCopy, "labels": &m.VolumeLabels,
			"driver_config": nested(driverconfig.Keys{"name": &m.VolumeDriver, "options": &m.VolumeOptions})}),
	}
}

// decode reads a config block. A mount without a type gets "volume", as on Nomad.
func decode(config []byte) (taskConfig, driverconfig.Report) {
	var d taskConfig
	r := driverconfig.Decode(config, d.keys())
	r.Require("image", d.Image)
	for i := range d.Mounts {
		m := &d.Mounts[i]
		m.Type = cmp.Or(m.Type, "volume")
		r.OneOf("mount", "a mount's type", m.Type, "bind", "volume", "tmpfs")
		if m.Target == "" {
			r.Errorf("mount", "a mount needs a target")
		}
		if m.Type == "bind" && m.Source == "" || m.Type == "tmpfs" && m.Source != "" {
			r.Errorf("mount", "a bind mount needs a source, and a tmpfs mount takes none")
		}
	}
	for _, volume := range d.Volumes {
		if source, target, _ := strings.Cut(volume, ":"); !driverconfig.Unresolved(volume) && (source == "" || target == "") {
			r.Errorf("volumes", "volume %q must have the form SOURCE:TARGET or SOURCE:TARGET:MODE", volume)
		}
	}
	for _, device := range d.Devices {
		if device.PathOnHost == "" || strings.Trim(device.CgroupPermissions, "rwm") != "" {
			r.Errorf("devices", "a device needs a host_path, and its cgroup_permissions may hold only r, w and m")
		}
	}
	for _, host := range d.ExtraHosts {
		if !driverconfig.Unresolved(host) && !strings.ContainsAny(host, ":=") {
			r.Errorf("extra_hosts", "extra host %q must have the form NAME:ADDRESS", host)
		}
	}
	for _, label := range slices.Sorted(maps.Keys(d.PortMap)) {
		if port := d.PortMap[label]; port < 1 || port > 65535 {
			r.Errorf("port_map", "port_map gives %q the port %d, which is not from 1 to 65535", label, port)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(d.Ulimit)) {
		if _, err := parseUlimit(name, d.Ulimit[name]); err != nil && !driverconfig.Unresolved(d.Ulimit[name]) {
			r.Errorf("ulimit", "%v", err)
		}
	}
	return d, r
}

func parseUlimit(name, text string) (*container.Ulimit, error) {
	softText, hardText, both := strings.Cut(text, ":")
	if !both {
		hardText = softText
	}
	soft, softErr := strconv.ParseInt(softText, 10, 64)
	hard, hardErr := strconv.ParseInt(hardText, 10, 64)
	if softErr != nil || hardErr != nil {
		return nil, fmt.Errorf("ulimit %q must be a number, or SOFT:HARD", name)
	}
	return &container.Ulimit{Name: name, Soft: soft, Hard: hard}, nil
}

// The kernel's range for the period of a CPU quota, and its default, in microseconds.
const minCPUPeriod, maxCPUPeriod, defaultCPUPeriod = 1000, 1_000_000, 100_000

func (d taskConfig) cpuPeriod() int64 {
	return min(max(cmp.Or(d.CPUPeriod, defaultCPUPeriod), minCPUPeriod), maxCPUPeriod)
}

// inDefaultNetwork reports whether network_mode leaves the container in its group's
// network namespace, or, if the group has none, on Docker's default network.
func (d taskConfig) inDefaultNetwork() bool {
	return slices.Contains([]string{"", "default", "bridge"}, d.NetworkMode)
}

// joinsContainer reports whether network_mode names another container.
func (d taskConfig) joinsContainer() bool { return strings.HasPrefix(d.NetworkMode, "container:") }

// getsPorts reports whether ports of the host can be mapped to the container, in a group with or
// without a network namespace. A reference in network_mode is taken to allow it.
func (d taskConfig) getsPorts(namespace bool) bool {
	if namespace {
		return d.inDefaultNetwork() || driverconfig.Unresolved(d.NetworkMode)
	}
	return d.NetworkMode != "host" && d.NetworkMode != "none" && !d.joinsContainer()
}
