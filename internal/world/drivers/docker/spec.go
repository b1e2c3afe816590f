package docker

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"net"
	"net/netip"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/moby/moby/api/types/container"
	"github.com/moby/moby/api/types/network"

	"github.com/troupe/troupe/driver"
	"github.com/troupe/troupe/internal/sys/fingerprint"
	"github.com/troupe/troupe/internal/sys/sock"
	"github.com/troupe/troupe/internal/world/drivers/oom"
)

const (
	mib     = 1 << 20
	jsonLog = "json-file"
)

// containerSpec is container.CreateRequest with two changes for older engines.
type containerSpec struct {
	container.Config
	MacAddress       string `json:",omitempty"` // Docker's type has dropped it, and engines before API 1.44 read only this one
	HostConfig       hostConfig
	NetworkingConfig *network.NetworkingConfig `json:",omitempty"`

	mounts []taskMount
}

type hostConfig struct {
	container.HostConfig
	DNS []string `json:"Dns"` // Docker's type takes only IP addresses, and older engines take any text
}

// copyResolver replaces the settings for /etc/resolv.conf and /etc/hosts by those of from.
func (h *hostConfig) copyResolver(from hostConfig) {
	h.DNS, h.DNSSearch, h.DNSOptions, h.ExtraHosts = from.DNS, from.DNSSearch, from.DNSOptions, from.ExtraHosts
}

// buildSpec translates a task into a request for its container. It does not check consents.
func (d *Driver) buildSpec(task *driver.Task, c taskConfig) (*containerSpec, error) {
	spec := &containerSpec{mounts: mounts(task, c), Config: container.Config{
		Image: imageName(c.Image), Entrypoint: c.Entrypoint, Cmd: c.Args, Env: task.Env, User: task.User, WorkingDir: c.WorkDir,
		Tty: c.TTY, OpenStdin: c.Interactive, Labels: map[string]string{},
	}}
	host := &spec.HostConfig
	host.HostConfig = container.HostConfig{
		VolumeDriver: c.VolumeDriver, Privileged: c.Privileged, ReadonlyRootfs: c.ReadonlyRootfs, Runtime: c.Runtime,
		CapAdd: capabilities(c.CapAdd), CapDrop: capabilities(c.CapDrop), SecurityOpt: c.SecurityOpt, GroupAdd: c.GroupAdd,
		IpcMode: container.IpcMode(c.IPCMode), PidMode: container.PidMode(c.PIDMode), Sysctls: c.Sysctl, ShmSize: c.ShmSize,
	}
	if c.Init { // An explicit false would override the engine's default.
		host.Init = &c.Init
	}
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
	maps.Copy(spec.Labels, d.taskLabels(task))
	if err := spec.setMounts(); err != nil {
		return nil, err
	}
	for _, dev := range c.Devices {
		dev.PathInContainer, dev.CgroupPermissions = cmp.Or(dev.PathInContainer, dev.PathOnHost), cmp.Or(dev.CgroupPermissions, "rwm")
		host.Devices = append(host.Devices, dev)
	}
	if err := host.setLimits(task.Resources, c); err != nil {
		return nil, err
	}
	return spec, spec.setNetwork(task, c)
}

// logConfig chooses where the engine keeps output until it is copied. By default
// that is enough for a long absence of the agent, in the format that keeps any byte:
// json-file replaces what is not UTF-8. For its bug with long lines, see restoreNewline.
func (d *Driver) logConfig(ctx context.Context, asked *container.LogConfig) (container.LogConfig, error) {
	if asked != nil && (asked.Type != "" || len(asked.Config) > 0) {
		return container.LogConfig{Type: cmp.Or(asked.Type, jsonLog), Config: asked.Config}, nil
	}
	info, err := d.engine.info(ctx)
	if err != nil {
		return container.LogConfig{}, err
	}
	if !slices.Contains(info.Plugins.Log, "local") { // Podman lacks it, and takes this one although it does not list it.
		return container.LogConfig{Type: jsonLog, Config: map[string]string{"max-size": "64m"}}, nil
	}
	return container.LogConfig{Type: "local", Config: map[string]string{"max-size": "32m", "max-file": "2", "compress": "false"}}, nil
}

func (h *hostConfig) setLimits(r driver.Resources, c taskConfig) error {
	soft := int64(r.MemoryMB) * mib
	h.Memory = max(soft, int64(r.MemoryMaxMB)*mib, c.MemoryHardLimit*mib)
	if h.Memory > soft {
		h.MemoryReservation = soft
	}
	h.MemorySwap = h.Memory // no swap on top
	h.CpusetCpus, h.OomScoreAdj = cmp.Or(c.CPUSet, r.CPUSet), oom.Score(c.OOMScore)
	if c.PidsLimit != 0 {
		h.PidsLimit = &c.PidsLimit
	}
	if r.CPU > 0 {
		h.CPUShares = min(max(int64(r.CPU), 2), 1<<18) // the kernel's range
		if c.CPUHardLimit {
			h.CPUPeriod, h.CPUQuota = c.cpuPeriod(), max(int64(r.CPU)*c.cpuPeriod()/int64(fingerprint.Read().MHz), 1000)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(c.Ulimit)) {
		limit, err := parseUlimit(name, c.Ulimit[name])
		if err != nil {
			return err
		}
		h.Ulimits = append(h.Ulimits, limit)
	}
	return nil
}

// joinsNamespace reports whether a container uses its allocation's network.
func joinsNamespace(task *driver.Task, c taskConfig) bool {
	return task.Network.Namespace != "" && c.inDefaultNetwork()
}

// cannotReachConsul reports whether a container with a loopback of its own is told to find Consul there.
func cannotReachConsul(task *driver.Task, c taskConfig) bool {
	if joinsNamespace(task, c) || !c.getsPorts(false) {
		return false
	}
	address := getenv(task, "CONSUL_HTTP_ADDR")
	if !strings.Contains(address, "://") {
		address = "http://" + address
	}
	parsed, err := url.Parse(address)
	return err == nil && (parsed.Hostname() == "localhost" || net.ParseIP(parsed.Hostname()).IsLoopback())
}

func (s *containerSpec) setNetwork(task *driver.Task, c taskConfig) error {
	host := &s.HostConfig
	group := cmp.Or(task.Network.DNS, &driver.DNS{})
	either := func(own, groups []string) []string {
		if len(own) > 0 {
			return own
		}
		return groups
	}
	s.Hostname, s.MacAddress, host.NetworkMode = cmp.Or(c.Hostname, task.Network.Hostname), c.MacAddress, container.NetworkMode(c.NetworkMode)
	host.DNS, host.DNSSearch, host.DNSOptions = either(c.DNSServers, group.Servers), either(c.DNSSearchDomains, group.Searches), either(c.DNSOptions, group.Options)
	for _, entry := range c.ExtraHosts {
		host.ExtraHosts = append(host.ExtraHosts, strings.Replace(entry, "=", ":", 1))
	}
	if len(c.NetworkAliases) > 0 || c.IPv4Address != "" || c.MacAddress != "" {
		if joinsNamespace(task, c) {
			return fmt.Errorf("network_aliases, ipv4_address and mac_address are for a network of Docker's, and this group has its own")
		}
		endpoint := &network.EndpointSettings{Aliases: c.NetworkAliases}
		if c.IPv4Address != "" {
			address, err := netip.ParseAddr(c.IPv4Address)
			if err != nil {
				return fmt.Errorf("ipv4_address %q is not an IP address", c.IPv4Address)
			}
			endpoint.IPAMConfig = &network.EndpointIPAMConfig{IPv4Address: address}
		}
		if c.inDefaultNetwork() { // Engines 25.0 to 26.0 look for the endpoint under the mode's name.
			host.NetworkMode = "bridge"
		}
		s.NetworkingConfig = &network.NetworkingConfig{EndpointsConfig: map[string]*network.EndpointSettings{string(host.NetworkMode): endpoint}}
	}
	if task.Network.Namespace != "" || !c.getsPorts(false) {
		return nil // the ports are mapped already, or cannot be
	}
	return s.publish(task.Network.Ports, c)
}

func (s *containerSpec) publish(ports []driver.Port, c taskConfig) error {
	s.ExposedPorts, s.HostConfig.PortBindings = network.PortSet{}, network.PortMap{}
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
		binding := network.PortBinding{HostPort: strconv.Itoa(ports[i].HostPort)}
		if err := binding.HostIP.UnmarshalText([]byte(ports[i].HostIP)); err != nil {
			return fmt.Errorf("the container cannot publish %q: %w", label, err)
		}
		for _, protocol := range []string{"tcp", "udp"} {
			if protocol == "udp" && sock.InUse(protocol, net.JoinHostPort(ports[i].HostIP, binding.HostPort)) {
				continue // The engine would refuse to start the container.
			}
			inside, err := network.ParsePort(fmt.Sprintf("%d/%s", cmp.Or(c.PortMap[label], ports[i].To), protocol))
			if err != nil {
				return fmt.Errorf("the container cannot publish %q: %w", label, err)
			}
			s.ExposedPorts[inside] = struct{}{}
			s.HostConfig.PortBindings[inside] = append(s.HostConfig.PortBindings[inside], binding)
		}
	}
	return nil
}

// join puts the container into the holder's network, which brings its host name and DNS settings.
func (s *containerSpec) join(holder string) {
	s.Hostname, s.HostConfig.NetworkMode = "", container.NetworkMode("container:"+holder)
	s.HostConfig.copyResolver(hostConfig{})
}
