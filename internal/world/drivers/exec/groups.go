package exec

import (
	"fmt"
	"os"
	"os/user"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/troupe/troupe/driver"
	"github.com/troupe/troupe/internal/world/drivers/driverconfig"
	"github.com/troupe/troupe/internal/world/keeper"
)

// privilegedGroups can become root, control containers or virtual machines, open
// raw devices, or read the host's passwords, keys and logs.
var privilegedGroups = strings.Fields(`
	root wheel sudo admin staff operator sys
	docker podman containerd lxd lxc incus incus-admin microk8s libvirt libvirtd libvirt-qemu kvm
	disk kmem mem tape input tty
	shadow ssl-cert ssh_keys _ssh tss adm syslog systemd-journal`)

// privilegedFiles make the group that owns them a privileged one, whatever its name.
var privilegedFiles = []string{"/etc/shadow", "/etc/gshadow", "/etc/sudoers", "/run/docker.sock", "/run/containerd/containerd.sock"}

func groupNeed(group string) driverconfig.Need {
	return driverconfig.Need{
		Consent: "exec.allow_groups", Name: group,
		Key: "user", What: "running an exec task in the group " + group, Reason: "the group has privileges on the host",
	}
}

// limitGroups refuses a user whose own group lacks consent, and takes away such supplementary groups.
func limitGroups(u *keeper.User, consents driverconfig.Consents, progress func(string)) error {
	var kept []uint32
	for _, gid := range u.Groups { // The first is the user's own.
		name, privileged, err := lookupGroup(gid)
		if err != nil {
			return err
		}
		need := groupNeed(name)
		switch {
		case !privileged || consents.Allows(need) || gid == 0 && consents.Allows(rootNeed):
			kept = append(kept, gid)
		case gid == u.GID:
			return need.Refusal()
		default:
			progress(fmt.Sprintf("the task runs without its user's group %s, which has privileges on the host; to keep it, add it to %s in the node's config", name, need.Consent))
		}
	}
	u.Groups = kept
	return nil
}

// lookupGroup returns a group's name, or its number if it has none.
func lookupGroup(gid uint32) (name string, privileged bool, err error) {
	name = strconv.FormatUint(uint64(gid), 10)
	if group, err := user.LookupGroupId(name); err == nil {
		name = group.Name
	} else if driver.IsNodeTrouble(err) {
		return "", false, err
	}
	return name, gid == 0 || slices.Contains(privilegedGroups, name) || slices.ContainsFunc(privilegedFiles, func(path string) bool {
		info, err := os.Stat(path)
		return err == nil && info.Sys().(*syscall.Stat_t).Gid == gid && info.Mode()&0o060 != 0
	}), nil
}
