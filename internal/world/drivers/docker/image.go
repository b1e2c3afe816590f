package docker

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"strings"
	"time"

	"github.com/moby/moby/api/pkg/authconfig"
	"github.com/moby/moby/api/types/jsonstream"
	"github.com/moby/moby/api/types/registry"

	"github.com/troupe/troupe/driver"
	"github.com/troupe/troupe/internal/sys/allocdir"
	"github.com/troupe/troupe/internal/sys/wait"
	"github.com/troupe/troupe/messages"
)

const (
	defaultPullTimeout = 5 * time.Minute
	progressEvery      = 10 * time.Second
)

// imageName gives a name its tag. Without one, the engine would pull all tags.
func imageName(image string) string {
	image = strings.TrimPrefix(image, "https://")
	if !strings.ContainsAny(path.Base(image), ":@") {
		return image + ":latest"
	}
	return image
}

// ensureImage pulls an image that is missing. With refresh, it also tries to pull one
// whose tag is latest, unless that was made on this machine.
func (d *Driver) ensureImage(ctx context.Context, task *driver.Task, c taskConfig, refresh bool) error {
	if c.Load != "" {
		return d.load(ctx, task, c.Load)
	}
	image := imageName(c.Image)
	var local struct{ RepoDigests []string }
	err := d.engine.call(ctx, http.MethodGet, "/images/"+url.PathEscape(image)+"/json", nil, &local)
	switch {
	case hasStatus(err, http.StatusBadRequest):
		return driver.Fatal(fmt.Errorf("image %q: %w", c.Image, err))
	case err != nil && !hasStatus(err, http.StatusNotFound):
		return err
	}
	usable := err == nil && !c.ForcePull
	if usable && (!refresh || !strings.HasSuffix(image, ":latest") || len(local.RepoDigests) == 0) {
		return nil
	}

	timeout := cmp.Or(c.ImagePullTimeout, defaultPullTimeout)
	ctx, cancel := context.WithTimeoutCause(ctx, timeout, driver.Temporary(fmt.Errorf("it took longer than %v (image_pull_timeout)", timeout)))
	defer cancel()
	task.Progress("Downloading image " + image)
	err = d.awaitPull(ctx, pullKey{image, registryAuth(c.Auth)}, task)
	if errors.Is(err, driver.ErrFatal) && c.Auth != nil && c.AuthSoftFail {
		err = d.awaitPull(ctx, pullKey{image: image}, task)
	}
	switch {
	case err == nil:
		return nil
	case usable:
		task.Progress(fmt.Sprintf("Using the copy of %s on this machine, as it cannot be refreshed: %v", image, err))
		return nil
	}
	return fmt.Errorf("pull %s: %w", image, err)
}

func registryAuth(a *registry.AuthConfig) string {
	if a == nil {
		return ""
	}
	header, _ := authconfig.Encode(*a) // strings always encode
	return header
}

// permanentPullError matches the errors of a registry that a retry would get too.
var permanentPullError = regexp.MustCompile(`(?i)not found|manifest unknown|no matching manifest|unauthorized|denied|no basic auth|invalid reference`)

func (d *Driver) pull(ctx context.Context, key pullKey, progress func(string)) error {
	header := http.Header{}
	if key.auth != "" {
		header.Set("X-Registry-Auth", key.auth)
	}
	switch err := d.transfer(ctx, "/images/create?fromImage="+url.QueryEscape(key.image), header, nil, progress); {
	case err == nil, errors.Is(err, driver.ErrTemporary):
		return err
	case hasStatus(err, http.StatusBadRequest, http.StatusNotFound), permanentPullError.MatchString(err.Error()):
		return driver.Fatal(err)
	default:
		return driver.Temporary(err)
	}
}

// openArchive opens an image archive in the task's local/.
func openArchive(task *driver.Task, archive string) (*os.File, error) {
	dir := allocdir.Dir(filepath.Dir(filepath.Dir(task.Dir))).Task(messages.TaskRef{Alloc: messages.AllocID(task.ID.Alloc), Name: task.ID.Task})
	file, err := dir.Open("local/" + archive)
	if err != nil {
		return nil, driver.Fatal(fmt.Errorf("load the image: %w", err))
	}
	return file, nil
}

func (d *Driver) load(ctx context.Context, task *driver.Task, archive string) error {
	file, err := openArchive(task, archive)
	if err != nil {
		return err
	}
	defer file.Close()
	if err := d.transfer(ctx, "/images/load?quiet=true", nil, file, func(string) {}); err != nil {
		return fmt.Errorf("load the image in local/%s: %w", archive, err)
	}
	return nil
}

// transfer sends a request that pulls, loads or imports an image. The response is a stream
// of progress messages, which also carries any error that comes after the status.
func (d *Driver) transfer(ctx context.Context, path string, header http.Header, archive io.Reader, progress func(string)) error {
	body, err := d.engine.open(ctx, http.MethodPost, path, header, archive)
	if err != nil {
		return err
	}
	defer body.Close()
	layers, reported := map[string]jsonstream.Progress{}, time.Now()
	for decoder := json.NewDecoder(body); ; {
		var message jsonstream.Message
		switch err := decoder.Decode(&message); {
		case errors.Is(err, io.EOF):
			return nil
		case err != nil:
			return d.engine.unreachable(ctx, err)
		case message.Error != nil:
			return apiError{status: http.StatusInternalServerError, Message: message.Error.Message}
		case message.Status == "Downloading" && message.Progress != nil:
			layers[message.ID] = *message.Progress
		case message.Status == "Download complete":
			layers[message.ID] = jsonstream.Progress{Current: layers[message.ID].Total, Total: layers[message.ID].Total}
		}
		if time.Since(reported) >= progressEvery {
			var done, total int64
			for _, layer := range layers {
				done, total = done+layer.Current, total+layer.Total
			}
			progress(fmt.Sprintf("Downloaded %d of %d MiB of the image", done/mib, total/mib))
			reported = time.Now()
		}
	}
}

// pullKey holds the credentials too, so that no task pulls with another's.
type pullKey struct{ image, auth string }

type sharedPull struct {
	waiting map[*driver.Task]bool
	cancel  context.CancelFunc
	done    chan struct{}
	err     error
}

// awaitPull waits for a pull, and starts it if no other task has. The pull is
// abandoned when the last task stops waiting.
func (d *Driver) awaitPull(ctx context.Context, key pullKey, task *driver.Task) error {
	d.pullMu.Lock()
	if d.pulls[key] == nil {
		d.pulls[key] = d.startPull(key)
	}
	shared := d.pulls[key]
	shared.waiting[task] = true
	d.pullMu.Unlock()

	defer func() {
		d.pullMu.Lock()
		defer d.pullMu.Unlock()
		if delete(shared.waiting, task); len(shared.waiting) == 0 {
			shared.cancel()
			delete(d.pulls, key)
		}
	}()
	if wait.For(ctx, shared.done) != nil {
		return context.Cause(ctx)
	}
	return shared.err
}

func (d *Driver) startPull(key pullKey) *sharedPull {
	ctx, cancel := context.WithCancel(context.Background())
	shared := &sharedPull{waiting: map[*driver.Task]bool{}, cancel: cancel, done: make(chan struct{})}
	go func() {
		defer close(shared.done)
		shared.err = d.pull(ctx, key, func(text string) {
			d.pullMu.Lock() // so that no task is told anything after its Start has returned
			defer d.pullMu.Unlock()
			for task := range shared.waiting {
				task.Progress(text)
			}
		})
	}()
	return shared
}
