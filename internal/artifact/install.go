package artifact

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/troupe/troupe/internal/allocdir"
)

// inspect refuses a download that is over a limit, or that holds anything but
// files, directories and links that stay inside it.
func (c Config) inspect(staged string) error {
	info, err := os.Lstat(staged)
	if err != nil {
		return refuse(`it is neither an archive nor a repository, so it makes no directory; use mode = "any" or "file"`)
	}
	if err := c.measure(staged); err != nil || info.Mode().IsRegular() {
		return err
	}
	if !info.IsDir() {
		return refuse("it is neither a file nor a directory")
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
			return refuse("%s is not a file, a directory or a link", path)
		}
		_, err = root.Stat(path)
		if filepath.IsAbs(target) || !filepath.IsLocal(filepath.Join(filepath.Dir(path), target)) || err != nil && !errors.Is(err, fs.ErrNotExist) {
			return refuse("the link %s leads outside the artifact, to %s", path, target)
		}
		return nil
	})
}

// install copies a staged file or tree to its destination. Files there of the
// same names are replaced, each in one step, and others are kept.
func install(ctx context.Context, staged string, task allocdir.Task, destination string, owner allocdir.Owner) error {
	entries, err := os.ReadDir(staged)
	isFile := err != nil
	directory := destination
	if isFile {
		directory = filepath.Dir(destination)
	}
	dir, err := task.MakeDir(directory, owner)
	if err != nil {
		return err
	}
	defer dir.Close()
	if isFile {
		return installFile(staged, dir, filepath.Base(destination), owner)
	}
	for _, entry := range entries {
		from := filepath.Join(staged, entry.Name())
		switch {
		case ctx.Err() != nil:
			err = context.Cause(ctx)
		case entry.IsDir():
			err = install(ctx, from, task, filepath.Join(destination, entry.Name()), owner)
		default:
			err = installFile(from, dir, entry.Name(), owner)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func installFile(from string, dir *os.Root, name string, owner allocdir.Owner) error {
	if info, err := dir.Lstat(name); err == nil && info.IsDir() {
		return refuse("%s is a directory, and the artifact has a file in its place", name)
	}
	draft := ".troupe-" + rand.Text()
	target, err := os.Readlink(from)
	if err == nil {
		err = dir.Symlink(target, draft)
	} else {
		err = copyFile(from, dir, draft, owner)
	}
	if err == nil {
		err = dir.Rename(draft, name)
	}
	if err != nil {
		_ = dir.Remove(draft) // it may not exist
		return fmt.Errorf("write %s: %w", name, err)
	}
	return nil
}

// copyFile keeps the permissions, but never a set-id bit.
func copyFile(from string, dir *os.Root, name string, owner allocdir.Owner) error {
	in, err := os.Open(from)
	if err != nil {
		return err
	}
	defer in.Close()
	info, err := in.Stat()
	if err != nil {
		return err
	}
	out, err := dir.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	if _, err = io.Copy(out, in); err == nil && owner.UID != os.Geteuid() {
		err = out.Chown(owner.UID, owner.GID)
	}
	return errors.Join(err, out.Chmod(info.Mode().Perm()), out.Close())
}
