// Package transcript runs the actors through scripts on the simulated world, and
// compares what happens with the text that follows each command. Run the tests
// with -rewrite to record it. The invariants are checked throughout.
//
// Each file starts a new node, with Consul and Vault up and empty. Effects take
// no time unless they are slowed, and time passes only in advance. A task takes
// 100 ms to obey its stop signal; one that is meant to finish exits with 0 after 1 s.
// Allocations are called a1, a2 and so on, in the order of their appearance.
//
// Below, TASK is NAME, a1/NAME or a1, and may match several. JOB is ID or
// ID@NAMESPACE, and may be left out for the job submitted last.
//
// Commands to the agent, each of which takes its sender as [by=NAME] [confined]:
//
//	submit [if-version=N] [var=NAME=VALUE]   the job file follows; without one, the last again
//	place ID [group=G] [index=N] [port=LABEL=N] [canary] [previous=ID]
//	    [deployment=D] [generation=N] [decided] [hold]   likewise
//	stop [JOB|a1] [purge] [force] [no-delay] [generation=N]
//	restart TASK [all] [in-turn]
//	reschedule [JOB]
//	suspend
//	shutdown [force]                 stops every job
//	signal TASK SIGHUP
//	promote [JOB] [group=G]
//	fail-deployment [JOB]
//	revert [JOB] version=N
//	scale [JOB] [group=G] [count=N] [from=SPEC]
//	dispatch [JOB] [meta=KEY=VALUE] [payload=TEXT]
//
// Nomad's servers, which are called s1, s2 and so on. The node's config names only s1, which leads at first:
//
//	join [servers=3] [old] [strict] [ttl=10s] [lease=2s]   before the first agent; see model.Nomad
//	intro-token                      the node has one from now on
//	assign ID [index=N] [version=N] [deployment=D] [canary] [previous=ID] [refusal=WHY]
//	    [stop-after=30s] [disconnect] [remote] [stop] [ended]   a new generation; a job file may follow
//	collect ID
//	purge-node
//	wipe-servers [index=N]           they begin anew, and their log gets that far before the node is back
//	snapshot save|restore
//	server s1|all [lag=5s] [up|down|silent|isolated]
//	break-link
//
// Time and data:
//
//	advance 5s
//	set [key|service|secret|nomadVar] NAME VALUE   a key by default
//	delete [key|service|secret|nomadVar] NAME
//
// The value "poison" makes a template fail. A task that starts with "unhealthy" fails its
// checks, and one that starts with "crash" exits. A secret whose path holds /creds/ is leased, and
// needs no set.
//
// Faults:
//
//	exit TASK CODE|SIGNAME|oom|unknown
//	behave TASK normal | ignore-signals | unhealthy | fail-scripts | stop-after=2s |
//	    exit-after=1s (0s: never) | code=N | fail-start=KIND ...
//	fail EFFECT KIND [TIMES] [late]   always without TIMES; late: it is applied first
//	slow EFFECT 2s [late]             late: it is applied at once, and its answer is slow
//	fix [EFFECT]                      ends fail and slow
//	consul up|down|deny|busy|restart-empty|reset-index   restart-empty loses the keys too
//	consul discard-output|down-instances   checks have no output; each service has an instance that has always failed
//	consul restart [down=1s] [replay=1s] [absent=1s] [unchecked=1s]   with its data; see model.Restart
//	consul nomad-syncs                a Nomad client removes what it takes for its leftovers
//	consul [version=1.7.3] [envoy=1.30.1,1.29.4] [acls=true] [limit=N]
//	consul lose-tokens | token-lag=1s   how long a new token takes to reach every server
//	vault up|down|deny|busy | [token-ttl=1h] [lease-ttl=1h] [max-ttl=2h]
//	vault children-only | other-pages=2 | logins   see model.Vault
//	expire-token TASK
//	issuer up|down|deny|busy           of workload identities
//	check NAME passing|warning|critical|auto   NAME of a check or of its service
//	break-socket a1 http|grpc
//	driver NAME up|down|hung
//	kill-child TASK                  for lack of memory
//	degrade read-only|no-descriptors   until fix
//	address IP [keep-old]              needs node follow-address
//	flush-firewall
//	port N taken|free
//	leftover alloc|service ID
//	crash-agent [down], reboot [down], start-agent   down: it stays away until start-agent
//	move [data] [down]                               restores a backup on another machine
//	panic [a1/]KIND[:NAME] [on=MESSAGE] [times=N]   at that actor's next message, such as task:web
//	panic after=N [late]                       at the Nth handler call from now
//	node [connections=N] [keep-for=1h] [keep-allocs=N] [vault-poll=1m] [ports=MIN-MAX]
//	    [volume=NAME] [network=NAME] [meta=KEY=VALUE] [follow-address] [memory=MB] [overcommit=true]   for the next agent, or the first
//
// KIND is unreachable, busy, denied, not-found, failed, fatal or node-trouble.
//
// Inspection:
//
//	status                jobs, allocations and tasks
//	runs [JOB]            what has become of its launches
//	why TASK              what it waits for, and the chain of its last restart
//	services              what Consul holds, and the built-in ones
//	servers               what Nomad's servers hold
//	files TASK
//	env TASK [PREFIX...]  and its config
//	effects               those in flight, and the connections to Consul
//	settled               fails unless the node has converged
//	clean                 fails if anything is still held
//	show TYPE...|all      adds messages to the timeline, such as Render, Commit or Exit
//	hide TYPE...|all      takes them out, such as Event, File or Received; hide all ends show all
//
// Any command takes "quiet", which drops its timeline. Several commands can share
// a line, with " ; " between them; they happen at one instant.
package transcript

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/cockroachdb/datadriven"

	"github.com/troupe/troupe/internal/engine/loop"
	"github.com/troupe/troupe/internal/engine/timeline"
	"github.com/troupe/troupe/internal/sim/model"
	"github.com/troupe/troupe/internal/sim/simnode"
	"github.com/troupe/troupe/messages"
)

// Run runs every file below a folder, each as a subtest.
func Run(t *testing.T, dir string, kinds []loop.Kind) {
	datadriven.Walk(t, dir, func(t *testing.T, path string) {
		s := &script{shown: map[string]bool{}}
		s.node = simnode.New(simnode.Options{Kinds: kinds, Seed: 1, Recode: true, Record: s.record})
		defer s.node.Close()
		datadriven.RunTest(t, path, func(t *testing.T, d *datadriven.TestData) string {
			output, err := s.run(d)
			if err != nil {
				d.Fatalf(t, "%v\n%s", s.rename(err.Error()), output)
			}
			return output
		})
	})
}

// script is the state of one file.
type script struct {
	saved   *model.ServerState // the last snapshot of the servers
	node    *simnode.Node
	started bool

	entries []simnode.Entry
	printed []string
	shown   map[string]bool // by type, where it differs from Notable
	allocs  []messages.AllocID

	source string // of the last job
	job    messages.JobKey
}

func (s *script) run(d *datadriven.TestData) (output string, err error) {
	words := []string{d.Cmd}
	for _, arg := range d.CmdArgs {
		if words = append(words, arg.Key); arg.Vals != nil {
			words[len(words)-1] += "=" + strings.Join(arg.Vals, ",")
		}
	}
	quiet := slices.Contains(words, "quiet")
	words = slices.DeleteFunc(words, func(word string) bool { return word == "quiet" })
	s.entries, s.printed = nil, nil
	for len(words) > 0 && err == nil {
		end := slices.Index(append(words, ";"), ";")
		err = s.do(&call{words: words[:end], body: d.Input})
		words = words[min(end+1, len(words)):]
	}
	s.node.Advance(0)
	if violation := s.node.Checker.Violation; err == nil && violation != nil {
		err = fmt.Errorf("broken invariant: %w", violation)
	}
	if quiet && err == nil {
		s.entries = nil
	}
	return s.output(), err
}

func (s *script) do(c *call) error {
	name := c.next("command")
	command, inspects := inspections[name]
	if !inspects {
		command = commands[name]
	}
	if command == nil {
		return fmt.Errorf("unknown command %q; package transcript lists them", name)
	}
	if !s.started && !slices.Contains(setupCommands, name) {
		s.started = true
		s.node.Start()
		s.node.Advance(0)
	}
	if inspects {
		s.node.Advance(0)
	}
	c.origin.Confined = c.flag("confined")
	c.option("by", func(name string) { c.origin.By = name })
	command(s, c)
	if c.err == nil && len(c.words) > 0 {
		c.fail("%q is not understood", c.words[0])
	}
	if c.err != nil {
		return fmt.Errorf("%s: %w", name, c.err)
	}
	return nil
}

func (s *script) record(e simnode.Entry) {
	if status, ok := e.Output.(messages.AllocStatus); ok && !slices.Contains(s.allocs, status.ID) {
		s.allocs = append(s.allocs, status.ID)
	}
	show, set := s.shown[e.Type()]
	if event, ok := e.Output.(messages.Event); ok && !set {
		show, set = s.shown[strings.ReplaceAll(string(event.Type), " ", "")]
	}
	if show || !set && (s.shown["all"] || e.Notable()) {
		s.entries = append(s.entries, e)
	}
}

func (s *script) print(format string, args ...any) {
	s.printed = append(s.printed, s.rename(timeline.Clean(fmt.Sprintf(format, args...))))
}

// rename gives allocations the names that a script uses, and leaves a scheduler's ids alone.
func (s *script) rename(text string) string {
	for i, id := range s.allocs {
		if short := timeline.Clean(string(id)); short != string(id) {
			text = strings.NewReplacer(string(id), "a"+strconv.Itoa(i+1), short, "a"+strconv.Itoa(i+1)).Replace(text)
		}
	}
	return text
}

// output gives the time only where it changes.
func (s *script) output() string {
	var lines []string
	last := time.Duration(-1)
	for _, e := range s.entries {
		at := ""
		if e.At != last {
			at, last = timeline.Elapsed(e.At), e.At
		}
		who, what := e.Words()
		lines = append(lines, fmt.Sprintf("%-8s %-18s %s", at, s.rename(who), s.rename(what)))
	}
	if lines = append(lines, s.printed...); len(lines) == 0 {
		return ""
	}
	return strings.Join(lines, "\n") + "\n"
}
