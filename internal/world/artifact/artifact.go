// Package artifact downloads a task's artifacts over HTTP or git.
//
// go-getter downloads to a staging directory that no task can reach. The result is
// checked as a whole, and only then copied into the task's directory through allocdir.
// An artifact is synced to disk before it is reported as fetched.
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

	"github.com/troupe/troupe/driver"
	"github.com/troupe/troupe/internal/job/interp"
	"github.com/troupe/troupe/internal/state/secret"
	"github.com/troupe/troupe/internal/sys/allocdir"
	"github.com/troupe/troupe/internal/sys/linklocal"
	"github.com/troupe/troupe/messages/effect"
)

// Config is a node's settings for artifacts.
type Config struct {
	Dir     allocdir.Dir
	Secrets *secret.Store
	// TaskSecrets, if set, resolves the references to the task's secret blocks.
	TaskSecrets interp.Lookup

	// MaxSize limits the bytes, both as downloaded and as unpacked. The default is 10 GiB.
	MaxSize int64
	// MaxFiles limits the number of files and directories. The default is 100,000.
	MaxFiles int
	// Timeout bounds one attempt. The default is 30 minutes.
	Timeout time.Duration

	// AllowGitIdentity lets git use the logins, keys and settings of the agent's user.
	AllowGitIdentity bool
	// LinkLocal guards every connection.
	LinkLocal linklocal.Guard
}

// permanentf returns an error that retrying cannot fix.
func permanentf(format string, args ...any) error { return driver.Fatal(fmt.Errorf(format, args...)) }

// Fetch makes one attempt at an artifact. The fault is Fatal for a source, a
// destination or contents that are not allowed, and Failed otherwise. Its text
// holds no credential. Calls for one task must not overlap.
func Fetch(ctx context.Context, c Config, e effect.FetchArtifact) effect.Fault {
	c.MaxSize, c.MaxFiles, c.Timeout = cmp.Or(c.MaxSize, 10<<30), cmp.Or(c.MaxFiles, 100_000), cmp.Or(c.Timeout, 30*time.Minute)
	ctx, cancel := context.WithTimeoutCause(ctx, c.Timeout, fmt.Errorf("it took longer than %v (artifact.timeout)", c.Timeout))
	defer cancel()

	credentials := &credentials{secrets: c.Secrets, ofTask: c.TaskSecrets}
	err := c.fetch(ctx, e, credentials)
	if err == nil {
		return effect.Fault{}
	}
	kind := effect.Failed
	if errors.Is(err, driver.ErrFatal) || allocdir.IsRefused(err) {
		kind = effect.Fatal
	}
	return effect.Fault{Kind: kind, Text: credentials.redact(fmt.Sprintf("artifact %s: %v", credentials.reveal(e.Artifact.Source), err))}
}

func (c Config) fetch(ctx context.Context, e effect.FetchArtifact, credentials *credentials) error {
	a, task := e.Artifact, c.Dir.Task(e.Task)
	mode := map[string]getter.Mode{"": getter.ModeAny, "any": getter.ModeAny, "file": getter.ModeFile, "dir": getter.ModeDir}[a.Mode]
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
		owner = allocdir.Self()
	}

	// No task can write at the top of the allocation, and private/ cannot be browsed.
	// What a crash leaves is removed by the next attempt, or with the allocation.
	staging := task.StagingPath()
	private := filepath.Join(staging, "private")
	if err := errors.Join(os.RemoveAll(staging), os.MkdirAll(private, 0o700)); err != nil {
		return err
	}
	defer os.RemoveAll(staging)
	// Use a new name, because a git that a crashed agent started may still be running.
	scratch, err := os.MkdirTemp(private, "")
	if err != nil {
		return err
	}

	staged := filepath.Join(scratch, "artifact")
	if err := c.download(ctx, from, mode, staged); err != nil {
		return err
	}
	if err := c.validate(staged); err != nil {
		return err
	}
	if from.subdir != "" {
		// go-getter would do this outside the staging directory, and lose the links.
		if staged, err = getter.SubdirGlob(staged, from.subdir); err != nil {
			return driver.Fatal(err)
		}
		if err := c.validate(staged); err != nil {
			return err
		}
	}
	return installer{task: task, alloc: c.Dir.Alloc(e.Task.Alloc), owner: owner, temp: tempName(e.Task)}.install(ctx, staged, destination)
}
