package driverconfig

import (
	"cmp"
	"maps"
	"slices"
	"strconv"
	"strings"
)

// DecodeDocker reads the config of a docker task. A mount without a type gets "volume", as on Nomad.
func DecodeDocker(config []byte) (Docker, error) {
	d, r := ReadDocker(config)
	return d, r.Err()
}

// Keys lists the keys of the config block.
func (d *Docker) Keys() Keys {
	const (
		windows = Refused("Troupe runs Linux containers only")
		ipv6    = Refused("containers get IPv4 addresses only")
	)
	return Keys{
		"image": &d.Image, "load": &d.Load, "force_pull": &d.ForcePull, "image_pull_timeout": &d.ImagePullTimeout,
		"auth": Block(d.authKeys), "auth_soft_fail": &d.AuthSoftFail,

		"entrypoint": &d.Entrypoint, "command": &d.Command, "args": &d.Args, "work_dir": &d.WorkDir,
		"interactive": &d.Interactive, "tty": &d.TTY, "init": &d.Init, "labels": &d.Labels, "logging": Block(d.loggingKeys),

		"network_mode": &d.NetworkMode, "network_aliases": &d.NetworkAliases, "ipv4_address": &d.IPv4Address,
		"mac_address": &d.MacAddress, "hostname": &d.Hostname, "ports": &d.Ports, "port_map": &d.PortMap,
		"extra_hosts": &d.ExtraHosts, "dns_servers": &d.DNSServers, "dns_search_domains": &d.DNSSearchDomains,
		"dns_options": &d.DNSOptions,

		"volumes": &d.Volumes, "volume_driver": &d.VolumeDriver, "mount": Blocks(d.mountKeys), "mounts": Blocks(d.mountKeys),
		"devices": Blocks(d.deviceKeys), "readonly_rootfs": &d.ReadonlyRootfs,

		"privileged": &d.Privileged, "cap_add": &d.CapAdd, "cap_drop": &d.CapDrop, "security_opt": &d.SecurityOpt,
		"group_add": &d.GroupAdd, "ipc_mode": &d.IPCMode, "pid_mode": &d.PIDMode, "ulimit": &d.Ulimit, "sysctl": &d.Sysctl,
		"shm_size": &d.ShmSize, "pids_limit": &d.PidsLimit, "cpu_hard_limit": &d.CPUHardLimit,
		"memory_hard_limit": &d.MemoryHardLimit,

		"healthchecks":              Ignored("an image's own health check never affects its task"),
		"container_exists_attempts": Ignored("each run has a container name of its own"),
		"cpu_cfs_period":            Ignored("cpu_hard_limit uses the engine's period"),
		"cpuset_cpus":               Ignored("containers are not pinned to cores"),
		"oom_score_adj":             Ignored("the container keeps the engine's score"),
		"advertise_ipv6_address":    ipv6, "ipv6_address": ipv6,
		"isolation":   windows,
		"runtime":     Refused("containers use the engine's default runtime"),
		"storage_opt": Refused("containers use the engine's storage settings"),
		"cgroupns":    Refused("containers use the engine's setting for cgroup namespaces"),
		"userns_mode": Refused("containers use the engine's setting for user namespaces"),
		"uts_mode":    Refused("set hostname instead"),
	}
}

func (d *Docker) authKeys() Keys {
	a := &Auth{}
	d.Auth = a
	return Keys{"username": &a.Username, "password": &a.Password, "email": &a.Email, "server_address": &a.ServerAddress}
}

func (d *Docker) loggingKeys() Keys {
	l := &Logging{}
	d.Logging = l
	return Keys{"type": &l.Type, "driver": &l.Type, "config": &l.Config}
}

func (d *Docker) deviceKeys() Keys {
	d.Devices = append(d.Devices, Device{})
	dev := &d.Devices[len(d.Devices)-1]
	return Keys{"host_path": &dev.HostPath, "container_path": &dev.ContainerPath, "cgroup_permissions": &dev.CgroupPermissions}
}

func (d *Docker) mountKeys() Keys {
	d.Mounts = append(d.Mounts, Mount{})
	m := &d.Mounts[len(d.Mounts)-1]
	nested := func(keys Keys) Block { return func() Keys { return keys } }
	return Keys{
		"type": &m.Type, "source": &m.Source, "target": &m.Target, "readonly": &m.ReadOnly,
		"bind_options":  nested(Keys{"propagation": &m.Propagation}),
		"tmpfs_options": nested(Keys{"size": &m.TmpfsSize, "mode": &m.TmpfsMode}),
		"volume_options": nested(Keys{"no_copy": &m.NoCopy, "labels": &m.VolumeLabels,
			"driver_config": nested(Keys{"name": &m.VolumeDriver, "options": &m.VolumeOptions})}),
	}
}

// ReadDocker is DecodeDocker with every finding.
func ReadDocker(config []byte) (Docker, Report) {
	var d Docker
	r := Decode(config, d.Keys())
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
		if source, target, _ := strings.Cut(volume, ":"); !Unresolved(volume) && (source == "" || target == "") {
			r.Errorf("volumes", "volume %q must have the form SOURCE:TARGET or SOURCE:TARGET:MODE", volume)
		}
	}
	for _, device := range d.Devices {
		if device.HostPath == "" || strings.Trim(device.CgroupPermissions, "rwm") != "" {
			r.Errorf("devices", "a device needs a host_path, and its cgroup_permissions may hold only r, w and m")
		}
	}
	for _, host := range d.ExtraHosts {
		if !Unresolved(host) && !strings.ContainsAny(host, ":=") {
			r.Errorf("extra_hosts", "extra host %q must have the form NAME:ADDRESS", host)
		}
	}
	for _, label := range slices.Sorted(maps.Keys(d.PortMap)) {
		if port := d.PortMap[label]; port < 1 || port > 65535 {
			r.Errorf("port_map", "port_map gives %q the port %d, which is not from 1 to 65535", label, port)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(d.Ulimit)) {
		if limit := d.Ulimit[name]; !Unresolved(limit) && !isUlimit(limit) {
			r.Errorf("ulimit", "ulimit %q must be a number, or SOFT:HARD", name)
		}
	}
	return d, r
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
		return d.InDefaultNetwork() || Unresolved(d.NetworkMode)
	}
	return d.NetworkMode != "host" && d.NetworkMode != "none" && !d.JoinsContainer()
}
