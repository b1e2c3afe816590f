package sim

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"strings"
	"sync"
	"time"

	"github.com/troupe/troupe/actors"
	"github.com/troupe/troupe/internal/engine/backend"
	"github.com/troupe/troupe/internal/engine/timeline"
	"github.com/troupe/troupe/internal/engine/view"
	"github.com/troupe/troupe/internal/sim/model"
	"github.com/troupe/troupe/internal/sim/run"
	"github.com/troupe/troupe/internal/sim/simnode"
	"github.com/troupe/troupe/internal/state/secret"
	"github.com/troupe/troupe/internal/state/variables"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/command"
)

// waitLimit is how much virtual time a wait lets pass before it gives up.
const waitLimit = 24 * time.Hour

// simulation is the [backend.Backend] of a simulated node.
type simulation struct {
	provide   bool // create the host volumes and networks that jobs ask for
	manual    bool // waits let no time pass
	secrets   *secret.Store
	variables *variables.Store
	closed    context.Context
	close     context.CancelCauseFunc

	mu       sync.Mutex // guards the rest, apart from the agent's view
	agent    *simnode.Node
	timeline printer
	events   []messages.Event
	sources  map[messages.SpecID][]byte
}

// newSimulation returns a machine whose agent has not been started.
func newSimulation(config Config) *simulation {
	s := &simulation{
		provide: config.Node == nil, manual: config.ManualClock, secrets: secret.New(nil),
		timeline: printer{to: config.Timeline}, sources: map[messages.SpecID][]byte{},
	}
	s.closed, s.close = context.WithCancelCause(context.Background())
	s.variables = variables.InMemory(func() time.Time {
		defer s.lock()()
		return s.agent.World.Now().Std()
	})
	s.agent = simnode.New(simnode.Options{
		Kinds: actors.Kinds(), Seed: config.Seed, Latency: time.Millisecond, InventData: config.InventData,
		Record: func(e simnode.Entry) {
			if event, ok := e.Output.(messages.Event); ok {
				s.events = append(s.events, event)
			}
			s.timeline.print(e)
		},
	})
	return s
}

func (s *simulation) lock() (unlock func()) {
	s.mu.Lock()
	return s.mu.Unlock
}

func (s *simulation) View() *view.View            { return s.agent.View }
func (s *simulation) Secrets() *secret.Store      { return s.secrets }
func (s *simulation) Variables() *variables.Store { return s.variables }
func (s *simulation) Done() <-chan struct{}       { return s.closed.Done() }
func (s *simulation) Err() error                  { return context.Cause(s.closed) }

func (s *simulation) Info(job *messages.Job) messages.Node {
	defer s.lock()()
	info, _ := s.infoFor(job)
	if job != nil && s.provide && len(job.ConsulNamespaces) > 0 { // The model has one namespace, of any name.
		info.ConsulEnv = map[string]string{"CONSUL_NAMESPACE": job.ConsulNamespaces[0]}
	}
	return info
}

func (s *simulation) Fingerprint(context.Context) backend.Fingerprint {
	defer s.lock()()
	machine := s.agent.World
	found := backend.Fingerprint{Info: machine.Node, Interface: "sim0", Unhealthy: map[string]string{}}
	for name := range machine.Node.Drivers {
		if machine.Node.Attributes["driver."+name] == "" {
			found.Unhealthy["driver."+name] = "the node's config disables it"
		}
	}
	for source, condition := range map[string]model.Condition{"consul": machine.Consul.Condition(), "vault": machine.Vault.Condition()} {
		attributes := merged(machine.Node.Attributes)
		maps.DeleteFunc(attributes, func(name, _ string) bool { return !strings.HasPrefix(name, source+".") })
		if found.Info = found.Info.WithReported(messages.Reported{source: attributes}); condition != model.Up && len(attributes) > 0 {
			found.Unhealthy[source] = "it is " + string(condition)
		}
	}
	return found
}

// ConsulVersion names the edition that refuses no job.
func (s *simulation) ConsulVersion(context.Context) (string, error) {
	return model.ConsulVersion + "+ent", nil
}

// infoFor describes the node with all that it would create for a job, and reports whether that is anything.
func (s *simulation) infoFor(job *messages.Job) (info messages.Node, changed bool) {
	if info = s.agent.World.Node; job != nil && s.provide {
		info.HostVolumes, info.HostNetworks = merged(info.HostVolumes), merged(info.HostNetworks)
		changed = run.Provide(&info, job)
	}
	return info, changed
}

func (s *simulation) Source(id messages.SpecID) ([]byte, error) {
	defer s.lock()()
	return s.sources[id], nil
}

// VariableChanged copies a variable to the model, which has one value for each path and no namespaces.
func (s *simulation) VariableChanged(namespace, path string) {
	if v, ok := s.variables.Get(namespace, path); ok {
		s.set("nomadVar", path, fmt.Sprintf("%q", v.Items))
	} else {
		defer s.lock()()
		s.agent.Note("nomadVar %s is deleted", path)
		s.agent.World.Delete(model.Datum{Kind: "nomadVar", Name: path})
	}
	s.agent.View.Touch()
}

func (s *simulation) Call(_ context.Context, cmd command.Command, attachments *backend.Attachments) (command.Reply, error) {
	defer s.lock()()
	if err := s.Err(); err != nil {
		return command.Reply{}, err
	}
	if info, changed := s.infoFor(jobOf(cmd)); changed {
		// The actors learn of new volumes and networks as on a live node: when the agent restarts.
		s.agent.World.Node = info
		s.agent.Crash()
		s.agent.Start()
	}
	if attachments != nil {
		s.sources[attachments.Spec] = attachments.Source
	}
	s.agent.Note("%s", timeline.Describe(cmd))
	reply := s.agent.Call(cmd)
	if _, closing := cmd.(command.Shutdown); closing && s.manual {
		s.agent.RunUntil(waitLimit, func() bool { return s.agent.View.ShutdownDone() != nil })
	}
	return reply, nil
}

// jobOf returns the job that a command carries, or nil.
func jobOf(cmd command.Command) *messages.Job {
	switch cmd := cmd.(type) {
	case command.Submit:
		return cmd.Job
	case command.Place:
		return cmd.Job
	}
	return nil
}

func (s *simulation) Wait(ctx context.Context, done func() (bool, error)) (err error) {
	if s.manual {
		return s.agent.View.Until(ctx, done)
	}
	defer s.lock()()
	if s.agent.RunUntil(waitLimit, func() (ok bool) {
		s.mu.Unlock() // done may call the node
		defer s.mu.Lock()
		if ok, err = done(); !ok {
			err = cmp.Or(err, s.Err(), ctx.Err())
		}
		return ok || err != nil
	}) {
		return err
	}
	return fmt.Errorf("still not ready after %s of simulated time: %w", waitLimit, context.DeadlineExceeded)
}

func (s *simulation) Close(context.Context, command.ShutdownMode) error {
	defer s.lock()()
	s.close(command.ErrClosed)
	s.agent.Close()
	s.agent.View.Close()
	return s.failure()
}

func (s *simulation) failure() error {
	if violation := s.agent.Checker.Violation; violation != nil {
		return (*Violation)(violation)
	}
	return s.timeline.err
}
