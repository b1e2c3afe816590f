package docker

import (
	"cmp"
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

// apply removes the pins that are at Dir, and makes those of the set.
func (s pinSet) apply() error {
	if err := s.unmount(); err != nil || len(s.Pins) == 0 {
		return err
	}
	// On a tmpfs, the pins do not exist for an engine that cannot see the agent's mounts. It would else take empty directories.
	if err := unix.Mount("tmpfs", s.Dir, "tmpfs", unix.MS_NOSUID|unix.MS_NODEV, "mode=700,size=64k"); err != nil {
		return err
	}
	for i, p := range s.Pins {
		if err := p.mount(s.path(i)); err != nil {
			return fmt.Errorf("%s: %w", p.Path, err)
		}
	}
	return nil
}

func (s pinSet) unmount() error {
	for {
		// Otherwise the end of a pin could spread to what is mounted below its source.
		err := unix.Mount("", s.Dir, "", unix.MS_REC|unix.MS_PRIVATE, "")
		if errors.Is(err, unix.EINVAL) { // Nothing is mounted there.
			return nil
		}
		if err == nil {
			err = unix.Unmount(s.Dir, unix.MNT_DETACH)
		}
		if err != nil {
			return err
		}
	}
}

// mount opens the path again, because a descriptor is of no use among another process's mounts.
func (p pin) mount(target string) error {
	source, err := os.OpenFile(p.Path, unix.O_PATH, 0)
	if err != nil {
		return err
	}
	defer source.Close()
	if device, inode, err := identify(source); err != nil || device != p.Device || inode != p.Inode {
		return errors.Join(errors.New("it was replaced while it was being mounted"), err)
	}
	if info, statErr := source.Stat(); statErr == nil && info.IsDir() {
		err = os.Mkdir(target, 0o700)
	} else {
		err = os.WriteFile(target, nil, 0o600)
	}
	if err != nil {
		return err
	}
	return unix.Mount(fmt.Sprint("/proc/self/fd/", source.Fd()), target, "", unix.MS_BIND|unix.MS_REC, "")
}

// openWithoutLinks returns a handle on a file, if the kernel confirms that it is at this very path.
func openWithoutLinks(path string) (*os.File, error) {
	file, err := os.OpenFile(path, unix.O_PATH, 0)
	if err != nil {
		return nil, err
	}
	if found, err := os.Readlink(fmt.Sprint("/proc/self/fd/", file.Fd())); found != path {
		file.Close()
		return nil, cmp.Or(err, errors.New("a part of the path has been replaced by a link"))
	}
	return file, nil
}
