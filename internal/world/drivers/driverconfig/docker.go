package driverconfig

import (
	"cmp"
	"maps"
	"path"
	"slices"
	"strconv"
	"strings"
)

// DecodeDocker reads the config of a docker task. A mount without a type gets "volume", as on Nomad.
func DecodeDocker(config []byte) (Docker, error) {
	var r reader
	d := r.docker(config)
	return d, r.err()
}

func (d *Docker) keys() []key {
	const (
		windows = refused("Troupe runs Linux containers only")
		ipv6    = refused("containers get IPv4 addresses only")
	)
	return []key{
		{"image", &d.Image}, {"load", &d.Load}, {"force_pull", &d.ForcePull}, {"image_pull_timeout", &d.ImagePullTimeout},
		{"auth", block(d.authKeys)}, {"auth_soft_fail", &d.AuthSoftFail},

		{"entrypoint", &d.Entrypoint}, {"command", &d.Command}, {"args", &d.Args}, {"work_dir", &d.WorkDir},
		{"interactive", &d.Interactive}, {"tty", &d.TTY}, {"init", &d.Init}, {"labels", &d.Labels}, {"logging", block(d.loggingKeys)},

		{"network_mode", &d.NetworkMode}, {"network_aliases", &d.NetworkAliases}, {"ipv4_address", &d.IPv4Address},
		{"mac_address", &d.MacAddress}, {"hostname", &d.Hostname}, {"ports", &d.Ports}, {"port_map", &d.PortMap},
		{"extra_hosts", &d.ExtraHosts}, {"dns_servers", &d.DNSServers}, {"dns_search_domains", &d.DNSSearchDomains},
		{"dns_options", &d.DNSOptions},

		{"volumes", &d.Volumes}, {"volume_driver", &d.VolumeDriver}, {"mount", blocks(d.mountKeys)}, {"mounts", blocks(d.mountKeys)},
		{"devices", blocks(d.deviceKeys)}, {"readonly_rootfs", &d.ReadonlyRootfs},

		{"privileged", &d.Privileged}, {"cap_add", &d.CapAdd}, {"cap_drop", &d.CapDrop}, {"security_opt", &d.SecurityOpt},
		{"group_add", &d.GroupAdd}, {"ipc_mode", &d.IPCMode}, {"pid_mode", &d.PIDMode}, {"ulimit", &d.Ulimit}, {"sysctl", &d.Sysctl},
		{"shm_size", &d.ShmSize}, {"pids_limit", &d.PidsLimit}, {"cpu_hard_limit", &d.CPUHardLimit},
		{"memory_hard_limit", &d.MemoryHardLimit},

		{"healthchecks", ignored("an image's own health check never affects its task")},
		{"container_exists_attempts", ignored("each run has a container name of its own")},
		{"cpu_cfs_period", ignored("cpu_hard_limit uses the engine's period")},
		{"cpuset_cpus", ignored("containers are not pinned to cores")},
		{"oom_score_adj", ignored("the container keeps the engine's score")},
		{"advertise_ipv6_address", ipv6}, {"ipv6_address", ipv6},
		{"isolation", windows},
		{"runtime", refused("containers use the engine's default runtime")},
		{"storage_opt", refused("containers use the engine's storage settings")},
		{"cgroupns", refused("containers use the engine's setting for cgroup namespaces")},
		{"userns_mode", refused("containers use the engine's setting for user namespaces")},
		{"uts_mode", refused("set hostname instead")},
	}
}

func (d *Docker) authKeys() []key {
	a := &Auth{}
	d.Auth = a
	return []key{{"username", &a.Username}, {"password", &a.Password}, {"email", &a.Email}, {"server_address", &a.ServerAddress}}
}

func (d *Docker) loggingKeys() []key {
	l := &Logging{}
	d.Logging = l
	return []key{{"type", &l.Type}, {"driver", &l.Type}, {"config", &l.Config}}
}

func (d *Docker) deviceKeys() []key {
	d.Devices = append(d.Devices, Device{})
	dev := &d.Devices[len(d.Devices)-1]
	return []key{{"host_path", &dev.HostPath}, {"container_path", &dev.ContainerPath}, {"cgroup_permissions", &dev.CgroupPermissions}}
}

func (d *Docker) mountKeys() []key {
	d.Mounts = append(d.Mounts, Mount{})
	m := &d.Mounts[len(d.Mounts)-1]
	nested := func(keys ...key) block { return func() []key { return keys } }
	return []key{
		{"type", &m.Type}, {"source", &m.Source}, {"target", &m.Target}, {"readonly", &m.ReadOnly},
		{"bind_options", nested(key{"propagation", &m.Propagation})},
		{"tmpfs_options", nested(key{"size", &m.TmpfsSize}, key{"mode", &m.TmpfsMode})},
		{"volume_options", nested(key{"no_copy", &m.NoCopy}, key{"labels", &m.VolumeLabels},
			key{"driver_config", nested(key{"name", &m.VolumeDriver}, key{"options", &m.VolumeOptions})})},
	}
}

func (r *reader) docker(config []byte) Docker {
	var d Docker
	r.read(config, d.keys())
	r.require("image", d.Image)
	for i := range d.Mounts {
		m := &d.Mounts[i]
		m.Type = cmp.Or(m.Type, "volume")
		r.oneOf("mount", "a mount's type", m.Type, "bind", "volume", "tmpfs")
		if m.Target == "" {
			r.errorf("mount", "a mount needs a target")
		}
		if m.Type == "bind" && m.Source == "" || m.Type == "tmpfs" && m.Source != "" {
			r.errorf("mount", "a bind mount needs a source, and a tmpfs mount takes none")
		}
	}
	for _, volume := range d.Volumes {
		if source, target, _ := strings.Cut(volume, ":"); !unresolved(volume) && (source == "" || target == "") {
			r.errorf("volumes", "volume %q must have the form SOURCE:TARGET or SOURCE:TARGET:MODE", volume)
		}
	}
	for _, device := range d.Devices {
		if device.HostPath == "" || strings.Trim(device.CgroupPermissions, "rwm") != "" {
			r.errorf("devices", "a device needs a host_path, and its cgroup_permissions may hold only r, w and m")
		}
	}
	for _, host := range d.ExtraHosts {
		if !unresolved(host) && !strings.ContainsAny(host, ":=") {
			r.errorf("extra_hosts", "extra host %q must have the form NAME:ADDRESS", host)
		}
	}
	for _, label := range slices.Sorted(maps.Keys(d.PortMap)) {
		if port := d.PortMap[label]; port < 1 || port > 65535 {
			r.errorf("port_map", "port_map gives %q the port %d, which is not from 1 to 65535", label, port)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(d.Ulimit)) {
		if limit := d.Ulimit[name]; !unresolved(limit) && !isUlimit(limit) {
			r.errorf("ulimit", "ulimit %q must be a number, or SOFT:HARD", name)
		}
	}
	return d
}

func isUlimit(text string) bool {
	return !slices.ContainsFunc(strings.SplitN(text, ":", 2), func(part string) bool {
		_, err := strconv.ParseInt(part, 10, 64)
		return err != nil
	})
}

// InDefaultNetwork reports whether network_mode leaves the container in its group's
// network namespace, or, if the group has none, on Docker's default network.
func (d Docker) InDefaultNetwork() bool {
	return slices.Contains([]string{"", "default", "bridge"}, d.NetworkMode)
}

// JoinsContainer reports whether network_mode names another container.
func (d Docker) JoinsContainer() bool { return strings.HasPrefix(d.NetworkMode, "container:") }

// GetsPorts reports whether ports of the host can be mapped to the container, in a group with or
// without a network namespace. A reference in network_mode is taken to allow it.
func (d Docker) GetsPorts(namespace bool) bool {
	if namespace {
		return d.InDefaultNetwork() || unresolved(d.NetworkMode)
	}
	return d.NetworkMode != "host" && d.NetworkMode != "none" && !d.JoinsContainer()
}

// Privileges lists what the task of this name asks for that needs the operator's consent. It judges paths by their text,
// which is enough for a warning; the driver must judge them again, interpolated and with links resolved.
func (d Docker) Privileges(task string) []Privilege {
	var list []Privilege
	if d.Privileged {
		list = append(list, Privilege{"privileged", "it gives the container all the powers of root"})
	}
	list = append(list, namespacePrivileges(d.RefusedCaps(nil), d.PIDMode, d.IPCMode)...)
	if len(d.Devices) > 0 {
		list = append(list, Privilege{"devices", "it opens devices of the host"})
	}
	if slices.ContainsFunc(d.SecurityOpt, func(option string) bool { return !strings.HasPrefix(option, "no-new-privileges") }) {
		list = append(list, Privilege{"security_opt", "it can lift the container's confinement"})
	}
	if d.JoinsContainer() {
		list = append(list, Privilege{"network_mode", "it enters the network of another container"})
	}
	bind := func(key, source string) {
		if owner := foreignOwner(task, source); owner != "" {
			list = append(list, Privilege{key, "it mounts " + source + " of " + owner})
		}
	}
	for _, volume := range d.Volumes {
		source, _, _ := strings.Cut(volume, ":")
		bind("volumes", source)
	}
	for _, m := range d.Mounts {
		if m.Type == "bind" {
			bind("mount", m.Source)
		} else if len(m.VolumeOptions) > 0 {
			list = append(list, Privilege{"mount", "the driver_config options of the volume at " + m.Target + " can name any path of the host"})
		}
	}
	return list
}

// foreignOwner says whose files a source names, unless they are the task's own or in
// the shared alloc/. A relative source starts at the task's directory.
func foreignOwner(task, source string) string {
	const alloc = "/\x00/" // a name that no source can spell
	below, inside := strings.CutPrefix(path.Join(alloc, task, source)+"/", alloc)
	switch top, _, _ := strings.Cut(below, "/"); {
	case path.IsAbs(source) || !inside:
		return "the host"
	case top == task || top == "alloc" || unresolved(top):
		return ""
	default:
		return "the allocation's other tasks"
	}
}
