package usage

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"

	"github.com/troupe/troupe/internal/sys/proctab"
)

func readHost(allocDir string) (Host, error) {
	var uptime unix.Timespec
	memory, memoryErr := readMemory()
	disks, allocDisk, disksErr := readDisks(allocDir)
	cores, coresErr := readCores()
	if err := errors.Join(memoryErr, disksErr, coresErr, unix.ClockGettime(unix.CLOCK_BOOTTIME, &uptime)); err != nil {
		return Host{}, fmt.Errorf("measure the host: %w", err)
	}
	return Host{Memory: memory, Cores: cores, Disks: disks, AllocDisk: allocDisk, Uptime: time.Duration(uptime.Nano()), At: time.Now()}, nil
}

func readMemory() (Memory, error) {
	kiB, err := proctab.ReadCounters("/proc/meminfo")
	total, available := kiB["MemTotal"]<<10, kiB["MemAvailable"]<<10
	return Memory{Total: total, Available: available, Used: total - min(available, total), Free: kiB["MemFree"] << 10}, err
}

// readCores returns the cores in the order of their ids.
func readCores() (cores []Core, err error) {
	proc, err := procfs.NewDefaultFS()
	if err != nil {
		return nil, err
	}
	stat, err := proc.Stat()
	seconds := func(s float64) time.Duration { return time.Duration(s * float64(time.Second)).Round(time.Millisecond) }
	for _, id := range slices.Sorted(maps.Keys(stat.CPU)) {
		c := stat.CPU[id]
		cores = append(cores, Core{
			ID: int(id), UserTime: seconds(c.User + c.Nice), SystemTime: seconds(c.System + c.IRQ + c.SoftIRQ), IdleTime: seconds(c.Idle + c.Iowait),
		})
	}
	return cores, err
}

// readDisks leaves out file systems that have no device. So it never waits for a network's.
func readDisks(allocDir string) (disks []Disk, alloc Disk, err error) {
	mounts, mountsErr := os.ReadFile("/proc/self/mounts")
	kinds, kindsErr := os.ReadFile("/proc/filesystems")
	resolved, err := filepath.EvalSymlinks(allocDir)
	if errors.Is(err, fs.ErrNotExist) { // The first allocation makes it.
		resolved, err = filepath.EvalSymlinks(filepath.Dir(allocDir))
	}
	if err := errors.Join(mountsErr, kindsErr, err); err != nil {
		return nil, alloc, err
	}
	for line := range strings.Lines(string(mounts)) {
		fields := strings.Fields(line)
		if len(fields) < 3 {
			continue
		}
		disk, kind := Disk{Device: unescape(fields[0]), Mountpoint: unescape(fields[1])}, fields[2]
		if len(disk.Mountpoint) >= len(alloc.Mountpoint) && strings.HasPrefix(resolved+"/", strings.TrimSuffix(disk.Mountpoint, "/")+"/") {
			alloc = disk
		}
		// The kernel lists the other kinds after the word nodev, and ZFS among them.
		onDevice := kind == "zfs" || strings.Contains("\n"+string(kinds), "\n\t"+kind+"\n")
		if onDevice && !slices.ContainsFunc(disks, func(d Disk) bool { return d.Device == disk.Device }) && disk.read(disk.Mountpoint) == nil {
			disks = append(disks, disk)
		}
	}
	err = alloc.read(resolved)
	return disks, alloc, err
}

// unescape undoes the octal escapes in the table of mounts.
func unescape(field string) string {
	if plain, err := strconv.Unquote(`"` + strings.ReplaceAll(field, `"`, `\"`) + `"`); err == nil {
		return plain
	}
	return field
}

func (d *Disk) read(path string) error {
	var stat unix.Statfs_t
	if err := unix.Statfs(path, &stat); err != nil {
		return &fs.PathError{Op: "statfs", Path: path, Err: err}
	}
	block := uint64(stat.Bsize)
	d.Size, d.Used, d.Available = stat.Blocks*block, (stat.Blocks-stat.Bfree)*block, stat.Bavail*block
	d.Inodes, d.InodesUsed = stat.Files, stat.Files-min(stat.Ffree, stat.Files)
	return nil
}
