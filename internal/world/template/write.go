package template

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strconv"
	"syscall"

	"github.com/troupe/troupe/driver"
	"github.com/troupe/troupe/internal/sys/allocdir"
	"github.com/troupe/troupe/internal/world/template/renderer"
	"github.com/troupe/troupe/messages/effect"
)

func checkPerms(perms uint32) error {
	if perms&^0o1777 != 0 {
		return driver.Fatal(fmt.Errorf("mode %04o is refused; use one without the setuid and setgid bits", perms))
	}
	return nil
}

func (s *scope) revOf(output []byte) effect.Rev {
	return effect.Rev(s.hash("output", string(output)))
}

// write puts a complete render in place.
func (s *scope) write(t effect.RenderTemplate, outcome renderer.Outcome, inputs effect.Rev) (effect.File, error) {
	dir, spec := s.config.Dir.Task(s.render.Task), t.Template
	taskOwner, err := allocdir.OwnerOf(s.render.Traits, s.render.User)
	if err != nil {
		return effect.File{}, err
	}
	owner := taskOwner
	if spec.UID != nil {
		owner.UID = *spec.UID
	}
	if spec.GID != nil {
		owner.GID = *spec.GID
	}
	content, rev := outcome.Output, s.revOf(outcome.Output)
	changed := t.Have.Rev != "" && t.Have.Inputs != inputs && t.Have.Rev != rev
	if changed && len(outcome.Writes) == 0 { // The common case does not need the old file.
		if err := replace(dir, spec.Destination, content, spec.Perms, owner); err != nil {
			return effect.File{}, err
		}
		return effect.File{Rev: rev, Inputs: inputs}, nil
	}
	dir.CleanUpWrite(spec.Destination) // The file may not be written again.
	old, readErr := dir.ReadFile(spec.Destination, renderer.MaxOutput)
	if readErr == nil && t.Have.Inputs == inputs && t.Have.Rev == s.revOf(old) {
		content, rev = old, t.Have.Rev
	} else {
		for _, extra := range outcome.Writes {
			if err := writeToFile(dir, extra, taskOwner); err != nil {
				return effect.File{}, fmt.Errorf("writeToFile %s: %w", s.job.Mask(extra.Path), withoutPath(err))
			}
		}
	}
	if readErr != nil || !bytes.Equal(old, content) || !hasModeAndOwner(dir, spec.Destination, spec.Perms, owner) {
		if err := replace(dir, spec.Destination, content, spec.Perms, owner); err != nil {
			return effect.File{}, err
		}
	}
	return effect.File{Rev: rev, Inputs: inputs}, nil
}

func hasModeAndOwner(dir allocdir.Task, path string, perms uint32, owner allocdir.Owner) bool {
	info, err := dir.Stat(path)
	if err != nil {
		return false
	}
	stat, ok := info.Sys().(*syscall.Stat_t)
	return ok && info.Mode() == fs.FileMode(perms).Perm() && int(stat.Uid) == owner.UID && int(stat.Gid) == owner.GID
}

func replace(dir allocdir.Task, path string, content []byte, perms uint32, owner allocdir.Owner) error {
	err := dir.WriteFile(path, content, fs.FileMode(perms).Perm(), owner)
	if errors.Is(err, syscall.EPERM) && os.Geteuid() != 0 {
		return driver.Fatal(fmt.Errorf("only an agent that runs as root can give a file to uid %d and gid %d", owner.UID, owner.GID))
	}
	return err
}

// writeToFile carries out the template function of that name, under the rules of a destination.
func writeToFile(dir allocdir.Task, w renderer.Write, owner allocdir.Owner) error {
	if err := checkPerms(w.Perms); err != nil {
		return err
	}
	if w.User != "" || w.Group != "" {
		spec := cmp.Or(w.User, strconv.Itoa(owner.UID))
		if w.Group != "" {
			spec += ":" + w.Group
		}
		account, err := allocdir.LookupAccount(spec)
		if driver.IsNodeTrouble(err) {
			return err
		} else if err != nil {
			return driver.Fatal(errors.New("its user or group does not exist on this machine"))
		}
		owner.UID, owner.GID = account.UID, account.GID
	}
	content := []byte(w.Content)
	if w.Append {
		old, err := dir.ReadFile(w.Path, renderer.MaxOutput)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		content = append(old, content...)
	}
	return replace(dir, w.Path, content, w.Perms, owner)
}
