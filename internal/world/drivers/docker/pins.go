package docker

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"syscall"

	"github.com/troupe/troupe/driver"
	"github.com/troupe/troupe/internal/sys/allocdir"
)

// The engine takes a mount's source by its path, and follows the links that are there by then.
// So a source that a task could replace is opened here, and mounted where no task can write: it
// is pinned. The engine gets the path of the pin. A run's pins stay as long as its container,
// since the engine mounts them again for docker cp.

// pinSet is the pins of one run, which are the entries 0, 1 and so on of a tmpfs at Dir.
type pinSet struct {
	Dir  string
	Pins []pin
}

// pin names a file that the agent holds open.
type pin struct {
	Path          string
	Device, Inode uint64
}

func (s pinSet) path(i int) string { return filepath.Join(s.Dir, strconv.Itoa(i)) }

// ownerSuffix ends the name of the file, beside a run's pins, that has the run's id.
const ownerSuffix = ".run"

func (d *Driver) pinsDir() string { return filepath.Join(d.config.StateDir, "mounts") }

func (d *Driver) pinSet(id driver.ID) pinSet {
	return pinSet{Dir: filepath.Join(d.pinsDir(), d.name(id))}
}

// pinSources has the last word on a container's bind mounts, and points them to their pins.
func (d *Driver) pinSources(ctx context.Context, task *driver.Task, c taskConfig, spec *containerSpec) error {
	dir := allocdir.TaskAt(task.Dir)
	// To replace local/ or secrets/, a task must own the directory above, or have mounted it.
	nested := slices.ContainsFunc(spec.mounts, func(m taskMount) bool { return m.nested })
	if owner, err := dir.Owner(); err == nil && owner.Foreign && len(c.Volumes)+len(c.Mounts) == 0 && !nested {
		return nil
	}
	set := d.pinSet(task.ID)
	for i := range spec.mounts {
		m := &spec.mounts[i]
		if m.Type != "bind" || m.granted && !m.nested || m.Source == task.Dir || m.Source == task.SharedDir {
			continue
		}
		source, resolved, err := (*os.File)(nil), m.Source, allocdir.ErrEscapes
		if m.nested {
			if source, err = openWithoutLinks(m.Source); err != nil {
				return driver.Fatal(fmt.Errorf("mount %s at %s: %w", m.written, m.Target, err))
			}
		} else if inAllocation(task, m.Source) {
			source, resolved, err = dir.OpenSource(m.Source, m.short != "")
		}
		if err != nil {
			if err := d.config.sourceError(*m, err); err != nil {
				return driver.Fatal(err)
			}
			continue
		}
		defer source.Close() // Until then, no other file can get its number.
		p := pin{Path: resolved}
		if p.Device, p.Inode, err = identify(source); err != nil {
			return err
		}
		m.Source, set.Pins = set.path(len(set.Pins)), append(set.Pins, p)
	}
	if len(set.Pins) == 0 {
		return nil
	}
	owner, _ := json.Marshal(task.ID)
	err := os.MkdirAll(d.pinsDir(), 0o700)
	if err == nil {
		err = errors.Join(os.WriteFile(set.Dir+ownerSuffix, owner, 0o600), os.MkdirAll(set.Dir, 0o700))
	}
	if err != nil {
		return driver.NodeTrouble(err)
	}
	if err := d.applyPins(ctx, task.ID, set); err != nil {
		return fmt.Errorf("prepare the container's mounts: %w", err)
	}
	return nil
}

func identify(file *os.File) (device, inode uint64, err error) {
	info, err := file.Stat()
	if err != nil {
		return 0, 0, err
	}
	stat := info.Sys().(*syscall.Stat_t)
	return uint64(stat.Dev), stat.Ino, nil //nolint:unconvert // Its type differs between systems.
}

// applyPins replaces a run's pins. If the agent may not mount, the engine runs a helper that may.
func (d *Driver) applyPins(ctx context.Context, id driver.ID, set pinSet) error {
	if err := set.apply(); !errors.Is(err, fs.ErrPermission) {
		return err
	}
	request, _ := json.Marshal(set)
	spec, err := d.helperSpec(id, string(request))
	if err != nil {
		return err
	}
	host := &spec.HostConfig
	host.PidMode, host.Init, host.SecurityOpt = "host", new(false), append(host.SecurityOpt, "apparmor=unconfined")
	host.CapDrop, host.CapAdd = []string{"ALL"}, []string{"SYS_ADMIN", "SYS_CHROOT", "SYS_PTRACE", "DAC_OVERRIDE"}
	helper, err := d.runHelper(ctx, id, spec)
	if err == nil {
		helper.release()
	}
	return err
}

// unpin removes a run's pins, if it has any.
func (d *Driver) unpin(ctx context.Context, id driver.ID) error {
	set := d.pinSet(id)
	err := allocdir.RemoveAll(set.Dir) // It never enters a mount.
	if errors.Is(err, syscall.EBUSY) {
		if err = d.applyPins(ctx, id, set); err == nil {
			err = allocdir.RemoveAll(set.Dir)
		}
	}
	if err := allocdir.IgnoreNotExist(err); err != nil {
		return fmt.Errorf("remove the container's mounts: %w", err)
	}
	return allocdir.IgnoreNotExist(os.Remove(set.Dir + ownerSuffix))
}

// pinnedRuns lists the runs that have pins. Their containers may be gone, or never have been made.
func (d *Driver) pinnedRuns() (ids []driver.ID) {
	entries, _ := os.ReadDir(d.pinsDir()) // It is made for the first pin.
	for _, entry := range entries {
		var id driver.ID
		if text, err := os.ReadFile(filepath.Join(d.pinsDir(), entry.Name())); err == nil && json.Unmarshal(text, &id) == nil {
			ids = append(ids, id)
		}
	}
	return ids
}
