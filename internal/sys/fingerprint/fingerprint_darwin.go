package fingerprint

import (
	"net/netip"
	"os"
	"runtime"

	"golang.org/x/net/route"
	"golang.org/x/sys/unix"
)

func (m *Machine) readPlatform() {
	m.osName = "darwin"
	m.BootID, _ = unix.Sysctl("kern.bootsessionuuid")
	m.osVersion, _ = unix.Sysctl("kern.osproductversion")
	m.cpuModel, _ = unix.Sysctl("machdep.cpu.brand_string")
	m.MemoryBytes, _ = unix.SysctlUint64("hw.memsize")
	hz, _ := unix.SysctlUint64("hw.cpufrequency")
	m.MHz = int(hz / 1e6)
}

func volumeOf(_ string, fs *unix.Statfs_t) string { return unix.ByteSliceToString(fs.Mntfromname[:]) }

// defaultAddress returns the source address of the first IPv4 default route.
func defaultAddress() netip.Addr {
	table, _ := route.FetchRIB(unix.AF_INET, route.RIBTypeRoute, 0)
	entries, _ := route.ParseRIB(route.RIBTypeRoute, table)
	for _, entry := range entries {
		r, ok := entry.(*route.RouteMessage)
		if !ok || r.Flags&unix.RTF_GATEWAY == 0 || len(r.Addrs) <= unix.RTAX_IFA {
			continue
		}
		destination, _ := r.Addrs[unix.RTAX_DST].(*route.Inet4Addr)
		source, _ := r.Addrs[unix.RTAX_IFA].(*route.Inet4Addr)
		if destination != nil && source != nil && destination.IP == [4]byte{} {
			return netip.AddrFrom4(source.IP)
		}
	}
	return netip.Addr{}
}

func routeEvents() (*os.File, error) {
	fd, err := unix.Socket(unix.AF_ROUTE, unix.SOCK_RAW, unix.AF_UNSPEC)
	if err != nil {
		return nil, err
	}
	unix.CloseOnExec(fd)
	if err := unix.SetNonblock(fd, true); err != nil {
		unix.Close(fd)
		return nil, err
	}
	return os.NewFile(uintptr(fd), "route events"), nil
}

// Cores lists the ids of the cores that this process may use.
func Cores() (ids []uint16) {
	for id := range uint16(runtime.NumCPU()) {
		ids = append(ids, id)
	}
	return ids
}
