package effect

// Image is one that a driver has fetched. Uses changes with each use.
type Image struct {
	ID   string
	Uses int
}

// WatchImages returns when the images that a driver has fetched, and that no run uses, are not the
// Known ones. For a driver that removes no images, there are none.
type WatchImages struct {
	returns[ImagesFound]
	Driver string
	Known  []Image `json:",omitempty"`
}

func (WatchImages) Route() Route { return Route{unordered, Unlimited, noTask} }

// ImagesFound lists the unused images, in the driver's order.
type ImagesFound struct {
	message
	Fault
	Unused []Image `json:",omitempty"`
}

// RemoveImage removes an unused image. It does nothing if that is gone, or has been used since.
type RemoveImage struct {
	returns[Done]
	Driver string
	Image  Image
}

func (e RemoveImage) Route() Route { return Route{"images of " + e.Driver, Unlimited, noTask} }
