package model

import (
	"encoding/json"
	"maps"
	"slices"

	"github.com/troupe/troupe/messages/effect"
)

// imageOf returns the image that a start pulls, which has its name for an id, or "".
func imageOf(e effect.StartTask) string {
	var config struct{ Image string }
	if !e.Traits.Image || json.Unmarshal([]byte(e.Config), &config) != nil {
		return ""
	}
	return config.Image
}

// useImage notes that a run has come or gone.
func (m *Machine) useImage(p *Process) {
	if id := p.image; id != "" {
		if m.images[p.Run.Driver] == nil {
			m.images[p.Run.Driver] = map[string]int{}
		}
		m.images[p.Run.Driver][id]++
		m.wake()
	}
}

func (m *Machine) unusedImages(driver string) (unused []effect.Image) {
	for _, id := range slices.Sorted(maps.Keys(m.images[driver])) {
		if !slices.ContainsFunc(m.processes, func(p *Process) bool { return p.Run.Driver == driver && p.image == id }) {
			unused = append(unused, effect.Image{ID: id, Uses: m.images[driver][id]})
		}
	}
	return unused
}

func (m *Machine) watchImages(e effect.WatchImages) effect.Result {
	if unused := m.unusedImages(e.Driver); !slices.Equal(unused, e.Known) {
		return effect.ImagesFound{Unused: unused}
	}
	return nil
}

func (m *Machine) removeImage(e effect.RemoveImage) {
	if slices.Contains(m.unusedImages(e.Driver), e.Image) {
		delete(m.images[e.Driver], e.Image.ID)
		m.wake()
	}
}
