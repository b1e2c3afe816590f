package allocdir

import (
	"fmt"
	"io/fs"
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

const secretsFlags = unix.MS_NOEXEC | unix.MS_NOSUID | unix.MS_NODEV

// mountSecrets mounts a tmpfs on dir if it can, to keep secrets off the disk. It leaves
// a directory that is already a mount, or that holds files, as it is.
func (t Task) mountSecrets(dir *os.Root, sizeMB int, mode fs.FileMode, owner Owner) {
	if self.UID != 0 {
		return
	}
	f, err := openSelf(dir)
	if err != nil {
		return
	}
	defer f.Close()
	if is, err := t.isMount(dir); is || err != nil {
		return
	}
	if names, _ := f.Readdirnames(1); len(names) > 0 {
		return
	}
	options := fmt.Sprintf("size=%dm,mode=%o,uid=%d,gid=%d", sizeMB, mode, owner.UID, owner.GID)
	_ = unix.Mount("tmpfs", fmt.Sprint("/proc/self/fd/", f.Fd()), "tmpfs", secretsFlags, options)
}

// isMount reports whether dir is on another file system than the task's directory.
func (t Task) isMount(dir *os.Root) (bool, error) {
	outer, err := os.Lstat(t.Path())
	if err != nil {
		return false, err
	}
	inner, err := dir.Stat(".")
	return err == nil && inner.Sys().(*syscall.Stat_t).Dev != outer.Sys().(*syscall.Stat_t).Dev, err
}

// unmount removes every mount at path. If one stays, removing the directory reports the error.
func unmount(path string) {
	for unix.Unmount(path, unix.MNT_DETACH|unix.UMOUNT_NOFOLLOW) == nil {
	}
}
