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
	"path"
	"slices"
	"strings"
	"time"

	"github.com/moby/moby/api/pkg/authconfig"
	"github.com/moby/moby/api/types/jsonstream"
	"github.com/moby/moby/api/types/registry"

	"github.com/troupe/troupe/driver"
	"github.com/troupe/troupe/internal/sys/wait"
	"github.com/troupe/troupe/internal/text/lazy"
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

// hasName looks for an image's name in any of its spellings.
func hasName(names []string, image string) bool {
	short := func(name string) string {
		return strings.TrimPrefix(strings.TrimPrefix(name, "docker.io/"), "library/")
	}
	return slices.ContainsFunc(names, func(name string) bool { return short(name) == short(image) })
}

// ensureImage pulls an image that is missing, or that another namespace's login has brought. With
// refresh, it also tries to pull one whose tag is latest, if that came from an earlier pull.
func (d *Driver) ensureImage(ctx context.Context, task *driver.Task, c taskConfig, refresh bool) error {
	image := imageName(c.Image)
	local, record, err := d.useImage(ctx, image)
	switch {
	case hasStatus(err, http.StatusBadRequest):
		return driver.Fatal(fmt.Errorf("image %q: %w", c.Image, err))
	case err != nil && !hasStatus(err, http.StatusNotFound):
		return err
	}
	usable := err == nil && !c.ForcePull && (!record.Private || slices.Contains(record.Namespaces, task.Namespace))
	if usable && (!refresh || !strings.HasSuffix(image, ":latest") || !hasName(record.Names, image) && !d.pulledEarlier(ctx, task, image, local)) {
		return nil
	}

	timeout := cmp.Or(c.ImagePullTimeout, defaultPullTimeout)
	ctx, cancel := context.WithTimeoutCause(ctx, timeout, driver.Temporary(fmt.Errorf("it took longer than %v (image_pull_timeout)", timeout)))
	defer cancel()
	task.Progress("Downloading image " + image)
	switch err = d.pullWithLogin(ctx, task, c, image); {
	case err == nil:
		return nil
	case usable:
		task.Progress(fmt.Sprintf("Using the copy of %s on this machine, as it cannot be refreshed: %v", image, err))
		return nil
	}
	return fmt.Errorf("pull %s: %w", image, err)
}

// pulledEarlier guesses whether a release that kept no record has pulled the image of a job that it stored.
// A digest tells so only in the engine's older image store: containerd's gives every image one.
func (d *Driver) pulledEarlier(ctx context.Context, task *driver.Task, name string, local imageInfo) bool {
	if len(local.RepoDigests) == 0 || !d.inheritedImage(task.Namespace, name) {
		return false
	}
	info, err := d.engine.info(ctx)
	return err == nil && !slices.Contains(info.DriverStatus, [2]string{"driver-type", "io.containerd.snapshotter.v1"})
}

// pullWithLogin uses the task's login, or else the node's.
func (d *Driver) pullWithLogin(ctx context.Context, task *driver.Task, c taskConfig, image string) (err error) {
	key := pullKey{image: image}
	if key.own = c.Auth != nil && *c.Auth != (registry.AuthConfig{}); key.own {
		key.login = *c.Auth
	} else if key.login, err = nodeLogin(ctx, d.config.AuthConfig, image); err != nil {
		if !c.AuthSoftFail {
			return err
		}
		task.Progress("Pulling without a login, as auth_soft_fail allows: " + err.Error())
	}
	id, err := d.awaitPull(ctx, key, task)
	if anonymous := (pullKey{image: image}); errors.Is(err, driver.ErrFatal) && c.AuthSoftFail && key != anonymous {
		id, err = d.awaitPull(ctx, anonymous, task)
	}
	if err == nil {
		d.noteUse(ctx, id, task.Namespace)
	} else if key.login == (registry.AuthConfig{}) && needsLogin().MatchString(err.Error()) {
		return fmt.Errorf("%w; give the task an auth block, or set docker.auth_config in the node's config", err)
	}
	return err
}

var needsLogin = lazy.Regexp(`(?i)unauthorized|denied|no basic auth`)

// permanentPullError matches the errors of a registry that a retry would get too.
var permanentPullError = lazy.Regexp(`(?i)not found|manifest unknown|no matching manifest|unauthorized|denied|no basic auth|invalid reference`)

func (d *Driver) pull(ctx context.Context, key pullKey, progress func(string)) error {
	header := http.Header{}
	if key.login != (registry.AuthConfig{}) {
		encoded, _ := authconfig.Encode(key.login) // strings always encode
		header.Set("X-Registry-Auth", encoded)
	}
	_, err := d.transfer(ctx, "/images/create?fromImage="+url.QueryEscape(key.image), header, nil, progress)
	switch err = withoutLogin(err, key.login); {
	case err == nil, errors.Is(err, driver.ErrTemporary):
		return err
	case hasStatus(err, http.StatusBadRequest, http.StatusNotFound), permanentPullError().MatchString(err.Error()):
		return driver.Fatal(err)
	default:
		return driver.Temporary(err)
	}
}

// transfer sends a request that pulls, loads or imports an image. The response is a stream
// of progress messages, which also carries any error that comes after the status.
// It returns the last line of plain output.
func (d *Driver) transfer(ctx context.Context, path string, header http.Header, archive io.Reader, progress func(string)) (said string, err error) {
	body, err := d.engine.open(ctx, http.MethodPost, path, header, archive)
	if err != nil {
		return "", err
	}
	defer body.Close()
	layers, reported := map[string]jsonstream.Progress{}, time.Now()
	for decoder := json.NewDecoder(body); ; {
		var message jsonstream.Message
		switch err := decoder.Decode(&message); {
		case errors.Is(err, io.EOF):
			return said, nil
		case err != nil:
			return "", d.engine.unreachable(ctx, err)
		case message.Error != nil:
			return "", apiError{status: http.StatusInternalServerError, Message: message.Error.Message}
		case message.Stream != "":
			said = message.Stream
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
type pullKey struct {
	image string
	login registry.AuthConfig
	own   bool // the login is the task's, and not the node's
}

type sharedPull struct {
	waiting map[*driver.Task]bool
	cancel  context.CancelFunc
	done    chan struct{}
	id      string // of the image
	err     error
}

// awaitPull waits for a pull, and starts it if no other task has. The pull is
// abandoned when the last task stops waiting.
func (d *Driver) awaitPull(ctx context.Context, key pullKey, task *driver.Task) (id string, err error) {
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
		return "", context.Cause(ctx)
	}
	return shared.id, shared.err
}

func (d *Driver) startPull(key pullKey) *sharedPull {
	ctx, cancel := context.WithCancel(context.Background())
	shared := &sharedPull{waiting: map[*driver.Task]bool{}, cancel: cancel, done: make(chan struct{})}
	progress := func(text string) {
		d.pullMu.Lock() // so that no task is told anything after its Start has returned
		defer d.pullMu.Unlock()
		for task := range shared.waiting {
			task.Progress(text)
		}
	}
	go func() {
		defer close(shared.done)
		shared.id, shared.err = d.fetch(ctx, key.own, func() (string, error) { return key.image, d.pull(ctx, key, progress) })
	}()
	return shared
}
