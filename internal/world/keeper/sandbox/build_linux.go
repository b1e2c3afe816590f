package sandbox

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/troupe/troupe/driver"
)

var (
	devices           = []string{"/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom", "/dev/tty"}
	deviceLinks       = map[string]string{"fd": "/proc/self/fd", "stdin": "fd/0", "stdout": "fd/1", "stderr": "fd/2", "ptmx": "pts/ptmx"}
	readOnlyProcPaths = []string{"/proc/sys", "/proc/sysrq-trigger", "/proc/irq", "/proc/bus", "/proc/fs", "/proc/acpi", "/proc/scsi"}
)

const (
	defaultAttrs = unix.MOUNT_ATTR_NOSUID | unix.MOUNT_ATTR_NODEV
	readOnly     = defaultAttrs | unix.MOUNT_ATTR_RDONLY
)

// mountPlan holds detached mounts. They are taken from the host first, and attached
// only once the host's tree is gone, so no link in the task's directory can lead
// out of it. Only the first error is kept.
type mountPlan struct {
	pending []detached
	err     error
}

type detached struct {
	fd          int
	destination string
}

func build(spec Spec, resolvConf string) error {
	unix.Umask(0o022)
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""); err != nil {
		return fmt.Errorf("make the mounts private: %w", err)
	}
	var system, volumes, proc mountPlan
	shown := system.bindExisting(systemFolders, readOnly)
	system.newFS("tmpfs", "/dev", defaultAttrs, "mode", "755", "size", "64k")
	system.bindExisting(devices, unix.MOUNT_ATTR_NOSUID|unix.MOUNT_ATTR_RDONLY)
	system.newFS("devpts", "/dev/pts", unix.MOUNT_ATTR_NOSUID, "ptmxmode", "666", "mode", "620")
	if spec.HostIPC {
		system.bind("/dev/shm", "/dev/shm", defaultAttrs)
	} else {
		system.newFS("tmpfs", "/dev/shm", defaultAttrs, "mode", "1777")
	}
	mounts := slices.Clone(spec.Mounts)
	slices.SortStableFunc(mounts, func(a, b driver.Mount) int { return len(a.Destination) - len(b.Destination) })
	for _, m := range mounts {
		volumes.bindVolume(m)
	}
	proc.newFS("proc", "/proc", defaultAttrs|unix.MOUNT_ATTR_NOEXEC)
	hide, _ := filepath.EvalSymlinks(spec.Hide)

	if err := errors.Join(system.err, volumes.err, proc.err); err != nil {
		return err
	}
	if err := changeRoot(spec.Root, !slices.Contains(spec.Caps, unix.CAP_SYS_ADMIN)); err != nil {
		return fmt.Errorf("make %s the root: %w", spec.Root, err)
	}
	for _, folder := range shown {
		if hidden, _ := os.ReadDir(folder); len(hidden) > 0 {
			return fmt.Errorf("the host's %s would hide %s/%s in the task's directory; put that below local/", folder, folder[1:], hidden[0].Name())
		}
	}
	// A link in place of one of these could lead through alloc/, where another task can redirect it between two mounts.
	for _, path := range append(shown, "/alloc", "/dev", "/proc") {
		if target, _ := os.Readlink(path); target != "" {
			system.fail("remove the link "+path, os.Remove(path))
		}
	}
	if Shows(hide) {
		system.newFS("tmpfs", hide, readOnly)
	}
	system.attach()
	for name, target := range deviceLinks {
		system.fail("link /dev/"+name, os.Symlink(target, "/dev/"+name))
	}
	if resolvConf != "" {
		system.fail("write the DNS settings", os.WriteFile("/dev/.resolv.conf", []byte(resolvConf), 0o644))
		system.bind("/dev/.resolv.conf", "/etc/resolv.conf", readOnly)
		system.attach()
	}
	volumes.attach()
	proc.attach() // last, because its links lead anywhere
	proc.bindExisting(readOnlyProcPaths, readOnly)
	proc.attach()
	if spec.Hostname != "" {
		system.fail("set the host name", unix.Sethostname([]byte(spec.Hostname)))
	}
	return errors.Join(system.err, volumes.err, proc.err)
}

// changeRoot drops the host's tree. If nested, dir ends up as a chroot below the namespace's empty root.
// The kernel refuses a user namespace, and the capabilities that come with it, to a process in a chroot.
// A seccomp filter could not do that: it cannot read the flags of clone3, which the keeper needs.
func changeRoot(dir string, nested bool) error {
	var p mountPlan
	inner := "."
	if nested {
		inner = "task"
		p.newFS("tmpfs", dir, defaultAttrs, "mode", "755", "size", "4k")
	}
	p.bind(dir, filepath.Join(dir, inner), defaultAttrs)
	if p.attach(); p.err != nil {
		return p.err
	}
	if err := unix.Chdir(dir); err != nil {
		return err
	}
	if err := unix.PivotRoot(".", "."); err != nil {
		return err
	}
	return errors.Join(unix.Unmount(".", unix.MNT_DETACH), unix.Chroot("/"+inner), unix.Chdir("/"))
}

func (p *mountPlan) fail(what string, err error) {
	if errors.Is(err, unix.ENOSYS) {
		err = errors.New("it takes Linux 5.12 or later")
	}
	if err != nil && p.err == nil {
		p.err = fmt.Errorf("%s: %w", what, err)
	}
}

func (p *mountPlan) bind(source, destination string, attrs uint64) {
	p.fail("mount "+source, p.clone(unix.AT_FDCWD, source, destination, attrs))
}

// bindVolume follows no link, as one in the source has been put there since the agent resolved it.
func (p *mountPlan) bindVolume(m driver.Mount) {
	attrs := uint64(defaultAttrs)
	if m.ReadOnly {
		attrs = readOnly
	}
	fd, err := unix.Openat2(unix.AT_FDCWD, m.Source, &unix.OpenHow{Flags: unix.O_PATH | unix.O_CLOEXEC, Resolve: unix.RESOLVE_NO_SYMLINKS})
	if err == nil {
		defer unix.Close(fd)
		err = p.clone(fd, "", m.Destination, attrs)
	} else if errors.Is(err, unix.ELOOP) {
		err = errors.New("a part of the path has been replaced by a link")
	}
	p.fail("mount "+m.Source, err)
}

func (p *mountPlan) clone(dir int, source, destination string, attrs uint64) error {
	fd, err := unix.OpenTree(dir, source, unix.OPEN_TREE_CLONE|unix.AT_RECURSIVE|unix.AT_EMPTY_PATH)
	if err != nil {
		return err
	}
	p.pending = append(p.pending, detached{fd, destination})
	return unix.MountSetattr(fd, "", unix.AT_EMPTY_PATH|unix.AT_RECURSIVE, &unix.MountAttr{Attr_set: attrs})
}

// bindExisting binds each of the paths that exists to itself, and returns those.
func (p *mountPlan) bindExisting(paths []string, attrs uint64) (bound []string) {
	for _, path := range paths {
		if _, err := os.Stat(path); err == nil {
			bound = append(bound, path)
			p.bind(path, path, attrs)
		}
	}
	return bound
}

// newFS makes a new file system. Options come as a name and then its value.
func (p *mountPlan) newFS(kind, destination string, attrs int, options ...string) {
	config, err := unix.Fsopen(kind, 0)
	if err != nil {
		p.fail("mount "+destination, err)
		return
	}
	defer unix.Close(config)
	for option := range slices.Chunk(options, 2) {
		p.fail("mount "+destination, unix.FsconfigSetString(config, option[0], option[1]))
	}
	p.fail("mount "+destination, unix.FsconfigCreate(config))
	fd, err := unix.Fsmount(config, 0, attrs)
	p.fail("mount "+destination, err)
	p.pending = append(p.pending, detached{fd, destination})
}

func (p *mountPlan) attach() {
	for _, m := range p.pending {
		if p.err != nil {
			return
		}
		err := makeMountPoint(m)
		if errors.Is(err, unix.EROFS) {
			err = makeCoveredMountPoint(m)
		}
		if err == nil {
			err = unix.MoveMount(m.fd, "", unix.AT_FDCWD, m.destination, unix.MOVE_MOUNT_F_EMPTY_PATH|unix.MOVE_MOUNT_T_SYMLINKS)
		}
		p.fail("mount at "+m.destination, err)
		unix.Close(m.fd)
	}
	p.pending = nil
}

func makeMountPoint(m detached) error {
	if _, err := os.Stat(m.destination); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	var source unix.Stat_t
	if err := unix.Fstat(m.fd, &source); err != nil {
		return err
	}
	if source.Mode&unix.S_IFMT == unix.S_IFDIR {
		return os.MkdirAll(m.destination, 0o755)
	}
	if err := os.MkdirAll(filepath.Dir(m.destination), 0o755); err != nil {
		return err
	}
	return unix.Mknod(m.destination, unix.S_IFREG|0o644, 0)
}
