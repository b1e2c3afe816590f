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

// rootKeeps lets root manage its files and hand over to another user. Others keep nothing.
var rootKeeps = strings.Fields("chown dac_override fowner fsetid kill setgid setuid net_bind_service")

func capabilities(root bool, config driverconfig.Process, allowed []string) ([]int, error) {
	add, drop := config.CapAdd, config.CapDrop
	for _, name := range slices.Concat(add, drop) {
		if plain := driverconfig.CapName(name); !strings.Contains(name, "${") && plain != "all" && !slices.Contains(capabilityNames, plain) {
			return nil, fmt.Errorf("%q is not a capability; see capabilities(7)", name)
		}
	}
	if refused := config.RefusedCaps(allowed); len(refused) > 0 {
		return nil, fmt.Errorf("the capability %s needs the operator's consent: add it to exec.allow_caps in the agent's config", refused[0])
	}
	var numbers []int
	for number, name := range capabilityNames {
		if driverconfig.NamesCap(add, name) || root && driverconfig.NamesCap(rootKeeps, name) && !driverconfig.NamesCap(drop, name) {
			numbers = append(numbers, number)
		}
	}
	return numbers, nil
}
