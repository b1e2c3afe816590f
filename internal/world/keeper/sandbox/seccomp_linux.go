package sandbox

import (
	"fmt"
	"runtime"
	"slices"
	"unsafe"

	"golang.org/x/sys/unix"
)

// call is a system call's number for this program, for 32-bit x86 and for 32-bit ARM.
type call [3]uint32

// absent stands for the number of a call that an architecture lacks.
const absent = ^uint32(0)

// denied are the calls that reach beyond the sandbox, or into parts of the kernel that no ordinary
// program needs. A task may make them if it has one of the capabilities that they are for.
var denied = []struct {
	unless []int
	errno  unix.Errno
	calls  []call
}{
	{[]int{unix.CAP_SYS_ADMIN}, unix.EPERM, []call{
		{unix.SYS_MOUNT, 21, 21}, {unix.SYS_UMOUNT2, 52, 52}, {absent, 22, absent}, {unix.SYS_PIVOT_ROOT, 217, 218},
		{unix.SYS_OPEN_TREE, 428, 428}, {unix.SYS_OPEN_TREE_ATTR, 467, 467}, {unix.SYS_MOVE_MOUNT, 429, 429}, {unix.SYS_MOUNT_SETATTR, 442, 442},
		{unix.SYS_FSOPEN, 430, 430}, {unix.SYS_FSCONFIG, 431, 431}, {unix.SYS_FSMOUNT, 432, 432}, {unix.SYS_FSPICK, 433, 433},
		{unix.SYS_SETNS, 346, 375}, {unix.SYS_SWAPON, 87, 87}, {unix.SYS_SWAPOFF, 115, 115},
		{unix.SYS_QUOTACTL, 131, 131}, {unix.SYS_QUOTACTL_FD, 443, 443},
	}},
	// Programs that can do without these look for the error of a kernel that lacks them.
	// The keyrings are those of the host's user with the same uid.
	{[]int{unix.CAP_SYS_ADMIN}, unix.ENOSYS, []call{{unix.SYS_ADD_KEY, 286, 309}, {unix.SYS_REQUEST_KEY, 287, 310}, {unix.SYS_KEYCTL, 288, 311}}},
	{[]int{unix.CAP_SYS_ADMIN, unix.CAP_IPC_LOCK}, unix.ENOSYS, []call{
		{unix.SYS_IO_URING_SETUP, 425, 425}, {unix.SYS_IO_URING_ENTER, 426, 426}, {unix.SYS_IO_URING_REGISTER, 427, 427},
	}},
	{[]int{unix.CAP_SYS_ADMIN, unix.CAP_BPF, unix.CAP_NET_ADMIN}, unix.EPERM, []call{{unix.SYS_BPF, 357, 386}}},
	{[]int{unix.CAP_SYS_ADMIN, unix.CAP_PERFMON}, unix.EPERM, []call{{unix.SYS_PERF_EVENT_OPEN, 336, 364}}},
	{[]int{unix.CAP_SYS_ADMIN, unix.CAP_SYSLOG}, unix.EPERM, []call{{unix.SYS_SYSLOG, 103, 103}}},
	{[]int{unix.CAP_SYS_PTRACE}, unix.EPERM, []call{{unix.SYS_USERFAULTFD, 374, 388}}},
	{[]int{unix.CAP_DAC_READ_SEARCH}, unix.EPERM, []call{{unix.SYS_OPEN_BY_HANDLE_AT, 342, 371}}},
	{[]int{unix.CAP_SYS_MODULE}, unix.EPERM, []call{{unix.SYS_INIT_MODULE, 128, 128}, {unix.SYS_FINIT_MODULE, 350, 379}, {unix.SYS_DELETE_MODULE, 129, 129}}},
	{[]int{unix.CAP_SYS_BOOT}, unix.EPERM, []call{{unix.SYS_REBOOT, 88, 88}, {unix.SYS_KEXEC_LOAD, 283, 347}}},
	{[]int{guardCap}, unix.EPERM, []call{{unix.SYS_ACCT, 51, 51}}},
}

var capset, prctl = call{unix.SYS_CAPSET, 185, 185}, call{unix.SYS_PRCTL, 172, 172}

// abi is one way to call the kernel. Its column says which of a call's numbers applies.
type abi struct {
	arch   uint32
	column int
}

// abis are those that the programs on a machine can use.
var abis = map[string][]abi{
	"amd64":   {{unix.AUDIT_ARCH_X86_64, 0}, {unix.AUDIT_ARCH_I386, 1}},
	"386":     {{unix.AUDIT_ARCH_I386, 0}},
	"arm64":   {{unix.AUDIT_ARCH_AARCH64, 0}, {unix.AUDIT_ARCH_ARM, 2}},
	"arm":     {{unix.AUDIT_ARCH_ARM, 0}},
	"riscv64": {{unix.AUDIT_ARCH_RISCV64, 0}},
	"ppc64le": {{unix.AUDIT_ARCH_PPC64LE, 0}},
	"loong64": {{unix.AUDIT_ARCH_LOONGARCH64, 0}},
}

// The offsets in struct seccomp_data. That of the argument is for little-endian machines.
const numberOffset, archOffset, firstArgOffset = 0, 4, 16

// x32Bit marks a call of the x32 ABI, which would otherwise pass for an unknown one of amd64.
const x32Bit = 0x4000_0000

func load(offset uint32) unix.SockFilter {
	return unix.SockFilter{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS, K: offset}
}

func answer(action uint32) unix.SockFilter {
	return unix.SockFilter{Code: unix.BPF_RET | unix.BPF_K, K: action}
}

// skip returns from the call without making it. With an errno of 0, the call seems to succeed.
func skip(errno unix.Errno) unix.SockFilter { return answer(unix.SECCOMP_RET_ERRNO | uint32(errno)) }

// when runs the steps if the loaded word passes a test against value. They must end in an answer.
func when(test uint16, value uint32, steps ...unix.SockFilter) []unix.SockFilter {
	return append([]unix.SockFilter{{Code: unix.BPF_JMP | test | unix.BPF_K, K: value, Jf: uint8(len(steps))}}, steps...)
}

// filter returns the seccomp program for a task that has been granted caps.
func filter(abis []abi, caps []int) []unix.SockFilter {
	allow := answer(unix.SECCOMP_RET_ALLOW)
	program := []unix.SockFilter{load(archOffset)}
	for _, abi := range abis {
		steps := append([]unix.SockFilter{load(numberOffset)}, when(unix.BPF_JGE, x32Bit, skip(unix.ENOSYS))...)
		for _, rule := range denied {
			if slices.ContainsFunc(rule.unless, func(c int) bool { return slices.Contains(caps, c) }) {
				continue
			}
			for _, call := range rule.calls {
				if call[abi.column] != absent {
					steps = append(steps, when(unix.BPF_JEQ, call[abi.column], skip(rule.errno))...)
				}
			}
		}
		// Daemons drop all capabilities as a precaution, and would lose guardCap. So unless
		// the task has one that is worth dropping, its changes to them have no effect.
		if !slices.ContainsFunc(caps, func(c int) bool { return c != unix.CAP_NET_BIND_SERVICE }) {
			lowers := slices.Concat(
				[]unix.SockFilter{load(firstArgOffset + 8)},
				when(unix.BPF_JEQ, unix.PR_CAP_AMBIENT_LOWER, skip(0)), when(unix.BPF_JEQ, unix.PR_CAP_AMBIENT_CLEAR_ALL, skip(0)),
				[]unix.SockFilter{allow})
			option := slices.Concat([]unix.SockFilter{load(firstArgOffset)}, when(unix.BPF_JEQ, unix.PR_CAP_AMBIENT, lowers...), []unix.SockFilter{allow})
			steps = slices.Concat(steps, when(unix.BPF_JEQ, capset[abi.column], skip(0)), when(unix.BPF_JEQ, prctl[abi.column], option...))
		}
		program = append(program, when(unix.BPF_JEQ, abi.arch, append(steps, allow)...)...)
	}
	return append(program, skip(unix.ENOSYS))
}

// installFilter restricts the system calls of the calling thread and of all that it starts.
func installFilter(caps []int) error {
	if abis[runtime.GOARCH] == nil {
		return fmt.Errorf("there is no seccomp filter for %s", runtime.GOARCH)
	}
	steps := filter(abis[runtime.GOARCH], caps)
	program := unix.SockFprog{Len: uint16(len(steps)), Filter: &steps[0]}
	// Without the flag, kernels before 5.16 slow the task down with mitigations that protect it only from itself.
	_, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, unix.SECCOMP_FILTER_FLAG_SPEC_ALLOW, uintptr(unsafe.Pointer(&program)))
	if errno != 0 {
		return fmt.Errorf("install the seccomp filter: %w", errno)
	}
	return nil
}
