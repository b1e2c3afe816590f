package world

import (
	"context"
	"sync"

	"github.com/troupe/troupe/internal/world/drivers/driverconfig"
	"github.com/troupe/troupe/internal/world/keeper/proctab"
	"github.com/troupe/troupe/messages"
)

// gateWidth is how many effects of one sort run at once, unless descriptors are too
// few for that. Each may hold a thread in a system call.
const gateWidth = 16

// gate admits effects in the order in which they come. A nil gate is wide open.
type gate chan struct{}

// gates are apart, so that stalled work of one sort holds up no other.
type gates struct {
	prepare, check, start, download, clean, script, probe gate

	mu     sync.Mutex
	shares map[string]*share
}

// share is one source's part of the download gate, which is wider. Replicas that
// wait for a slow server then leave room for other artifacts.
type share struct {
	gate
	users int
}

func newGates() *gates {
	// A check holds descriptors for as long as it runs, a script seven at first.
	limit := int(proctab.OpenFileLimit())
	width := min(max(limit/64, 1), gateWidth)
	wide := func() gate { return make(gate, width) }
	return &gates{
		prepare: wide(), check: wide(), start: wide(), download: make(gate, 4*width), clean: wide(),
		script: make(gate, max(limit/32, 1)), probe: make(gate, max(limit/8, 1)),
		shares: map[string]*share{},
	}
}

// pass calls do once the effect is admitted. It returns false, without that, if ctx ends first.
func (g *gates) pass(ctx context.Context, effect messages.Effect, do func()) bool {
	if e, ok := effect.(messages.FetchArtifact); ok {
		share := g.use(e.Artifact.Source, 1)
		defer g.use(e.Artifact.Source, -1)
		if !share.enter(ctx) {
			return false
		}
		defer share.leave()
	}
	gate := g.of(effect)
	if !gate.enter(ctx) {
		return false
	}
	defer gate.leave()
	do()
	return true
}

// use counts the users of a source's share, which lasts while it has any.
func (g *gates) use(source string, more int) gate {
	g.mu.Lock()
	defer g.mu.Unlock()
	s := g.shares[source]
	if s == nil {
		s = &share{gate: make(gate, cap(g.download)/4)}
		g.shares[source] = s
	}
	if s.users += more; s.users == 0 {
		delete(g.shares, source)
	}
	return s.gate
}

// of leaves signals and kills ungated, and all that waits on a server or for a task's end.
// Renders have a limit of their own, which knows the slow ones.
func (g *gates) of(effect messages.Effect) gate {
	switch e := effect.(type) {
	case messages.InheritData, messages.PrepareAlloc, messages.PrepareTask, messages.WriteToken, messages.OpenSocket:
		return g.prepare
	case messages.StartTask:
		return unlessSlow(e, g.start)
	case messages.CheckStart:
		return unlessSlow(e.Next, g.check)
	case messages.CheckNode:
		return g.check
	case messages.RunScript:
		return g.script
	case messages.RunCheck:
		if e.Probe.Check.Type == messages.ScriptCheck {
			return g.script
		}
		return g.probe
	case messages.ProbeEnvoy:
		return g.probe
	case messages.FetchArtifact:
		return g.download
	case messages.RemoveRun, messages.ReleaseAlloc, messages.RemoveAlloc:
		return g.clean
	}
	return nil
}

// unlessSlow returns no gate for a driver that may spend minutes on a download.
func unlessSlow(e messages.StartTask, g gate) gate {
	if e.Run.Driver == driverconfig.RawExecDriver || e.Run.Driver == driverconfig.ExecDriver {
		return g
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
