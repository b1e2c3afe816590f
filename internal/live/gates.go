package live

import (
	"context"

	"github.com/troupe/troupe/internal/driverconfig"
	"github.com/troupe/troupe/messages"
)

// gateWidth is how many effects of one sort run at once. Each may hold a thread
// in a system call.
const gateWidth = 16

// gate admits effects in the order in which they come. A nil gate is wide open.
type gate chan struct{}

// gates are apart, so that stalled work of one sort holds up no other.
type gates struct{ prepare, start, render, download, clean gate }

func newGates() gates {
	wide := func() gate { return make(gate, gateWidth) }
	return gates{prepare: wide(), start: wide(), render: wide(), download: wide(), clean: wide()}
}

// of leaves signals and kills ungated, and all that waits on a server or a task.
func (g gates) of(effect messages.Effect) gate {
	switch e := effect.(type) {
	case messages.PrepareAlloc, messages.PrepareTask, messages.WriteToken, messages.OpenSocket:
		return g.prepare
	case messages.StartTask:
		// Another driver may spend minutes on a download.
		if e.Run.Driver == driverconfig.RawExecDriver || e.Run.Driver == driverconfig.ExecDriver {
			return g.start
		}
	case messages.Render:
		return g.render
	case messages.FetchArtifact:
		return g.download
	case messages.RemoveRun, messages.ReleaseAlloc, messages.RemoveAlloc:
		return g.clean
	}
	return nil
}

// enter returns false, without having entered, if ctx ends first.
func (g gate) enter(ctx context.Context) bool {
	if g == nil || ctx.Err() != nil {
		return ctx.Err() == nil
	}
	select {
	case g <- struct{}{}:
		return true
	case <-ctx.Done():
		return false
	}
}

func (g gate) leave() {
	if g != nil {
		<-g
	}
}
