package sandbox

import (
	"errors"
	"fmt"
	"slices"

	"golang.org/x/sys/unix"
)

// guardCap keeps out the host's processes that have the task's uid. The kernel lets none of them
// trace a process, or open its root, environment and descriptors in /proc, if that has a capability
// which they lack. This one is good only for the call acct, which the filter denies.
const guardCap = unix.CAP_SYS_PACCT

// HeldCaps returns the capabilities that a process in the sandbox is started with.
func (s Spec) HeldCaps() []int { return append(slices.Clone(s.Caps), guardCap) }

// Enter moves the calling thread into the sandbox of an init process, given by its id and
// a pidfd, and restricts what its children can do. The thread must end afterwards.
func (s Spec) Enter(pid, pidfd int) error {
	if err := s.join(pid, pidfd); err != nil {
		return fmt.Errorf("enter the sandbox: %w", err)
	}
	if err := limitCaps(s.HeldCaps()); err != nil {
		return fmt.Errorf("drop capabilities: %w", err)
	}
	return installFilter(s.Caps)
}

func (s Spec) join(pid, pidfd int) error {
	root, err := unix.Open(fmt.Sprintf("/proc/%d/root", pid), unix.O_PATH|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(root)
	if err := unix.Unshare(unix.CLONE_FS); err != nil {
		return err
	}
	if err := unix.Setns(pidfd, s.namespaces()); err != nil { // It fails if the id has passed to another process.
		return err
	}
	if err := unix.Fchdir(root); err != nil {
		return err
	}
	return unix.Chroot(".")
}

// limitCaps leaves the thread's children these capabilities, and no way to gain others.
func limitCaps(caps []int) error {
	for capability := 0; ; capability++ {
		if slices.Contains(caps, capability) {
			continue
		}
		err := unix.Prctl(unix.PR_CAPBSET_DROP, uintptr(capability), 0, 0, 0)
		if errors.Is(err, unix.EINVAL) { // past the kernel's last
			break
		} else if err != nil {
			return err
		}
	}
	// Inheritable capabilities, and the ambient ones among them, pass the bounding set.
	// They are set here, as the filter may keep a child from doing so.
	header, sets := unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, [2]unix.CapUserData{}
	if err := unix.Capget(&header, &sets[0]); err != nil {
		return err
	}
	sets[0].Inheritable, sets[1].Inheritable = 0, 0
	for _, capability := range caps {
		set, bit := &sets[capability/32], uint32(1)<<(capability%32)
		if set.Permitted&bit == 0 && capability == guardCap {
			return errors.New("the agent lacks CAP_SYS_PACCT, which exec tasks need to be closed to the host's users; start it with that capability")
		}
		set.Inheritable |= set.Permitted & bit
	}
	return errors.Join(unix.Capset(&header, &sets[0]), unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0))
}
