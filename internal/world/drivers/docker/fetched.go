package docker

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"slices"

	"github.com/troupe/troupe/driver"
	"github.com/troupe/troupe/internal/sys/allocdir"
	"github.com/troupe/troupe/internal/sys/wait"
)

const fetchedFile = "images.json"

// fetchedImages is the record of the images that this node has pulled or loaded. Its lock is held from
// a look at an image to the note of its use, and through a removal, so neither can undercut the other.
type fetchedImages struct {
	lock    wait.Locks[struct{}]     // An engine that hangs can keep it held, so a wait for it must end with its context.
	byID    map[string]*fetchedImage // nil until it has been read
	changed chan struct{}            // closed and replaced at each change
}

type fetchedImage struct {
	Names []string `json:",omitempty"` // that it was pulled by
	Uses  int
	// Found says that the engine had it before, so it is not the node's to remove.
	Found bool `json:",omitempty"`
	// Private says that it took a task's own login or archive to get it. Only Namespaces then have the right to it.
	Private    bool     `json:",omitempty"`
	Namespaces []string `json:",omitempty"`
}

// imageInfo is the part of an image that the driver reads.
type imageInfo struct {
	ID                    string
	RepoTags, RepoDigests []string
}

var _ driver.ImageCollector = (*Driver)(nil)

func (d *Driver) inspectImage(ctx context.Context, name string) (image imageInfo, err error) {
	err = d.engine.call(ctx, http.MethodGet, "/images/"+url.PathEscape(name)+"/json", nil, &image)
	return image, err
}

// withFetched calls use with the record locked.
func (d *Driver) withFetched(ctx context.Context, use func(byID map[string]*fetchedImage) error) error {
	f := &d.fetched
	unlock, err := f.lock.Acquire(ctx, struct{}{})
	if err != nil {
		return d.engine.unreachable(ctx, err)
	}
	defer unlock()
	if f.byID == nil {
		byID := map[string]*fetchedImage{}
		if err := allocdir.IgnoreNotExist(d.readState(fetchedFile, &byID)); err != nil {
			return driver.NodeTrouble(err)
		}
		f.byID, f.changed = byID, make(chan struct{})
	}
	return use(f.byID)
}

// saveFetched needs the lock. A full disk must not fail a start, and the next change writes all of it again.
func (d *Driver) saveFetched() {
	close(d.fetched.changed)
	d.fetched.changed = make(chan struct{})
	if err := d.writeState(fetchedFile, d.fetched.byID); err != nil {
		d.config.Logger.Warn().Err(err).Msg("the record of pulled images was not saved")
	}
}

// fetch records the image that get pulls or loads. Get returns its name, or its id if it has none.
func (d *Driver) fetch(ctx context.Context, private bool, get func() (string, error)) (id string, err error) {
	var before []imageInfo
	if err := d.engine.call(ctx, http.MethodGet, "/images/json?all=true", nil, &before); err != nil {
		return "", err
	}
	name, err := get()
	if err != nil {
		return "", err
	}
	ctx = context.WithoutCancel(ctx) // The image is there, whether or not a task still waits for it.
	err = d.withFetched(ctx, func(byID map[string]*fetchedImage) error {
		image, err := d.inspectImage(ctx, name)
		if id = image.ID; err != nil {
			return err
		}
		found := slices.ContainsFunc(before, func(old imageInfo) bool { return old.ID == id })
		if byID[id] == nil {
			byID[id] = &fetchedImage{Found: found, Private: !found}
		}
		record := byID[id]
		record.Found, record.Private = record.Found && found, record.Private && private
		if record.Uses++; name != id {
			record.Names = appendNew(record.Names, name)
		}
		d.saveFetched()
		return nil
	})
	return id, err
}

// useImage looks for an image, and puts off its removal. It returns a copy of the record, which is
// empty for an image that the node has not fetched.
func (d *Driver) useImage(ctx context.Context, name string) (image imageInfo, record fetchedImage, err error) {
	err = d.withFetched(ctx, func(byID map[string]*fetchedImage) (err error) {
		if image, err = d.inspectImage(ctx, name); err == nil && byID[image.ID] != nil {
			byID[image.ID].Uses++
			record = *byID[image.ID]
			d.saveFetched()
		}
		return err
	})
	return image, record, err
}

// noteUse says that a namespace has fetched an image or, with none, that a container of it has come or gone.
func (d *Driver) noteUse(ctx context.Context, id string, namespaces ...string) {
	_ = d.withFetched(ctx, func(byID map[string]*fetchedImage) error { // Start reports a record that cannot be read.
		if record := byID[id]; record != nil {
			record.Uses++
			for _, namespace := range namespaces {
				record.Namespaces = appendNew(record.Namespaces, namespace)
			}
			d.saveFetched()
		}
		return nil
	})
}

// WatchImages returns the fetched images that none of the node's containers has. It first removes the
// containers of released allocations, and so fails, and is called again, until their engine is back.
func (d *Driver) WatchImages(ctx context.Context, known []driver.Image) ([]driver.Image, error) {
	for {
		var unused []driver.Image
		var changed chan struct{}
		err := d.withFetched(ctx, func(byID map[string]*fetchedImage) error {
			for _, id := range slices.Sorted(maps.Keys(byID)) {
				if !byID[id].Found {
					unused = append(unused, driver.Image{ID: id, Uses: byID[id].Uses})
				}
			}
			changed = d.fetched.changed
			return nil
		})
		if err == nil {
			err = d.removeReleased(ctx)
		}
		var containers []containerSummary
		if err == nil && len(unused) > 0 {
			containers, err = d.containers(ctx, "label", nodeLabel+"="+d.config.NodeID)
		}
		if err != nil {
			return nil, err
		}
		unused = slices.DeleteFunc(unused, func(image driver.Image) bool {
			return slices.ContainsFunc(containers, func(c containerSummary) bool { return c.ImageID == image.ID })
		})
		if !slices.Equal(unused, known) {
			return unused, nil
		}
		if err := wait.For(ctx, changed); err != nil {
			return nil, err
		}
	}
}

// RemoveImage removes the names that an image was pulled by. The image stays if somebody has given it another.
func (d *Driver) RemoveImage(ctx context.Context, image driver.Image) error {
	return d.withFetched(ctx, func(byID map[string]*fetchedImage) error {
		record := byID[image.ID]
		if record == nil || record.Found || record.Uses != image.Uses {
			return nil
		}
		if err := d.deleteImage(ctx, image.ID, record.Names); err != nil {
			return fmt.Errorf("remove the image %s: %w", image.ID, err)
		}
		delete(byID, image.ID)
		d.saveFetched()
		return nil
	})
}

func (d *Driver) deleteImage(ctx context.Context, id string, names []string) error {
	containers, err := d.containers(ctx, "ancestor", id)
	if err == nil && len(containers) > 0 {
		err = driver.Temporary(errors.New("a container uses it"))
	}
	if err != nil {
		return err
	}
	for _, name := range append(slices.Clip(names), id) {
		// A name may have moved on to another image.
		image, err := d.inspectImage(ctx, name)
		if err == nil && image.ID == id && (name != id || len(image.RepoTags) == 0) {
			err = d.engine.call(ctx, http.MethodDelete, "/images/"+url.PathEscape(name)+"?noprune=true", nil, nil)
		}
		if err != nil && !hasStatus(err, http.StatusNotFound) {
			return err
		}
	}
	return nil
}
