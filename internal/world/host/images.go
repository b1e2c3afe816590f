package host

import (
	"context"

	"github.com/troupe/troupe/driver"
	"github.com/troupe/troupe/messages/effect"
)

func (w *World) watchImages(ctx context.Context, e effect.WatchImages) (found effect.ImagesFound) {
	collector, ok := w.config.Drivers[e.Driver].(driver.ImageCollector)
	if !ok {
		if len(e.Known) == 0 {
			<-ctx.Done()
		}
		return effect.ImagesFound{Fault: w.fault(ctx.Err())}
	}
	var known []driver.Image
	for _, image := range e.Known {
		known = append(known, driver.Image(image))
	}
	unused, err := collector.WatchImages(ctx, known)
	for _, image := range unused {
		found.Unused = append(found.Unused, effect.Image(image))
	}
	found.Fault = w.fault(err)
	return found
}

func (w *World) removeImage(ctx context.Context, e effect.RemoveImage) error {
	if collector, ok := w.config.Drivers[e.Driver].(driver.ImageCollector); ok {
		return collector.RemoveImage(ctx, driver.Image(e.Image))
	}
	return nil
}
