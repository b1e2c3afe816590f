package exec

import (
	"fmt"
	"slices"
	"strings"

	"github.com/troupe/troupe/internal/world/drivers/driverconfig"
)

// capabilityNames is in the order of the kernel's numbers.
var capabilityNames = strings.Fields(`
	chown dac_override dac_read_search fowner fsetid kill setgid setuid setpcap linux_immutable
	net_bind_service net_broadcast net_admin net_raw ipc_lock ipc_owner sys_module sys_rawio sys_chroot sys_ptrace
	sys_pacct sys_admin sys_boot sys_nice sys_resource sys_time sys_tty_config mknod lease audit_write
	audit_control setfcap mac_override mac_admin syslog wake_alarm block_suspend audit_read perfmon bpf
	checkpoint_restore`)

// rootCaps are the defaults for root, enough to manage its files and switch to another user.
var rootCaps = strings.Fields("chown dac_override fowner fsetid kill setgid setuid net_bind_service")

// capabilities returns the kernel's numbers of those that a task gets.
func capabilities(defaults, add, drop []string) ([]int, error) {
	for _, name := range slices.Concat(add, drop) {
		if plain := driverconfig.CapName(name); !driverconfig.Unresolved(name) && plain != "all" && !slices.Contains(capabilityNames, plain) {
			return nil, fmt.Errorf("%q is not a capability; see capabilities(7)", name)
		}
	}
	var numbers []int
	for number, name := range capabilityNames {
		if driverconfig.HasCap(add, name) || driverconfig.HasCap(defaults, name) && !driverconfig.HasCap(drop, name) {
			numbers = append(numbers, number)
		}
	}
	return numbers, nil
}
