// Package fingerprint collects the node attributes that Nomad jobs refer to. It only
// reads local kernel state: it sends no packet and starts no process.
package fingerprint

import (
	"cmp"
	"maps"
	"net"
	"net/netip"
	"os"
	"runtime"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/troupe/troupe/messages"
)

// NomadVersion is the Nomad whose job files Troupe reads, given as ${attr.nomad.version}.
const NomadVersion = "1.11.3"

// fallbackMHz is used if the kernel does not report a core's speed.
const fallbackMHz = 1000

// Machine is what can be known of this machine without configuration.
type Machine struct {
	// BootID changes with each reboot. It is empty if the kernel does not report one.
	BootID   string
	Hostname string
	// Address is that of the default route, or else 127.0.0.1.
	Address string
	// Cores are those that this process may use, and MHz is the speed of one.
	Cores, MHz  int
	MemoryBytes uint64

	kernelRelease, kernelArch string
	osName, osVersion         string
	cpuModel                  string
	platform                  map[string]string // the attributes that only some systems have
}

// Read fingerprints the machine. A field that cannot be determined stays empty.
func Read() Machine {
	m := Machine{Cores: runtime.NumCPU(), Address: "127.0.0.1"}
	m.Hostname, _ = os.Hostname()
	var name unix.Utsname
	if unix.Uname(&name) == nil {
		m.kernelRelease, m.kernelArch = unix.ByteSliceToString(name.Release[:]), unix.ByteSliceToString(name.Machine[:])
	}
	m.readPlatform()
	m.MHz = cmp.Or(m.MHz, fallbackMHz)
	if address := defaultAddress(); usable(address) {
		m.Address = address.String()
	}
	return m
}

func usable(address netip.Addr) bool { return address.IsGlobalUnicast() }

// Attributes returns the values of ${attr.NAME}, apart from those of the drivers.
// Set Address first if the node is configured with another.
func (m Machine) Attributes() map[string]string {
	attributes := map[string]string{
		"kernel.name": runtime.GOOS, "kernel.version": m.kernelRelease, "kernel.arch": m.kernelArch,
		"os.name": m.osName, "os.version": m.osVersion, "os.signals": signals(),
		"cpu.arch": runtime.GOARCH, "cpu.modelname": m.cpuModel, "cpu.frequency": strconv.Itoa(m.MHz),
		"cpu.numcores": strconv.Itoa(m.Cores), "cpu.reservablecores": strconv.Itoa(m.Cores),
		"cpu.totalcompute": strconv.Itoa(m.Cores * m.MHz), "cpu.usablecompute": strconv.Itoa(m.Cores * m.MHz),
		"unique.hostname": m.Hostname, messages.AddressAttribute: m.Address,
		"nomad.version": NomadVersion, "nomad.service_discovery": "true", "nomad.bridge.hairpin_mode": "true",
		// The servers place a job that has secret blocks only where their providers are listed.
		"plugins.secrets.nomad.version": "1.0.0", "plugins.secrets.vault.version": "1.0.0",
	}
	maps.Copy(attributes, m.platform)
	if m.MemoryBytes > 0 {
		attributes["memory.totalbytes"] = strconv.FormatUint(m.MemoryBytes, 10)
	}
	maps.DeleteFunc(attributes, func(_, value string) bool { return value == "" })
	return attributes
}

// Storage returns the attributes of the file system that holds dir, as they are now.
func Storage(dir string) map[string]string {
	var fs unix.Statfs_t
	if unix.Statfs(dir, &fs) != nil {
		return nil
	}
	return map[string]string{
		"unique.storage.volume":     cmp.Or(volumeOf(dir, &fs), "none"),
		"unique.storage.bytestotal": strconv.FormatUint(fs.Blocks*uint64(fs.Bsize), 10),
		"unique.storage.bytesfree":  strconv.FormatUint(fs.Bavail*uint64(fs.Bsize), 10),
	}
}

// Interface names the network interface that has an address, or whose subnet does, or returns "".
func Interface(ip netip.Addr) (found string) {
	interfaces, _ := net.Interfaces()
	for _, link := range interfaces {
		subnets, _ := link.Addrs()
		for _, subnet := range subnets {
			if prefix, _ := netip.ParsePrefix(subnet.String()); prefix.Addr() == ip {
				return link.Name
			} else if prefix.Contains(ip) {
				found = link.Name
			}
		}
	}
	return found
}

func signals() string {
	var names []string
	for signal := range syscall.Signal(32) {
		if name := unix.SignalName(signal); name != "" {
			names = append(names, name)
		}
	}
	return strings.Join(names, ",")
}
