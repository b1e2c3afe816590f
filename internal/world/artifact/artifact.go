// Package artifact downloads a task's artifacts over HTTP or git.
//
// go-getter works in a staging directory that no task can reach. What it leaves
// there is checked as a whole, and only then copied in through allocdir.
// An artifact that is reported as fetched is on the disk, and outlasts a power cut.
package artifact

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	getter "github.com/hashicorp/go-getter/v2"

	"github.com/troupe/troupe/internal/state/secret"
	"github.com/troupe/troupe/internal/sys/allocdir"
	"github.com/troupe/troupe/messages/effect"
)

// Config is a node's settings for artifacts.
type Config struct {
	Dir     allocdir.Dir
	Secrets *secret.Store

	// MaxSize is the most bytes, as downloaded and as unpacked. The default is 10 GiB.
	MaxSize int64
	// MaxFiles is the most files and directories. The default is 100,000.
	MaxFiles int
	// Timeout bounds one attempt. The default is 30 minutes.
	Timeout time.Duration
}

// refusal is an error that no retry can mend.
type refusal struct{ error }

func refuse(format string, args ...any) error { return refusal{fmt.Errorf(format, args...)} }

// Fetch makes one attempt at an artifact. The fault is Fatal for a source, a
// destination or contents that are not allowed, and Failed otherwise. Its text
// holds no credential. Calls for one task must not overlap.
func Fetch(ctx context.Context, c Config, e effect.FetchArtifact) effect.Fault {
	c.MaxSize, c.MaxFiles, c.Timeout = cmp.Or(c.MaxSize, 10<<30), cmp.Or(c.MaxFiles, 100_000), cmp.Or(c.Timeout, 30*time.Minute)
	ctx, cancel := context.WithTimeoutCause(ctx, c.Timeout, fmt.Errorf("it took longer than %v (artifact.timeout)", c.Timeout))
	defer cancel()

	credentials := &credentials{keeper: c.Secrets}
	err := c.fetch(ctx, e, credentials)
	if err == nil {
		return effect.Fault{}
	}
	kind := effect.Failed
	if _, refused := errors.AsType[refusal](err); refused || allocdir.IsRefused(err) {
		kind = effect.Fatal
	}
	return effect.Fault{Kind: kind, Text: credentials.redact(fmt.Sprintf("artifact %s: %v", credentials.reveal(e.Artifact.Source), err))}
}

func (c Config) fetch(ctx context.Context, e effect.FetchArtifact, credentials *credentials) error {
	a, task := e.Artifact, c.Dir.Task(e.Task)
	mode, known := map[string]getter.Mode{"": getter.ModeAny, "any": getter.ModeAny, "file": getter.ModeFile, "dir": getter.ModeDir}[a.Mode]
	if !known {
		return refuse("mode %q is not any, file or dir", a.Mode)
	}
	from, err := parseSource(a, credentials)
	if err != nil {
		return err
	}
	destination, err := task.Resolve(cmp.Or(a.Destination, "local"))
	if err != nil {
		return err
	}
	owner, err := task.Owner()
	if err != nil {
		return err
	}
	if !a.Chown {
		owner = allocdir.Owner{UID: os.Geteuid(), GID: os.Getegid()}
	}

	// No task can write to the allocation's top, nobody can browse private/, and
	// what a crash leaves goes with the next attempt or with the allocation.
	staging := task.StagingPath()
	private := filepath.Join(staging, "private")
	if err := errors.Join(os.RemoveAll(staging), os.MkdirAll(private, 0o700)); err != nil {
		return err
	}
	defer os.RemoveAll(staging)
	// The name is new, as the git of an agent that has crashed may still be at work.
	scratch, err := os.MkdirTemp(private, "")
	if err != nil {
		return err
	}

	staged := filepath.Join(scratch, "artifact")
	if err := c.download(ctx, from, mode, staged); err != nil {
		return err
	}
	if err := c.inspect(staged); err != nil {
		return err
	}
	if from.subdir != "" {
		// go-getter would do this outside the staging directory, and lose the links.
		if staged, err = getter.SubdirGlob(staged, from.subdir); err != nil {
			return refusal{err}
		}
		if err := c.inspect(staged); err != nil {
			return err
		}
	}
	return installer{task: task, alloc: c.Dir.Alloc(e.Task.Alloc), owner: owner, draft: draftName(e.Task)}.install(ctx, staged, destination)
}
