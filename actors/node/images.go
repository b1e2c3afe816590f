package node

import (
	"maps"
	"slices"
	"time"

	"github.com/troupe/troupe/internal/engine/loop"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/effect"
)

const (
	imagesSlot      loop.Slot = "images"       // WatchImages, for each driver
	removeImageSlot loop.Slot = "remove-image" // for each driver

	// imagesPrefix names the record of each driver that has unused images.
	imagesPrefix = "images/"
)

// A container of somebody else's can hold an image for good.
var imagesBackoff = loop.Backoff{First: time.Second, Max: 10 * time.Minute}

// images removes the images that one driver has fetched, Node.KeepImages after their last use.
type images struct {
	Unused   []unusedImage // saved, so that a restart does not begin the wait again
	Watch    loop.Retry
	Removing effect.Image
}

type unusedImage struct {
	Image effect.Image
	Since messages.Time
	Retry loop.Retry
}

func (n *node) collectImages(c *loop.Context) {
	for _, driver := range slices.Sorted(maps.Keys(n.Images)) {
		n.Images[driver].run(c, driver)
	}
}

func (n *node) loadImages(c *loop.Context) {
	n.Images = map[string]*images{}
	for _, driver := range slices.Sorted(maps.Keys(c.Node().Drivers)) {
		if c.Node().Drivers[driver].Image {
			n.Images[driver] = new(images)
			loop.Load(c, imagesPrefix+driver, &n.Images[driver].Unused)
		}
	}
}

func (s *images) run(c *loop.Context, driver string) {
	if slot := imagesSlot.For(driver); s.Watch.Due(c, slot) {
		watch := effect.WatchImages{Driver: driver}
		for _, u := range s.Unused {
			watch.Known = append(watch.Known, u.Image)
		}
		c.Do(slot, watch)
	}
	for _, u := range s.Unused {
		if slot := removeImageSlot.For(driver); c.Passed(u.Since.Add(c.Node().KeepImages)) && u.Retry.Due(c, slot) {
			s.Removing = u.Image
			c.Do(slot, effect.RemoveImage{Driver: driver, Image: u.Image})
		}
	}
}

func (s *images) onFound(c *loop.Context, m effect.ImagesFound) {
	if !m.OK() {
		s.Watch.Fail(c, imagesBackoff)
		return
	}
	var unused []unusedImage
	for _, image := range m.Unused {
		if i := s.index(image); i >= 0 {
			unused = append(unused, s.Unused[i])
		} else {
			unused = append(unused, unusedImage{Image: image, Since: c.Now()})
		}
	}
	s.Unused, s.Watch = unused, loop.Retry{}
	s.save(c)
}

func (s *images) onRemoved(c *loop.Context, fault effect.Fault) {
	switch i := s.index(s.Removing); {
	case i < 0:
	case fault.OK():
		s.Unused = slices.Delete(s.Unused, i, i+1)
		s.save(c)
	default:
		s.Unused[i].Retry.Fail(c, imagesBackoff)
	}
}

func (s *images) index(image effect.Image) int {
	return slices.IndexFunc(s.Unused, func(u unusedImage) bool { return u.Image == image })
}

func (s *images) save(c *loop.Context) {
	if _, driver := c.Slot(); len(s.Unused) == 0 {
		c.Delete(imagesPrefix + driver)
	} else {
		loop.Save(c, imagesPrefix+driver, &s.Unused)
	}
}
