package transcript

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/troupe/troupe/internal/engine/codec"
	"github.com/troupe/troupe/internal/sim/simnode"
	"github.com/troupe/troupe/jobspec"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/command"
)

var commands = map[string]func(*script, *call){
	"submit": (*script).submit, "place": (*script).place, "stop": (*script).stop, "restart": (*script).restart,
	"signal": (*script).signal, "promote": (*script).promote,
	"reschedule": (*script).reschedule, "suspend": (*script).suspend, "shutdown": (*script).shutdown,
	"driver": (*script).driver, "kill-child": (*script).killChild,
	"degrade": (*script).degrade, "address": (*script).address, "flush-firewall": (*script).flushFirewall,
	"fail-deployment": (*script).failDeployment, "revert": (*script).revert, "scale": (*script).scale, "dispatch": (*script).dispatch,

	"advance": (*script).advance, "set": (*script).set, "delete": (*script).delete,

	"exit": (*script).exit, "behave": (*script).behave, "fail": (*script).failEffect, "slow": (*script).slow,
	"fix": (*script).fix, "consul": (*script).consul, "vault": (*script).vault, "expire-token": (*script).expireToken,
	"check": (*script).check, "break-socket": (*script).breakSocket, "port": (*script).port, "leftover": (*script).leftover,
	"crash-agent": (*script).crashAgent, "reboot": (*script).reboot, "move": (*script).move, "start-agent": (*script).startAgent,
	"panic": (*script).panic, "node": (*script).configure,

	"issuer": (*script).setIssuer,
	"join":   (*script).join, "intro-token": (*script).introToken, "server": (*script).server, "break-link": (*script).breakLink,
	"assign": (*script).assign, "collect": (*script).collect, "purge-node": (*script).purgeNode,
	"wipe-servers": (*script).wipeServers, "snapshot": (*script).snapshot,

	"show": (*script).show, "hide": (*script).hide,
}

// inspections run once all that is due at the present instant has happened.
var inspections = map[string]func(*script, *call){
	"status": (*script).status, "why": (*script).why, "services": (*script).services, "files": (*script).files,
	"env": (*script).env, "effects": (*script).effects, "settled": (*script).settled, "clean": (*script).clean,
	"servers": (*script).servers, "runs": (*script).runs,
}

// setupCommands can come before the first agent starts.
var setupCommands = []string{"issuer", "node", "consul", "vault", "set", "leftover", "show", "hide", "fail", "slow", "port", "behave", "join", "server"}

// alloc finds an allocation by its name in the script, or by its id.
func (s *script) alloc(word string) (messages.AllocID, bool) {
	if slices.Contains(s.allocs, messages.AllocID(word)) {
		return messages.AllocID(word), true
	}
	number, err := strconv.Atoi(strings.TrimPrefix(word, "a"))
	if err != nil || word[0] != 'a' || number < 1 || number > len(s.allocs) {
		return "", false
	}
	return s.allocs[number-1], true
}

func (s *script) needAlloc(c *call, word string) messages.AllocID {
	id, ok := s.alloc(word)
	if !ok {
		c.fail("there is no allocation %q", word)
	}
	return id
}

// tasks reads a TASK, as a pattern for simnode.Matches.
func (s *script) tasks(c *call) messages.TaskRef {
	word := c.next("task")
	if alloc, name, both := strings.Cut(word, "/"); both {
		return messages.TaskRef{Alloc: s.needAlloc(c, alloc), Name: name}
	}
	if id, ok := s.alloc(word); ok {
		return messages.TaskRef{Alloc: id}
	}
	return messages.TaskRef{Name: word}
}

// eachAlloc visits the allocation that a pattern names, or else the unfinished ones that have its task.
func (s *script) eachAlloc(c *call, pattern messages.TaskRef, visit func(command.ForJob, messages.AllocID)) {
	found := false
	for _, a := range s.node.View.Allocs(messages.JobKey{}, "") {
		has := slices.ContainsFunc(a.Tasks, func(t messages.TaskStatus) bool { return simnode.Matches(pattern, t.Task) })
		if a.Status.ID == pattern.Alloc || has && !a.Status.State.Final() {
			found = true
			visit(command.ForJob{Job: a.Status.Job.Key}, a.Status.ID)
		}
	}
	if !found {
		c.fail("no allocation has such a task")
	}
}

// forJob reads a JOB, which must come after every flag and option has been read.
func (s *script) forJob(c *call) command.ForJob {
	if len(c.words) == 0 {
		return command.ForJob{Job: s.job}
	}
	id, namespace, _ := strings.Cut(c.next("job"), "@")
	return command.ForJob{Job: messages.JobKey{Namespace: cmp.Or(namespace, "default"), ID: id}}
}

func (s *script) send(c *call, command command.Command) {
	if !s.node.Up() {
		c.fail("no agent runs")
	}
	if c.err == nil {
		s.node.Send(codec.WithOrigin(command, c.origin))
	}
}

func (s *script) compile(c *call) *messages.Job {
	var options jobspec.Options
	c.option("var", func(assignment string) { options.Vars = append(options.Vars, assignment) })
	s.source = cmp.Or(c.body, s.source)
	file, err := jobspec.Parse("job.hcl", []byte(s.source), options)
	if err != nil {
		c.fail("%w", err)
		return nil
	}
	job, problems := file.Compile(jobspec.CompileOptions{})
	if job == nil {
		c.fail("%w", problems.Err())
		return nil
	}
	s.job = job.Key
	return job
}

func (s *script) submit(c *call) {
	command := command.Submit{Job: s.compile(c)}
	c.option("if-version", func(value string) { command.IfVersion = new(c.number(value)) })
	s.send(c, command)
}

func (s *script) place(c *call) {
	job := s.compile(c)
	alloc := messages.Assignment{ID: messages.AllocID(c.next("allocation id")), Canary: c.flag("canary"), Migrate: c.flag("migrate"), ChosenPorts: map[string]int{}}
	if job != nil {
		alloc.Group = job.Groups[0].Name
	}
	c.option("group", func(name string) { alloc.Group = name })
	c.option("previous", func(id string) { alloc.Previous = messages.AllocID(id) })
	c.option("deployment", func(name string) { alloc.Deployment = name })
	c.intOption("index", &alloc.Index)
	alloc.Generation, alloc.Decided, alloc.HoldAfterReboot, alloc.Version = generation(c), c.flag("decided"), c.flag("hold"), -1
	for label, number := range c.pairs("port") {
		alloc.ChosenPorts[label] = c.number(number)
	}
	s.send(c, command.Place{Job: job, Alloc: alloc})
}

func generation(c *call) uint64 {
	var number int
	c.intOption("generation", &number)
	return uint64(max(number, 0))
}

func (s *script) stop(c *call) {
	options := messages.StopOptions{Force: c.flag("force"), NoDelay: c.flag("no-delay")}
	purge, generation := c.flag("purge"), generation(c)
	if len(c.words) > 0 {
		if _, ok := s.alloc(c.words[0]); ok {
			s.eachAlloc(c, s.tasks(c), func(job command.ForJob, id messages.AllocID) {
				s.send(c, command.StopAlloc{ForJob: job, StopOptions: options, Alloc: id, Purge: purge})
			})
			return
		}
	}
	s.send(c, command.StopJob{ForJob: s.forJob(c), StopOptions: options, Purge: purge, Generation: generation})
}

func (s *script) restart(c *call) {
	all, inTurn, tasks := c.flag("all"), c.flag("in-turn"), s.tasks(c)
	s.eachAlloc(c, tasks, func(job command.ForJob, id messages.AllocID) {
		s.send(c, command.Restart{ForJob: job, Alloc: id, Task: tasks.Name, All: all, InTurn: inTurn})
	})
}

func (s *script) signal(c *call) {
	tasks, signal := s.tasks(c), messages.Signal(c.next("signal"))
	s.eachAlloc(c, tasks, func(job command.ForJob, id messages.AllocID) {
		s.send(c, command.SendSignal{ForJob: job, Alloc: id, Task: tasks.Name, Signal: signal})
	})
}

func (s *script) promote(c *call) {
	var groups []string
	c.option("group", func(name string) { groups = append(groups, name) })
	s.send(c, command.Promote{ForJob: s.forJob(c), Groups: groups})
}

func (s *script) reschedule(c *call) { s.send(c, command.RetryFailed{ForJob: s.forJob(c)}) }

func (s *script) suspend(c *call) { s.send(c, command.Shutdown{Mode: command.SuspendTasks}) }

func (s *script) shutdown(c *call) {
	s.send(c, command.Shutdown{Mode: command.StopTasks, StopOptions: messages.StopOptions{Force: c.flag("force")}})
}

func (s *script) failDeployment(c *call) { s.send(c, command.FailDeployment{ForJob: s.forJob(c)}) }

func (s *script) revert(c *call) {
	var version int
	c.intOption("version", &version)
	s.send(c, command.Revert{ForJob: s.forJob(c), Version: version})
}

func (s *script) scale(c *call) {
	var cmd command.Scale
	c.option("group", func(name string) { cmd.Event.Group = name })
	c.option("count", func(value string) { cmd.Event.Count = new(c.number(value)) })
	c.option("from", func(id string) { cmd.From = messages.SpecID(id) })
	cmd.ForJob = s.forJob(c)
	if job, _ := s.node.View.Job(cmd.Job); job.Status.Job != nil {
		spec := job.Status.Job
		cmd.Event.Group, cmd.From = cmp.Or(cmd.Event.Group, spec.Groups[0].Name), cmp.Or(cmd.From, spec.Spec)
		cmd.To = messages.SpecID(fmt.Sprintf("scaled-%s-%d", spec.Key.ID, job.Status.Versions[0].Number))
	}
	s.send(c, cmd)
}

func (s *script) dispatch(c *call) {
	command := command.Dispatch{Meta: c.pairs("meta")}
	c.option("payload", func(text string) { command.Payload = messages.Secret("${secret." + text + "}") })
	command.ForJob = s.forJob(c)
	s.send(c, command)
}

func (s *script) advance(c *call) { s.node.Advance(c.duration(c.next("duration"))) }
