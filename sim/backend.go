package sim

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"strings"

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

// simulation is the [backend.Backend] of a simulated node.
type simulation struct {
	cluster   *Cluster
	provide   bool // create the host volumes and networks that jobs ask for
	hardware  Hardware
	secrets   *secret.Store
	variables *variables.Store
	closed    context.Context
	close     context.CancelCauseFunc

	// The cluster's lock guards the rest, apart from the agent's view.
	agent            *simnode.Node
	label            string // of its lines in the timeline
	off, partitioned outage
	closing          bool
	repliesToLose    int  // by steps of the test
	faultyReply      bool // a fault loses the next
	events           []messages.Event
	sources          map[messages.SpecID][]byte
}

// newSimulation returns a machine whose agent has not been started, alone in a new cluster.
func newSimulation(config Config) *simulation {
	c := NewCluster(ClusterConfig{Seed: config.Seed, InventData: config.InventData, ManualClock: config.ManualClock, Timeline: config.Timeline})
	s := c.newMachine()
	s.provide = config.Node == nil
	return s
}

// newMachine returns a machine whose agent has not been started.
func (c *Cluster) newMachine() *simulation {
	defer c.lock()()
	s := &simulation{cluster: c, secrets: secret.New(nil), sources: map[messages.SpecID][]byte{}}
	s.closed, s.close = context.WithCancelCause(context.Background())
	s.variables = variables.InMemory(c.Now)
	s.agent = c.world.Add(simnode.Options{
		Kinds: actors.Kinds(), Seed: c.config.Seed + uint64(len(c.nodes))<<32,
		Record: func(e simnode.Entry) {
			if event, ok := e.Output.(messages.Event); ok {
				s.events = append(s.events, event)
			}
			e.Node = s.label
			c.timeline.print(e)
		},
	})
	s.agent.Decide = s.decide
	s.off.change, s.partitioned.change = s.onPower, s.onPartition
	return s
}

func (s *simulation) lock() (unlock func()) { return s.cluster.lock() }

func (s *simulation) View() *view.View            { return s.agent.View }
func (s *simulation) Secrets() *secret.Store      { return s.secrets }
func (s *simulation) Variables() *variables.Store { return s.variables }
func (s *simulation) Done() <-chan struct{}       { return s.closed.Done() }

// Err is what every call of a node asks first, so this is where one that cannot be reached takes its time to fail.
func (s *simulation) Err() error {
	defer s.lock()()
	err := s.refusal()
	if errors.Is(err, ErrUnreachable) && !s.cluster.config.ManualClock {
		s.agent.Advance(connectTimeout)
	}
	return err
}

// refusal says why the node takes no call now, if it does not.
func (s *simulation) refusal() error {
	if err := context.Cause(s.closed); err != nil || !s.off.active() && !s.partitioned.active() {
		return err
	}
	return fmt.Errorf("node %s: %w", s.agent.World.Node.Name, ErrUnreachable)
}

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
	s.cluster.onCommand(s)
	if err := s.refusal(); err != nil {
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
	_, closing := cmd.(command.Shutdown)
	s.closing = s.closing || closing
	reply := s.agent.Call(cmd)
	if closing && s.cluster.config.ManualClock && reply.Fault.OK() {
		s.agent.RunUntil(waitLimit, func() bool { return s.agent.View.ShutdownDone() != nil })
	}
	if s.repliesToLose > 0 || s.faultyReply || s.refusal() != nil || reply.Request == 0 {
		s.repliesToLose, s.faultyReply = max(s.repliesToLose-1, 0), false
		s.agent.Note("the reply is lost")
		return command.Reply{}, fmt.Errorf("the reply of node %s was lost: %w", s.agent.World.Node.Name, ErrUnreachable)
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
	look := func() (bool, error) {
		if err := s.Err(); errors.Is(err, ErrUnreachable) {
			return false, err
		}
		return done()
	}
	if s.cluster.config.ManualClock {
		return s.agent.View.Until(ctx, look)
	}
	defer s.lock()()
	limit := s.cluster.limitOf(ctx)
	if s.agent.RunUntil(limit, func() (ok bool) {
		s.cluster.mu.Unlock() // done may call the node
		defer s.cluster.mu.Lock()
		if ok, err = look(); !ok {
			err = cmp.Or(err, context.Cause(s.closed), ctx.Err())
		}
		return ok || err != nil
	}) {
		return err
	}
	return fmt.Errorf("still not ready after %s of simulated time: %w", limit, context.DeadlineExceeded)
}

func (s *simulation) Close(context.Context, command.ShutdownMode) error {
	defer s.lock()()
	s.close(command.ErrClosed)
	s.agent.Crash() // The cluster goes on, and no result may reach these actors.
	s.agent.View.Close()
	return s.failure()
}

func (s *simulation) failure() error {
	if violation := s.agent.Checker.Violation; violation != nil {
		return (*Violation)(violation)
	}
	return s.cluster.timeline.err
}
