package artifact

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"os"
	"path/filepath"

	"github.com/troupe/troupe/internal/sys/allocdir"
	"github.com/troupe/troupe/messages"
)

// validate refuses a download that is over a limit, or that holds anything but
// files, directories and links that stay inside it.
func (c Config) validate(staged string) error {
	info, err := os.Lstat(staged)
	if err != nil {
		return permanentf(`it is neither an archive nor a repository, so it makes no directory; use mode = "any" or "file"`)
	}
	if err := c.checkSize(staged); err != nil || info.Mode().IsRegular() {
		return err
	}
	if !info.IsDir() {
		return permanentf("it is neither a file nor a directory")
	}
	root, err := os.OpenRoot(staged)
	if err != nil {
		return err
	}
	defer root.Close()
	return fs.WalkDir(root.FS(), ".", func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() || entry.Type().IsRegular() {
			return err
		}
		target, err := root.Readlink(path)
		if err != nil {
			return permanentf("%s is not a file, a directory or a link", path)
		}
		_, err = root.Stat(path)
		if !staysInside(path, target) || err != nil && !errors.Is(err, fs.ErrNotExist) {
			return permanentf("the link %s leads outside the artifact, to %s; make it relative, or unpack in the task with archive = false", path, target)
		}
		return nil
	})
}

// staysInside reports whether a link's target, as it is written, lies inside the artifact.
func staysInside(link, target string) bool {
	return !filepath.IsAbs(target) && filepath.IsLocal(filepath.Join(filepath.Dir(link), target))
}

// maxSyncEach is the most files and directories that are synced one by one. For more, the
// whole file system is synced, which also waits for what other programs have written.
const maxSyncEach = 16

// installer copies a download into a task's directory, and syncs it to disk.
type installer struct {
	task  allocdir.Task
	alloc allocdir.Alloc
	owner allocdir.Owner
	temp  string // a file's name until it is complete

	syncEach bool
}

// tempName is the same in every attempt, so that the next removes what a crash has left.
func tempName(task messages.TaskRef) string {
	sum := sha256.Sum256([]byte(task.Name))
	return fmt.Sprintf("%sartifact-%x", allocdir.ReservedPrefix, sum[:8])
}

// install copies a staged file or tree to its destination. Existing files with the
// same names are replaced atomically, and others are kept.
func (in installer) install(ctx context.Context, staged, destination string) error {
	top, err := os.Open(in.alloc.Path())
	if err != nil {
		return err
	}
	defer top.Close()
	in.syncEach = Config{MaxFiles: maxSyncEach, MaxSize: math.MaxInt64}.checkSize(staged) == nil
	if info, _ := os.Lstat(staged); info != nil && info.IsDir() {
		err = in.copyTree(ctx, staged, destination, nil)
	} else {
		err = in.inDir(filepath.Dir(destination), func(dir *os.Root) error { return in.installFile(staged, dir, filepath.Base(destination)) })
	}
	if err != nil {
		return err
	}
	if !in.syncEach {
		// Delete the staged copy first, so that it is not synced too.
		return errors.Join(os.RemoveAll(in.task.StagingPath()), allocdir.SyncFilesystem(top))
	}
	// The directories on the way to the destination may be new too.
	for dir := filepath.Dir(destination); len(dir) > len(top.Name()); dir = filepath.Dir(dir) {
		if err := in.inDir(dir, func(*os.Root) error { return nil }); err != nil {
			return err
		}
	}
	return errors.Join(allocdir.SyncDir(top.Name()), allocdir.SyncDir(filepath.Dir(top.Name())))
}

// inDir makes a directory if it is missing, and lets fill write there.
func (in installer) inDir(path string, fill func(*os.Root) error) error {
	dir, err := in.task.MakeDir(path, in.owner)
	if err != nil {
		return err
	}
	defer dir.Close()
	if err := fill(dir); err != nil || !in.syncEach {
		return err
	}
	return allocdir.SyncRoot(dir)
}

// copyTree gives the directory the mode and the time in like, unless that is nil.
func (in installer) copyTree(ctx context.Context, staged, destination string, like fs.FileInfo) error {
	entries, err := os.ReadDir(staged)
	if err != nil {
		return err
	}
	return in.inDir(destination, func(dir *os.Root) (err error) {
		for _, entry := range entries {
			from := filepath.Join(staged, entry.Name())
			switch {
			case ctx.Err() != nil:
				err = context.Cause(ctx)
			case entry.IsDir():
				var info fs.FileInfo // One that is there already, such as secrets/, stays as it is.
				if _, err = dir.Lstat(entry.Name()); err != nil {
					info, err = entry.Info()
				}
				if err == nil {
					err = in.copyTree(ctx, from, filepath.Join(destination, entry.Name()), info)
				}
			default:
				err = in.installFile(from, dir, entry.Name())
			}
			if err != nil {
				return err
			}
		}
		if like == nil {
			return nil
		}
		return errors.Join(dir.Chmod(".", like.Mode()&dirModeBits), setTime(dir, ".", like.ModTime()))
	})
}

// installFile copies a file or a link.
func (in installer) installFile(from string, dir *os.Root, name string) error {
	if info, err := dir.Lstat(name); err == nil && info.IsDir() {
		return permanentf("%s is a directory, and the artifact has a file in its place", name)
	}
	_ = dir.Remove(in.temp) // If it stays, the next step fails.
	target, err := os.Readlink(from)
	if err == nil {
		if err = dir.Symlink(target, in.temp); err == nil && os.Geteuid() == 0 {
			err = dir.Lchown(in.temp, in.owner.UID, in.owner.GID)
		}
	} else {
		err = in.copyFile(from, dir)
	}
	if err == nil {
		err = dir.Rename(in.temp, name)
	}
	if err != nil {
		_ = dir.Remove(in.temp) // it may not exist
		return fmt.Errorf("write %s: %w", name, err)
	}
	return nil
}

// copyFile writes the temporary file. It keeps the time and the permissions, but never a set-id bit.
func (in installer) copyFile(from string, dir *os.Root) error {
	source, err := os.Open(from)
	if err != nil {
		return err
	}
	defer source.Close()
	info, err := source.Stat()
	if err != nil {
		return err
	}
	if err := allocdir.Create(dir, in.temp, source, info.Mode().Perm(), in.owner, in.syncEach); err != nil {
		return err
	}
	return setTime(dir, in.temp, info.ModTime())
}
