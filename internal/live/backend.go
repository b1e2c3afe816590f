package live

import (
	"context"
	"fmt"
	"time"

	"github.com/troupe/troupe/internal/engine/backend"
	"github.com/troupe/troupe/internal/engine/eventlog"
	"github.com/troupe/troupe/internal/engine/view"
	"github.com/troupe/troupe/internal/job/taskenv"
	"github.com/troupe/troupe/internal/state/secret"
	"github.com/troupe/troupe/internal/state/variables"
	"github.com/troupe/troupe/internal/world"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/command"
	"github.com/troupe/troupe/messages/effect"
)

// Package backend documents these methods.
var _ backend.Backend = (*Node)(nil)

func (n *Node) View() *view.View                          { return n.view }
func (n *Node) Secrets() *secret.Store                    { return n.secrets }
func (n *Node) Source(id messages.SpecID) ([]byte, error) { return n.specs.Source(id) }
func (n *Node) Variables() *variables.Store               { return n.variables }
func (n *Node) Done() <-chan struct{}                     { return n.loop.Done() }
func (n *Node) Err() error                                { return n.loop.Err() }

func (n *Node) ConsulVersion(ctx context.Context) (string, error) { return n.consul.Version(ctx) }

// Info first reads the attributes that the job refers to, and hands them to the actors, so that the job is judged by fresh ones.
func (n *Node) Info(job *messages.Job) messages.Node {
	if job != nil {
		if sources := taskenv.Sources(job); len(sources) > 0 {
			ctx, cancel := context.WithTimeout(context.Background(), infoTimeout)
			defer cancel()
			// After a failure of either, the node actor asks again once it has the job.
			_ = n.host.ReadAttributes(ctx, sources)
			_, _ = n.loop.Call(ctx, command.SetReported{Reported: n.host.Node().Reported}, nil)
		}
	}
	return *n.host.Node()
}

const infoTimeout = 5 * time.Second

// VariableChanged only advances the index. Templates watch the store themselves.
func (n *Node) VariableChanged(_, _ string) { n.view.Touch() }

func (n *Node) Call(ctx context.Context, cmd command.Command, a *backend.Attachments) (command.Reply, error) {
	var unstage func(effect.Fault)
	if a != nil {
		unstage = n.specs.Stage(a.Spec, a.Source, a.Credentials)
	}
	return n.loop.Call(ctx, cmd, unstage)
}

func (n *Node) Wait(ctx context.Context, done func() (bool, error)) error {
	return n.view.Until(ctx, done)
}

// Events returns the stored events.
func (n *Node) Events() *eventlog.Log { return n.events }

// WarmKeeper starts the keeper process in the background, unless it is running.
func (n *Node) WarmKeeper() { n.keeper.Warm() }

// WarmRenderer starts a renderer process in the background, unless one is running.
func (n *Node) WarmRenderer() { n.templates.Warm() }

// Stats is the part of a node's health that the actors do not know.
type Stats struct {
	world.Stats
	JournalProblem, EventsProblem, ClockProblem string // empty if there is none
}

// Stats returns the current values.
func (n *Node) Stats() Stats {
	stats := Stats{Stats: n.loop.Stats(), EventsProblem: n.events.Trouble()}
	if n.journal != nil {
		stats.JournalProblem = n.journal.Trouble()
	}
	if jump := n.config.WallClock().Sub(n.now().Std()); jump.Abs() >= time.Minute {
		way := "ahead"
		if jump < 0 {
			way = "back"
		}
		stats.ClockProblem = fmt.Sprintf("it has been set %s by %s; the times of events and statuses keep to the old clock until the node is started again",
			way, jump.Abs().Round(time.Second))
	}
	return stats
}
