package bridge

import "os"

// allowLowPortsAndPing lets any user bind low ports and ping in the calling thread's network
// namespace, as Docker does; images that run without root rely on it. Call it only in a
// new namespace, so that it never undoes a task's own sysctl.
func allowLowPortsAndPing() {
	// A read-only /proc/sys, or a user namespace, refuses these. Most tasks can do without.
	_ = os.WriteFile("/proc/sys/net/ipv4/ip_unprivileged_port_start", []byte("0"), 0)
	_ = os.WriteFile("/proc/sys/net/ipv4/ping_group_range", []byte("0 2147483647"), 0)
}
