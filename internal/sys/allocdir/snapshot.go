package allocdir

import (
	"archive/tar"
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"github.com/troupe/troupe/driver"
	"github.com/troupe/troupe/messages"
)

// A snapshot is the tar in which sticky data goes from one node to another, in Nomad's format. It has
// alloc/data and each task's local/, under those names. If the sender fails halfway, it adds a file that says why.

const (
	// A snapshot is unpacked in the first of these, which gets the second name once it is whole and on disk.
	// That one stays, emptied, to show that the data has arrived.
	receivingDir = ReservedPrefix + "receiving"
	receivedDir  = ReservedPrefix + "received"

	maxSnapshotPath = 4096
	// entryCost is the disk space that an entry counts for, besides its content.
	entryCost = 4096
)

// ErrSnapshot marks a snapshot that is not to be used, however often it is sent.
var ErrSnapshot = errors.New("the snapshot is refused")

func errorMarker(id string) string { return "NOMAD-" + id + "-ERROR.log" }

// WriteSnapshot writes the allocation's sticky data. It follows no link, and leaves out
// hard links to secrets and all but files, directories and symbolic links.
func (a Alloc) WriteSnapshot(w io.Writer) error {
	archive := tar.NewWriter(w)
	tasks, err := a.taskNames()
	if err == nil {
		err = a.addTree(archive, shared, "data")
	}
	for _, task := range tasks {
		if err == nil {
			err = a.addTree(archive, task, "local")
		}
	}
	if err == nil {
		return archive.Close()
	}
	// If this fails too, the archive breaks off, which the receiver notices as well.
	if archive.WriteHeader(&tar.Header{Name: errorMarker(a.id), Mode: 0o666, Size: int64(len(err.Error()))}) == nil {
		_, _ = io.WriteString(archive, err.Error())
		_ = archive.Close()
	}
	return err
}

func (a Alloc) addTree(archive *tar.Writer, parent, name string) error {
	type level struct {
		dir  fs.FileInfo
		path string
	}
	var above []level
	var failed error
	return treeWalk{op: "read", visit: func(dir *os.Root, entry fs.FileInfo) (bool, error) {
		here, err := dir.Stat(".")
		if failed != nil || err != nil {
			return false, err
		}
		for len(above) > 0 && !os.SameFile(above[len(above)-1].dir, here) {
			above = above[:len(above)-1]
		}
		path := parent + "/" + name
		if len(above) > 0 {
			path = above[len(above)-1].path + "/" + entry.Name()
		} else if !entry.IsDir() || entry.Name() != name { // A task has put something else in its place.
			return false, nil
		}
		if entry.IsDir() {
			above = append(above, level{entry, path})
		}
		failed = ignoreSkipped(a.addEntry(archive, dir, entry, path))
		return true, failed
	}}.walkIn(a, parent, name)
}

func (a Alloc) addEntry(archive *tar.Writer, dir *os.Root, entry fs.FileInfo, path string) (err error) {
	header := &tar.Header{Name: path}
	var content *os.File
	switch entry.Mode().Type() {
	case fs.ModeDir:
		header.Typeflag = tar.TypeDir
	case fs.ModeSymlink:
		header.Typeflag = tar.TypeSymlink
		header.Linkname, err = dir.Readlink(entry.Name())
	case 0:
		if content, err = a.OpenPublic(dir, entry.Name()); errors.Is(err, ErrSecret) {
			return nil
		} else if err != nil {
			return err
		}
		defer content.Close()
		if entry, err = content.Stat(); err == nil {
			header.Typeflag, header.Size = tar.TypeReg, entry.Size()
		}
	default:
		return nil
	}
	if err != nil {
		return err
	}
	stat := entry.Sys().(*syscall.Stat_t)
	header.Mode, header.Uid, header.Gid, header.ModTime = int64(stat.Mode&0o7777), int(stat.Uid), int(stat.Gid), entry.ModTime()
	if err = archive.WriteHeader(header); err == nil && content != nil {
		_, err = io.CopyN(archive, content, header.Size)
	}
	return err
}

// Receive unpacks the snapshot of another node's allocation out of the tasks' sight, unless a whole one
// is there already. Only then does it call open. It keeps what belongs to these tasks, and after an error
// nothing. Call it after [Alloc.Prepare], and then call [Alloc.InheritReceived].
func (a Alloc) Receive(from messages.AllocID, tasks []string, open func() (io.ReadCloser, error)) error {
	staging, whole := filepath.Join(a.Path(), receivingDir), filepath.Join(a.Path(), receivedDir)
	if _, err := os.Lstat(whole); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := cmp.Or(RemoveAll(staging), os.Mkdir(staging, 0o700)); err != nil {
		return err
	}
	defer func() { _ = RemoveAll(staging) }() // What stays goes with the next attempt, or with the allocation.
	top, err := os.Open(staging)
	if err != nil {
		return err
	}
	defer top.Close()
	var disk syscall.Statfs_t
	if err := syscall.Fstatfs(int(top.Fd()), &disk); err != nil {
		return err
	}
	snapshot, err := open()
	if err != nil {
		return err
	}
	defer snapshot.Close()

	u := unpacker{staging: staging, marker: errorMarker(string(from)), tasks: tasks, trees: map[string]*os.Root{}}
	u.room = int64(disk.Bavail) * int64(disk.Bsize) / 10 * 9 //nolint:unconvert // Its type differs between systems.
	if err := u.unpack(tar.NewReader(snapshot)); err != nil {
		return err
	}
	if err := SyncFilesystem(top); err != nil {
		return err
	}
	return SyncedRename(staging, whole)
}

// InheritReceived is [Alloc.Inherit] for what [Alloc.Receive] has unpacked.
func (a Alloc) InheritReceived() error { return a.Inherit(Alloc{Dir(a.Path()), receivedDir}) }

// unpacker trusts nothing in a snapshot. Each tree is a root of its own, so that no name or link leads out of it.
type unpacker struct {
	staging, marker string
	tasks           []string
	room            int64 // leaves a tenth of the free space to the node's other allocations
	trees           map[string]*os.Root
}

func (u *unpacker) unpack(archive *tar.Reader) error {
	defer func() {
		for _, tree := range u.trees {
			tree.Close()
		}
	}()
	for {
		header, err := archive.Next()
		switch {
		case errors.Is(err, io.EOF):
			return nil
		case errors.Is(err, tar.ErrHeader):
			return fmt.Errorf("%w: it is not a tar archive", ErrSnapshot)
		case err != nil:
			return err
		case header.Name == u.marker:
			reason, _ := io.ReadAll(io.LimitReader(archive, 512))
			return fmt.Errorf("the sender has failed: %q", reason)
		case header.Size > u.room-entryCost:
			return fmt.Errorf("%w: it would take more than nine tenths of the free disk space", ErrSnapshot)
		}
		u.room -= max(header.Size, 0) + entryCost
		// An error of the disk or of the connection is the only kind that is not the entry's own.
		source := &watchedReader{Reader: archive}
		if err := u.add(header, source); source.err != nil || driver.IsNodeTrouble(err) {
			return err
		} else if err != nil {
			return fmt.Errorf("%w: its entry %.200q: %w", ErrSnapshot, header.Name, cmp.Or(errors.Unwrap(err), err))
		}
	}
}

// watchedReader tells a failure to read from one to write.
type watchedReader struct {
	io.Reader
	err error
}

func (r *watchedReader) Read(p []byte) (int, error) {
	n, err := r.Reader.Read(p)
	if !errors.Is(err, io.EOF) {
		r.err = err
	}
	return n, err
}

func (u *unpacker) add(header *tar.Header, content io.Reader) error {
	if !filepath.IsLocal(header.Name) || len(header.Name) > maxSnapshotPath {
		return ErrEscapes
	}
	parts := split(filepath.Clean(header.Name))
	if len(parts) < 2 || (parts[0] != shared || parts[1] != "data") && (!slices.Contains(u.tasks, parts[0]) || parts[1] != "local") {
		return nil
	}
	// Owners are kept until a task's directory is prepared, which gives the files to its user.
	owner := self
	if self.UID == 0 {
		owner = Owner{UID: max(header.Uid, 0), GID: max(header.Gid, 0)}
	}
	tree, err := u.tree(parts[0], parts[1])
	if err != nil {
		return err
	}
	name, mode := filepath.Join(".", filepath.Join(parts[2:]...)), header.FileInfo().Mode()
	if err := tree.MkdirAll(filepath.Dir(name), 0o755); err != nil {
		return err
	}
	switch header.Typeflag {
	case tar.TypeDir:
		if name == "." && parts[0] != shared {
			err = u.noteFormerOwner(parts[0], owner, mode)
		}
		return cmp.Or(err, tree.MkdirAll(name, 0o700), tree.Lchown(name, owner.UID, owner.GID), tree.Chmod(name, mode&(fs.ModePerm|fs.ModeSticky|fs.ModeSetgid)|0o700))
	case tar.TypeSymlink:
		return cmp.Or(tree.Symlink(header.Linkname, name), tree.Lchown(name, owner.UID, owner.GID))
	case tar.TypeReg: // Without set-id bits, or the sender could plant a program that runs as any user.
		return cmp.Or(Create(tree, name, content, mode.Perm(), owner, false), tree.Chtimes(name, time.Time{}, header.ModTime))
	}
	return nil
}

func (u *unpacker) tree(parent, name string) (_ *os.Root, err error) {
	if path := filepath.Join(u.staging, parent, name); u.trees[parent] == nil {
		if err := os.MkdirAll(path, 0o700); err != nil {
			return nil, err
		}
		tree, err := os.OpenRoot(path)
		if err != nil {
			return nil, err
		}
		u.trees[parent] = tree
	}
	return u.trees[parent], nil
}

// noteFormerOwner makes a task's directory say whose the data was. A local/ that is open to all,
// as Nomad's always is, says nothing about that.
func (u *unpacker) noteFormerOwner(task string, owner Owner, local fs.FileMode) error {
	path := filepath.Join(u.staging, task)
	if local.Perm() == 0o777 {
		return os.Chmod(path, foreignMode)
	}
	return os.Lchown(path, owner.UID, owner.GID)
}
