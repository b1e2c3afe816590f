package host

import (
	"fmt"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/troupe/troupe/driver"
	"github.com/troupe/troupe/internal/test/testenv"
	"github.com/troupe/troupe/internal/world/drivers/driverconfig"
)

// errnoOf is a shell command that makes a system call, and prints its errno or 0.
func errnoOf(number int, args string) string {
	return fmt.Sprintf(`perl -e '$r = syscall(%d, %s); exit if $r == 0 && $child; print $r < 0 ? $! + 0 : 0, "\n"'; `, number, args)
}

func TestAnExecTasksSystemCallsAreFiltered(t *testing.T) {
	needRoot(t)
	testenv.Binary(t, "perl")
	r := newRig(t)
	// Their arguments make the calls harmless where they get through.
	keyring, ring := errnoOf(unix.SYS_KEYCTL, "-1"), errnoOf(unix.SYS_IO_URING_SETUP, "0, 0")
	userNamespace := errnoOf(unix.SYS_UNSHARE, fmt.Sprint(unix.CLONE_NEWUSER))
	script := "grep Seccomp: /proc/self/status; " + keyring + ring + errnoOf(unix.SYS_ACCT, "1") + errnoOf(unix.SYS_PERF_EVENT_OPEN, "0, 0, 0, 0, 0") + userNamespace +
		errnoOf(unix.SYS_CLONE3, fmt.Sprintf(`$child = pack("Q8", %d, 0, 0, 0, %d), 64`, unix.CLONE_NEWUSER, unix.SIGCHLD))
	want := fmt.Sprintf("Seccomp:\t2\n%[1]d\n%[1]d\n%[2]d\n%[2]d\n%[2]d\n%[2]d\n", unix.ENOSYS, unix.EPERM)
	e := r.shell("exec", "web", "", script+"echo ready; exec sleep 600")
	r.start(e)
	if r.prints(e, "ready"); r.log(e, "stdout") != want+"ready\n" {
		t.Errorf("the task has printed\n%swant\n%s", r.log(e, "stdout"), want)
	}
	if _, out := r.exec(e, driver.Command{Args: []string{"sh", "-c", script}}); out != want {
		t.Errorf("a command in it has printed\n%swant\n%s", out, want)
	}

	r.shutDown()
	r.consent = driverconfig.Consents{Caps: map[string][]string{"exec.allow_caps": {"sys_admin"}}}
	r.boot()
	admin := r.shell("exec", "admin", "", "")
	mount := errnoOf(unix.SYS_MOUNT, `$a = "tmpfs", $b = "/tmp", $a, 0, 0`)
	drops := "setpriv --inh-caps=-all --ambient-caps=-all grep CapEff /proc/self/status"
	admin.Config = encoded(object{"command": "sh", "args": []string{"-c", mount + userNamespace + drops}, "cap_add": []string{"sys_admin"}})
	r.expect(admin, "0\n0\nCapEff:\t0000000000000000\n")
}
