package allocdir

import (
	"archive/tar"
	"bytes"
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
	p := packer{alloc: a, archive: archive}
	tasks, err := a.taskNames()
	if err == nil {
		_, err = p.addTree(shared, "data")
	}
	for _, task := range tasks {
		if err == nil {
			_, err = p.addTree(task, "local")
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

// packer adds an allocation's files to an archive. With a prefix it makes a backup, while tasks may change them.
type packer struct {
	alloc   Alloc
	archive *tar.Writer
	prefix  string
}

// addTree holds the tree open, so that it can be moved meanwhile. It reports false if there is
// none, or if a task has put something else in its place.
func (p packer) addTree(parent, name string) (found bool, err error) {
	tree, err := p.alloc.open(parent, name)
	if err != nil {
		return false, ignoreSkipped(err)
	}
	defer tree.Close()
	top, err := tree.Stat(".")
	if err != nil {
		return true, err
	}
	type level struct {
		dir  fs.FileInfo
		path string
	}
	above := []level{{top, parent + "/" + name}}
	var failed error
	walk := treeWalk{op: "read", visit: func(dir *os.Root, entry fs.FileInfo) (bool, error) {
		here, err := dir.Stat(".")
		if failed != nil || err != nil {
			return false, err
		}
		at := slices.IndexFunc(above, func(l level) bool { return os.SameFile(l.dir, here) })
		if at < 0 { // A task has replaced the latest directory before the walk entered it.
			at = len(above) - 1
		}
		above, above[at].dir = above[:at+1], here
		path := above[at].path + "/" + entry.Name()
		if entry.IsDir() {
			above = append(above, level{entry, path})
		}
		failed = ignoreSkipped(p.addEntry(dir, entry, path))
		return true, failed
	}}
	names, err := ListNames(tree)
	err = cmp.Or(IgnoreNotExist(err), p.addEntry(tree, top, above[0].path))
	for i := 0; i < len(names) && err == nil; i++ {
		err = walk.walk(tree, names[i])
	}
	return true, err
}

func (p packer) addEntry(dir *os.Root, entry fs.FileInfo, path string) (err error) {
	if p.prefix != "" && len(path) > maxSnapshotPath { // It would spoil the whole backup.
		return syscall.ENAMETOOLONG
	}
	header := &tar.Header{Name: p.prefix + path}
	var content *os.File
	switch entry.Mode().Type() {
	case fs.ModeDir:
		header.Typeflag = tar.TypeDir
	case fs.ModeSymlink:
		header.Typeflag = tar.TypeSymlink
		header.Linkname, err = dir.Readlink(entry.Name())
	case 0:
		if content, err = p.alloc.OpenPublic(dir, entry.Name()); errors.Is(err, ErrSecret) {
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
	if err = p.archive.WriteHeader(header); err != nil || content == nil {
		return err
	}
	// A file that shrinks meanwhile is filled up, as tar does it.
	_, err = io.CopyN(p.archive, io.MultiReader(content, zeros{}), header.Size)
	return err
}

type zeros struct{}

func (zeros) Read(p []byte) (int, error) {
	clear(p)
	return len(p), nil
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

	u := unpacker{staging: staging, marker: errorMarker(string(from)), wants: func(task string) bool { return slices.Contains(tasks, task) }}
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
	wants           func(task string) bool
	room            int64 // leaves a tenth of the free space to the node's other allocations
	trees           map[string]*os.Root
}

// Entries is a tar.Reader, or a part of one.
type Entries interface {
	Next() (*tar.Header, error)
	io.Reader
}

func (u *unpacker) unpack(archive Entries) error {
	u.trees = map[string]*os.Root{}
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
		case header.Name == u.marker && u.marker != "":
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
	if len(parts) < 2 || (parts[0] != shared || parts[1] != "data") && (!u.wants(parts[0]) || parts[1] != "local") {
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
		return cmp.Or(Create(tree, name, sparse{content}, mode.Perm(), owner, false), tree.Chtimes(name, time.Time{}, header.ModTime))
	}
	return nil
}

// sparse is copied to a new file with holes for its runs of zeros, as an archive spells out those of the original.
type sparse struct{ io.Reader }

func (s sparse) WriteTo(w io.Writer) (size int64, err error) {
	file, ok := w.(*os.File)
	if !ok {
		return io.Copy(w, s.Reader)
	}
	size, err = io.Copy(&holeWriter{file: file}, s.Reader)
	return size, cmp.Or(err, file.Truncate(size))
}

type holeWriter struct {
	file *os.File
	at   int64
}

func (h *holeWriter) Write(p []byte) (_ int, err error) {
	if bytes.Count(p, []byte{0}) < len(p) {
		_, err = h.file.WriteAt(p, h.at)
	}
	h.at += int64(len(p))
	return len(p), err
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
