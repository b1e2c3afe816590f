package fingerprint

import (
	"bufio"
	"cmp"
	"net/netip"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

func (m *Machine) readPlatform() {
	m.BootID = firstLine("/proc/sys/kernel/random/boot_id")

	release := firstBlock("/etc/os-release", "=")
	if len(release) == 0 {
		release = firstBlock("/usr/lib/os-release", "=")
	}
	m.osName, m.osVersion = release["ID"], release["VERSION_ID"]

	cpu := firstBlock("/proc/cpuinfo", ":")
	kHz, _ := strconv.Atoi(firstLine("/sys/devices/system/cpu/cpu0/cpufreq/cpuinfo_max_freq"))
	current, _ := strconv.ParseFloat(cpu["cpu MHz"], 64)
	m.cpuModel, m.MHz = cpu["model name"], cmp.Or(kHz/1000, int(current))

	kiB, _ := strconv.ParseUint(strings.TrimSuffix(firstBlock("/proc/meminfo", ":")["MemTotal"], " kB"), 10, 64)
	m.MemoryBytes = kiB << 10

	// Debian's release file has no minor version.
	if point := firstLine("/etc/debian_version"); m.osName == "debian" && strings.HasPrefix(point, m.osVersion+".") {
		m.osVersion = point
	}
	m.platform = map[string]string{}
	var cgroups unix.Statfs_t
	if unix.Statfs("/sys/fs/cgroup", &cgroups) == nil {
		m.platform["os.cgroups.version"] = map[int64]string{unix.TMPFS_MAGIC: "1", unix.CGROUP2_SUPER_MAGIC: "2"}[int64(cgroups.Type)] //nolint:unconvert // Its type differs between systems.
	}
	if abi, _, errno := unix.Syscall(unix.SYS_LANDLOCK_CREATE_RULESET, 0, 0, unix.LANDLOCK_CREATE_RULESET_VERSION); errno == 0 {
		m.platform["kernel.landlock"] = "v" + strconv.Itoa(int(abi))
	}
	nodes, _ := filepath.Glob("/sys/devices/system/node/node[0-9]*")
	for _, node := range nodes {
		m.platform["numa.node.count"] = strconv.Itoa(len(nodes))
		m.platform["numa."+filepath.Base(node)+".cores"] = firstLine(node + "/cpulist")
	}
}

// volumeOf returns the source of the mount that holds dir.
func volumeOf(dir string, _ *unix.Statfs_t) (volume string) {
	mounts, _ := os.ReadFile("/proc/self/mounts")
	dir, _ = filepath.EvalSymlinks(dir)
	longest := 0
	for line := range strings.Lines(string(mounts)) {
		if fields := strings.Fields(line); len(fields) > 1 && len(fields[1]) >= longest && strings.HasPrefix(dir+"/", strings.TrimSuffix(fields[1], "/")+"/") {
			volume, longest = fields[0], len(fields[1])
		}
	}
	return volume
}

func firstLine(path string) string {
	content, _ := os.ReadFile(path)
	line, _, _ := strings.Cut(string(content), "\n")
	return line
}

// firstBlock reads a file of names and values until a name repeats. That saves the
// kernel from describing every core in /proc/cpuinfo.
func firstBlock(path, separator string) map[string]string {
	values := map[string]string{}
	file, err := os.Open(path)
	if err != nil {
		return values
	}
	defer file.Close()
	for lines := bufio.NewScanner(file); lines.Scan(); {
		name, value, ok := strings.Cut(lines.Text(), separator)
		if name = strings.TrimSpace(name); !ok || strings.HasPrefix(name, "#") {
			continue
		}
		if _, again := values[name]; again {
			break
		}
		values[name] = strings.Trim(value, " \t\"'")
	}
	return values
}

// defaultAddress returns the source address of the best default route, with IPv4
// before IPv6.
func defaultAddress() netip.Addr {
	for _, family := range []int{netlink.FAMILY_V4, netlink.FAMILY_V6} {
		// An interrupted listing still holds what it found.
		routes, _ := netlink.RouteListFiltered(family, &netlink.Route{Dst: nil}, netlink.RT_FILTER_DST)
		slices.SortStableFunc(routes, func(a, b netlink.Route) int { return cmp.Compare(a.Priority, b.Priority) })
		for _, route := range routes {
			if address := source(route, family); route.Type == unix.RTN_UNICAST && usable(address) {
				return address
			}
		}
	}
	return netip.Addr{}
}

// source returns the route's own source address, else its link's address in the
// gateway's subnet, else its link's first address.
func source(route netlink.Route, family int) (first netip.Addr) {
	if named, ok := netip.AddrFromSlice(route.Src); ok {
		return named.Unmap()
	}
	if len(route.MultiPath) > 0 {
		route.LinkIndex, route.Gw = route.MultiPath[0].LinkIndex, route.MultiPath[0].Gw
	}
	addresses, _ := netlink.AddrList(nil, family)
	for _, a := range addresses {
		address, _ := netip.AddrFromSlice(a.IP)
		switch address = address.Unmap(); {
		case a.LinkIndex != route.LinkIndex || !usable(address):
		case a.Contains(route.Gw):
			return address
		case !first.IsValid():
			first = address
		}
	}
	return first
}

// routeEvents also subscribes to links, because the routes of a link that goes down are removed without an event.
func routeEvents() (*os.File, error) {
	fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_RAW|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, unix.NETLINK_ROUTE)
	if err != nil {
		return nil, err
	}
	const groups = unix.RTMGRP_LINK | unix.RTMGRP_IPV4_IFADDR | unix.RTMGRP_IPV4_ROUTE | unix.RTMGRP_IPV6_IFADDR | unix.RTMGRP_IPV6_ROUTE
	if err := unix.Bind(fd, &unix.SockaddrNetlink{Family: unix.AF_NETLINK, Groups: groups}); err != nil {
		unix.Close(fd)
		return nil, err
	}
	return os.NewFile(uintptr(fd), "route events"), nil
}

// Cores lists the ids of the cores that this process may use.
func Cores() (ids []uint16) {
	var allowed unix.CPUSet
	_ = unix.SchedGetaffinity(0, &allowed) // It fails only on a machine with more cores than a set holds.
	for id := 0; len(ids) < cmp.Or(allowed.Count(), runtime.NumCPU()); id++ {
		if allowed.IsSet(id) || allowed.Count() == 0 {
			ids = append(ids, uint16(id))
		}
	}
	return ids
}
