package docker

import (
	"cmp"
	"fmt"
	"maps"
	"net"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/troupe/troupe/driver"
	"github.com/troupe/troupe/internal/sys/fingerprint"
	"github.com/troupe/troupe/internal/world/drivers/driverconfig"
)

const (
	mib       = 1 << 20
	cpuPeriod = 100_000 // microseconds
	jsonLog   = "json-file"
)

// containerSpec is the body that creates a container.
type containerSpec struct {
	Image                string
	Entrypoint, Cmd, Env []string `json:",omitempty"`
	User, WorkingDir     string   `json:",omitempty"`
	Hostname, MacAddress string   `json:",omitempty"`
	Tty                  bool
	OpenStdin, StdinOnce bool
	Labels               map[string]string
	ExposedPorts         map[string]struct{} `json:",omitempty"`
	HostConfig           hostConfig
	NetworkingConfig     struct{ EndpointsConfig map[string]endpoint } `json:",omitzero"`

	mounts []mount
}

type hostConfig struct {
	Binds        []string `json:",omitempty"`
	Mounts       []mount  `json:",omitempty"`
	VolumeDriver string   `json:",omitempty"`
	Devices      []device `json:",omitempty"`
	LogConfig    driverconfig.Logging

	NetworkMode  string                   `json:",omitempty"`
	PortBindings map[string][]portBinding `json:",omitempty"`
	resolver

	AutoRemove, Privileged, ReadonlyRootfs bool
	Init                                   bool              `json:",omitempty"`
	CapAdd, CapDrop, SecurityOpt, GroupAdd []string          `json:",omitempty"`
	IpcMode, PidMode, UsernsMode           string            `json:",omitempty"`
	Sysctls                                map[string]string `json:",omitempty"`
	Ulimits                                []ulimit          `json:",omitempty"`

	Memory, MemoryReservation, MemorySwap int64 `json:",omitempty"`
	CPUShares, CPUPeriod, CPUQuota        int64 `json:",omitempty"`
	ShmSize, PidsLimit                    int64 `json:",omitempty"`
}

type resolver struct {
	DNS, DNSSearch, DNSOptions, ExtraHosts []string `json:",omitempty"`
}

type (
	device      struct{ PathOnHost, PathInContainer, CgroupPermissions string }
	portBinding struct{ HostIP, HostPort string }
	ulimit      struct {
		Name       string
		Soft, Hard int64
	}
	endpoint struct {
		Aliases    []string                     `json:",omitempty"`
		IPAMConfig struct{ IPv4Address string } `json:",omitzero"`
	}
)

// describe translates a task. It does not ask for consent.
func (d *Driver) describe(task *driver.Task, c driverconfig.Docker) (*containerSpec, error) {
	spec := &containerSpec{
		Image: imageName(c.Image), Entrypoint: c.Entrypoint, Cmd: c.Args, Env: task.Env, User: task.User, WorkingDir: c.WorkDir,
		Tty: c.TTY, OpenStdin: c.Interactive, Labels: map[string]string{}, mounts: mounts(task, c),
		HostConfig: hostConfig{
			VolumeDriver: c.VolumeDriver, LogConfig: logConfig(c.Logging),
			Privileged: c.Privileged, ReadonlyRootfs: c.ReadonlyRootfs, Init: c.Init,
			CapAdd: capabilities(c.CapAdd), CapDrop: capabilities(c.CapDrop), SecurityOpt: c.SecurityOpt, GroupAdd: c.GroupAdd,
			IpcMode: c.IPCMode, PidMode: c.PIDMode, Sysctls: c.Sysctl, ShmSize: c.ShmSize, PidsLimit: c.PidsLimit,
		},
	}
	host := &spec.HostConfig
	if c.Command != "" {
		spec.Cmd = append([]string{c.Command}, c.Args...)
	}
	if host.PidMode == "private" {
		host.PidMode = ""
	}
	if !slices.Contains(host.CapAdd, "NET_RAW") && !slices.Contains(host.CapAdd, "ALL") {
		host.CapDrop = append(host.CapDrop, "NET_RAW")
	}
	maps.Copy(spec.Labels, c.Labels)
	maps.Copy(spec.Labels, d.labels(task.ID))
	maps.Copy(spec.Labels, map[string]string{
		stdoutLabel: task.Stdout, stderrLabel: task.Stderr,
		"troupe.namespace": task.Namespace, "troupe.job": task.Job, "troupe.group": task.Group,
	})
	for _, m := range spec.mounts {
		replaced := m.standard && slices.ContainsFunc(spec.mounts, func(other mount) bool { return !other.standard && other.Target == m.Target })
		switch {
		case replaced:
		case m.short != "" && strings.Contains(m.Source, ":"): // The engine would mount what stands before it.
			return nil, fmt.Errorf("volumes cannot mount %s, as its path %s holds a colon; use a mount block", m.written, m.Source)
		case m.short != "":
			host.Binds = append(host.Binds, m.short)
		default:
			host.Mounts = append(host.Mounts, m)
		}
	}
	for _, dev := range c.Devices {
		host.Devices = append(host.Devices, device{dev.HostPath, cmp.Or(dev.ContainerPath, dev.HostPath), cmp.Or(dev.CgroupPermissions, "rwm")})
	}
	if err := host.limit(task.Resources, c); err != nil {
		return nil, err
	}
	return spec, spec.connect(task, c)
}

// logConfig chooses where the engine keeps output until it is copied. By default
// that is enough for a long absence of the agent, in the format that keeps any byte:
// json-file replaces what is not UTF-8. For its fault with long lines, see endLongLine.
func logConfig(asked *driverconfig.Logging) driverconfig.Logging {
	if asked != nil && (asked.Type != "" || len(asked.Config) > 0) {
		return driverconfig.Logging{Type: cmp.Or(asked.Type, jsonLog), Config: asked.Config}
	}
	return driverconfig.Logging{Type: "local", Config: map[string]string{"max-size": "32m", "max-file": "2", "compress": "false"}}
}

func (h *hostConfig) limit(r driver.Resources, c driverconfig.Docker) error {
	soft := int64(r.MemoryMB) * mib
	h.Memory = max(soft, int64(r.MemoryMaxMB)*mib, c.MemoryHardLimit*mib)
	if h.Memory > soft {
		h.MemoryReservation = soft
	}
	h.MemorySwap = h.Memory // no swap on top
	if r.CPU > 0 {
		h.CPUShares = min(max(int64(r.CPU), 2), 1<<18) // the kernel's range
		if c.CPUHardLimit {
			h.CPUPeriod, h.CPUQuota = cpuPeriod, max(int64(r.CPU)*cpuPeriod/int64(fingerprint.Read().MHz), 1000)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(c.Ulimit)) {
		softText, hardText, _ := strings.Cut(c.Ulimit[name], ":")
		limit := ulimit{Name: name}
		if _, err := fmt.Sscan(softText+" "+cmp.Or(hardText, softText), &limit.Soft, &limit.Hard); err != nil {
			return fmt.Errorf("ulimit %q must be a number, or SOFT:HARD", name)
		}
		h.Ulimits = append(h.Ulimits, limit)
	}
	return nil
}

// joinsNamespace reports whether a container uses its allocation's network.
func joinsNamespace(task *driver.Task, c driverconfig.Docker) bool {
	return task.Network.Namespace != "" && c.InDefaultNetwork()
}

// missesConsul reports whether a container with a loopback of its own is told to find Consul there.
func missesConsul(task *driver.Task, c driverconfig.Docker) bool {
	if joinsNamespace(task, c) || !c.GetsPorts(false) {
		return false
	}
	return slices.ContainsFunc(task.Env, func(entry string) bool {
		address, ok := strings.CutPrefix(entry, "CONSUL_HTTP_ADDR=")
		if !strings.Contains(address, "://") {
			address = "http://" + address
		}
		if parsed, err := url.Parse(address); ok && err == nil {
			return parsed.Hostname() == "localhost" || net.ParseIP(parsed.Hostname()).IsLoopback()
		}
		return false
	})
}

func (s *containerSpec) connect(task *driver.Task, c driverconfig.Docker) error {
	host := &s.HostConfig
	group := cmp.Or(task.Network.DNS, &driver.DNS{})
	either := func(own, groups []string) []string {
		if len(own) > 0 {
			return own
		}
		return groups
	}
	s.Hostname, s.MacAddress, host.NetworkMode = cmp.Or(c.Hostname, task.Network.Hostname), c.MacAddress, c.NetworkMode
	host.resolver = resolver{DNS: either(c.DNSServers, group.Servers), DNSSearch: either(c.DNSSearchDomains, group.Searches), DNSOptions: either(c.DNSOptions, group.Options)}
	for _, entry := range c.ExtraHosts {
		host.ExtraHosts = append(host.ExtraHosts, strings.Replace(entry, "=", ":", 1))
	}
	if len(c.NetworkAliases) > 0 || c.IPv4Address != "" || c.MacAddress != "" {
		if joinsNamespace(task, c) {
			return fmt.Errorf("network_aliases, ipv4_address and mac_address are for a network of Docker's, and this group has its own")
		}
		e := endpoint{Aliases: c.NetworkAliases}
		e.IPAMConfig.IPv4Address = c.IPv4Address
		s.NetworkingConfig.EndpointsConfig = map[string]endpoint{cmp.Or(c.NetworkMode, "bridge"): e}
	}
	if task.Network.Namespace != "" || !c.GetsPorts(false) {
		return nil // the ports are mapped already, or cannot be
	}
	return s.publish(task.Network.Ports, c)
}

func (s *containerSpec) publish(ports []driver.Port, c driverconfig.Docker) error {
	s.ExposedPorts, s.HostConfig.PortBindings = map[string]struct{}{}, map[string][]portBinding{}
	labels := slices.AppendSeq(slices.Clone(c.Ports), maps.Keys(c.PortMap))
	for _, port := range ports {
		if port.Own {
			labels = append(labels, port.Label)
		}
	}
	slices.Sort(labels)
	for _, label := range slices.Compact(labels) {
		i := slices.IndexFunc(ports, func(p driver.Port) bool { return p.Label == label })
		if i < 0 {
			return fmt.Errorf("the container cannot publish %q: no network block has a port with that label", label)
		}
		for _, protocol := range []string{"/tcp", "/udp"} {
			inside := strconv.Itoa(cmp.Or(c.PortMap[label], ports[i].To)) + protocol
			s.ExposedPorts[inside] = struct{}{}
			s.HostConfig.PortBindings[inside] = append(s.HostConfig.PortBindings[inside], portBinding{ports[i].HostIP, strconv.Itoa(ports[i].HostPort)})
		}
	}
	return nil
}

// join leaves the network, and the names that go with it, to another container.
func (s *containerSpec) join(holder string) {
	s.Hostname, s.HostConfig.resolver, s.HostConfig.NetworkMode = "", resolver{}, "container:"+holder
}
