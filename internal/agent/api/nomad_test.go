package api

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/troupe/troupe/internal/sys/subprocess"
	"github.com/troupe/troupe/internal/test/testenv"
)

// TestBothNomadCLIsDriveTheAgent runs each story with each CLI, all at once, against one real agent.
func TestBothNomadCLIsDriveTheAgent(t *testing.T) {
	if !testenv.InNetns(t) {
		return
	}
	env := startAgent(t)
	var all sync.WaitGroup // t.Parallel would run only as many as there are cores, and most of a story is waiting.
	for _, version := range []string{"1.6.3", "1.11.3"} {
		binary := testenv.Binary(t, "nomad-"+version)
		for name, story := range map[string]func(*cli){
			"service": serviceStory, "files": filesStory, "restarts": restartStory, "rollouts": rolloutStory,
			"children": childrenStory, "refusals": refusalStory, "variables": variableStory, "scaling": scalingStory,
		} {
			all.Go(func() {
				t.Run(version+"/"+name, func(t *testing.T) {
					id := name + "-" + strings.ReplaceAll(version, ".", "-")
					story(&cli{t: t, binary: binary, env: env, dir: t.TempDir(), id: id, recent: version != "1.6.3"})
				})
			})
		}
	}
	all.Wait()
}

// startAgent returns the environment of a client.
func startAgent(t *testing.T) []string {
	dir, address := t.TempDir(), fmt.Sprintf("127.0.0.1:%d", testenv.FreePort(t))
	program := testenv.BuildStatic(t, "./cmd/runtime")
	command := exec.Command(program, "agent", "--data-dir", dir, "--http", address)
	command.Env = []string{"PATH=/usr/bin:/bin"}
	agent, err := subprocess.Start(command)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { agent.Stop(time.Minute) })
	var client *nomad.Client
	var token []byte
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	if err := agent.Await(ctx, func(context.Context) (err error) {
		if token, err = os.ReadFile(filepath.Join(dir, "token")); err != nil {
			return err
		}
		token = bytes.TrimSpace(token)
		if client, err = nomad.NewClient(&nomad.Config{Address: "http://" + address, SecretID: string(token)}); err != nil {
			return err
		}
		_, err = client.Status().Leader()
		return err
	}); err != nil {
		t.Fatal(err)
	}
	// Tasks would outlive the agent.
	t.Cleanup(func() {
		testenv.Eventually(t, "the purge of every job", func() bool {
			jobs, _, err := client.Jobs().List(&nomad.QueryOptions{Namespace: "*"})
			for _, job := range jobs {
				_, _, _ = client.Jobs().Deregister(job.ID, true, &nomad.WriteOptions{Namespace: job.Namespace}) // It may have gone since.
			}
			return err == nil && len(jobs) == 0
		})
	})
	return []string{"NOMAD_ADDR=http://" + address, "NOMAD_TOKEN=" + string(token), "NOMAD_CLI_NO_COLOR=1", "HOME=" + t.TempDir()}
}

// cli is one version of Nomad's CLI, and the id of a job that is the story's alone.
type cli struct {
	t           *testing.T
	binary, dir string
	env         []string
	id          string
	recent      bool
	stdin       string
}

// command splits a line at spaces, and puts the job's id for JOB.
func (c *cli) command(line string) *exec.Cmd {
	ctx, cancel := context.WithTimeout(c.t.Context(), 2*time.Minute)
	c.t.Cleanup(cancel)
	command := exec.CommandContext(ctx, c.binary, strings.Fields(strings.ReplaceAll(line, "JOB", c.id))...)
	command.Dir, command.Env, command.Stdin = c.dir, c.env, strings.NewReader(c.stdin)
	command.SysProcAttr = &syscall.SysProcAttr{Setsid: true} // It must find no terminal.
	return command
}

var spaces = regexp.MustCompile(` +`)

// exits runs a command, and checks its exit code and its output, in which runs of spaces count as one.
func (c *cli) exits(code int, line string, parts ...string) string {
	c.t.Helper()
	command := c.command(line)
	raw, err := command.CombinedOutput()
	output := spaces.ReplaceAllString(string(raw), " ")
	if command.ProcessState.ExitCode() != code || strings.Contains(output, "panic") {
		c.t.Fatalf("nomad %s: %v, want exit code %d:\n%s", line, err, code, output)
	}
	wantText(c.t, "nomad "+line, output, mapSlice(parts, func(p string) string { return strings.ReplaceAll(p, "JOB", c.id) })...)
	return output
}

func (c *cli) run(line string, parts ...string) string {
	c.t.Helper()
	return c.exits(0, line, parts...)
}

func (c *cli) eventually(line, part string) {
	c.t.Helper()
	testenv.Eventually(c.t, fmt.Sprintf("%q from nomad %s", part, line), func() bool {
		output, _ := c.command(line).Output()
		return strings.Contains(spaces.ReplaceAllString(string(output), " "), part)
	})
}

// follow starts a command that has no end. The func that it returns reads until some text.
func (c *cli) follow(line string) (await func(string)) {
	command := c.command(line)
	output, err := command.StdoutPipe()
	if command.Stderr = command.Stdout; err != nil || command.Start() != nil {
		c.t.Fatalf("cannot start nomad %s", line)
	}
	c.t.Cleanup(func() { _ = command.Wait() }) // The end of the test has killed it.
	var seen strings.Builder
	return func(part string) {
		c.t.Helper()
		for !strings.Contains(seen.String(), part) {
			if _, err := io.CopyN(&seen, output, 1); err != nil {
				c.t.Fatalf("nomad %s ended without %q:\n%s", line, part, &seen)
			}
		}
	}
}

func (c *cli) find(pattern, text string) string {
	c.t.Helper()
	match := regexp.MustCompile(pattern).FindStringSubmatch(text)
	if match == nil {
		c.t.Fatalf("nothing matches %s in:\n%s", pattern, text)
	}
	return match[1]
}

func (c *cli) write(name, text string) {
	if err := os.WriteFile(filepath.Join(c.dir, name), []byte(text), 0o600); err != nil {
		c.t.Fatal(err)
	}
}

// save writes the story's job as job.hcl.
func (c *cli) save(s script) {
	s.id = c.id
	c.write("job.hcl", s.text())
}

// start runs a job until it is healthy, and returns the short id of an allocation.
func (c *cli) start(s script) string {
	c.t.Helper()
	c.save(s)
	return c.find(`Allocation "(\w+)" created`, c.run("job run job.hcl", `finished with status "complete"`, "successful"))
}

func serviceStory(c *cli) {
	web := script{job: quick, run: idle, group: `count = 2
network {
  port "http" {}
}
service {
  name     = "` + c.id + `"
  provider = "nomad"
  port     = "http"
  tags     = ["blue"]
  check {
    name      = "listens"
    type      = "tcp"
    interval  = "1s"
    timeout   = "1s"
    on_update = "ignore"
  }
}`}
	c.save(web)
	c.run("job validate job.hcl", "Job validation successful")
	c.exits(1, "job plan job.hcl", `+ Job: "JOB"`, "(2 create)", "Job Modify Index: 0")
	alloc := c.start(web)
	c.run("job plan job.hcl", "(2 ignore)")
	c.run("job status", "JOB service 50 running")
	c.run("job status JOB", "Status = running", "g 0 0 2 0 0 0", "Status = successful", alloc)
	c.run("job inspect JOB", `"command": "/bin/sh"`)
	c.run("alloc status -verbose "+alloc, "Client Status = running", "Deployment Health = healthy", "*http yes 127.0.0.1:", `Task "t" is "running"`, "Started", "listens readiness")
	c.run("service list", "JOB [blue]")
	c.run("service info -filter Tags.0==blue JOB", alloc)
	c.run("service info -filter Tags.0==red JOB", "No service registrations found")
	c.run("eval list -filter JobID==`JOB`", "job-register JOB")
	c.run("deployment list -filter JobID==`none`", "No deployments found")
	c.run("node status -filter Attributes[`kernel.name`]==linux", "ready")
	c.exits(1, "node status -filter Nope==1", "400", "Nope")
	c.run("service info JOB", "127.0.0.1:", alloc)
	node := c.find(`(?m)^(\w{8}) .* ready$`, c.run("node status", "eligible"))
	c.run("node status "+node, "Status = ready", "raw_exec", alloc)
	c.find(`(?m)^(\d+)/100 MHz [\d.]+ [KM]iB/300 MiB`, c.run("alloc status -stats "+alloc, "Memory Stats\nRSS Swap Usage", "CPU Stats\nPercent System Mode User Mode"))
	c.find(`Host Resource Utilization\n.*\n(\d+)/\d+ MHz [\d.]+ [MG]iB/`, c.run("node status -stats "+node, "Uptime = ", "Allocation Resource Utilization", "CPU = cpu0", "Memory Stats"))
	c.run("node status -self -verbose", "kernel.name = linux")
	c.run("status "+alloc, "Name = JOB.g[")

	web.task = `env { A = "1" }`
	c.save(web)
	plan := c.exits(1, "job plan job.hcl", `+/- Task: "t" (forces create/destroy update)`, `+ Env[A]: "1"`, "(2 create/destroy update)")
	c.exits(1, "job run -check-index 7 job.hcl", "Job not updated")
	c.run("job run -detach -check-index "+c.find(`Index: (\d+)`, plan)+" job.hcl", "Job registration successful", "Evaluation ID")
	c.run("job stop JOB", `finished with status "complete"`)
	c.eventually("job status -short JOB", "dead (stopped)")
	if c.recent {
		c.run("job start -detach JOB")
		c.eventually("job status -short JOB", "Status = running")
	}
	c.run("job stop -purge JOB", `finished with status "complete"`)
}

func filesStory(c *cli) {
	alloc := c.start(script{job: quick, run: `echo hunter2 >secrets/key; echo one >local/file; echo two >>local/file; echo err >&2
trap 'echo signalled; echo three >>local/file' USR1; echo first; echo last; while :; do sleep 600 & wait; done`})
	c.eventually("alloc logs "+alloc, "first\nlast\n")
	equal(c.t, "stderr", c.run("alloc logs -stderr "+alloc+" t"), "err\n")
	equal(c.t, "the tail", c.run("alloc logs -tail -n 1 -job JOB"), "last\n")
	c.run("alloc fs "+alloc+" t/local", "8 B", "file")
	c.run("alloc fs -stat "+alloc+" t/local/file", "text/plain")
	equal(c.t, "the file", c.run("alloc fs "+alloc+" t/local/file"), "one\ntwo\n")
	equal(c.t, "its tail", c.run("alloc fs -tail -n 1 "+alloc+" t/local/file"), "two\n")
	c.exits(1, "alloc fs "+alloc+" t/secrets/key", "403")

	logs, file := c.follow("alloc logs -f -stdout "+alloc), c.follow("alloc fs -f "+alloc+" t/local/file")
	logs("last")
	file("two")
	c.run("alloc signal -s SIGUSR1 " + alloc)
	logs("signalled")
	file("three")

	c.exits(1, "alloc exec "+alloc+" /no/such/program", "/no/such/program")
	c.stdin = "echo in $NOMAD_TASK_NAME; exit 3"
	c.exits(3, "alloc exec "+alloc+" /bin/sh", "in t")
}

func restartStory(c *cli) {
	alloc := c.start(script{job: quick, run: idle})
	c.run("alloc restart " + alloc)
	c.eventually("alloc status "+alloc, "Total Restarts = 1")
	c.run("job restart -yes -on-error=fail JOB", "Job restarted successfully")
	c.eventually("alloc status "+alloc, "Total Restarts = 2")
	c.run("job restart -yes -on-error=fail -reschedule JOB", "Job restarted successfully")
	next := c.find(`Replacement Alloc ID = (\w+)`, c.run("alloc status "+alloc, "Client Status = complete", "Desired Status = stop"))
	c.run("alloc stop "+next, `finished with status "complete"`)
	c.eventually("job status JOB", "g 0 0 1 0 2 0")
}

func rolloutStory(c *cli) {
	web := script{run: idle, job: "update {\nmin_healthy_time = \"10ms\"\ncanary = 1\n}"}
	c.start(web)
	canary := func(value string) (deployment string) {
		web.task = fmt.Sprintf("env { A = %q }", value)
		c.save(web)
		c.run("job run -detach job.hcl")
		c.eventually("job deployments -latest JOB", "g false 1 1 1 1 0")
		return c.find(`ID = (\w+)`, c.run("job deployments -latest JOB", "Status = running"))
	}
	canary("1")
	c.run("job promote JOB", "successful")
	second := canary("2")
	c.run("deployment promote -group g "+second, "successful")
	third := canary("3")
	c.run("deployment fail "+third, "failed")
	c.run("deployment status "+third, "Status = failed")
	c.run("deployment list", second+" JOB 2 successful")
	c.run("job history -p JOB", "Version = 3", `+/- Env[A]: "2" => "3"`, "Stable = true")
	c.run("job revert JOB 2", "successful")
	c.run("job deployments JOB", "JOB 4 successful", third+" JOB 3 failed")
}

func childrenStory(c *cli) {
	c.save(script{job: "type = \"batch\"\nparameterized { meta_required = [\"who\"] }", task: `dispatch_payload { file = "in" }`, run: "cat local/in; echo $NOMAD_META_who"})
	c.run("job run job.hcl", "Job registration successful")
	c.write("payload", "hello ")
	c.exits(1, "job dispatch JOB payload", `needs meta "who"`)
	dispatched := c.run("job dispatch -meta who=world JOB payload", `finished with status "complete"`)
	c.eventually("alloc logs "+c.find(`Allocation "(\w+)" created`, dispatched), "hello world")
	child := c.find(`Dispatched Job ID = (\S+)`, dispatched)
	c.run("job status JOB", "Parameterized Job Summary", child)
	c.run("job status "+child, "Type = batch")

	c.id = "cron-" + c.id
	c.save(script{job: "type = \"batch\"\nperiodic { cron = \"0 0 29 2 *\" }", run: "true"})
	c.run("job plan job.hcl", "next periodic launch")
	c.run("job run job.hcl", "Approximate next launch time")
	c.run("job periodic force JOB", `finished with status "complete"`)
	c.run("job status JOB", "JOB/periodic-")
	c.run("job stop -yes JOB")

	c.id = "once-" + c.id
	c.save(script{job: `type = "batch"`, run: "true"})
	c.run("job run -namespace blue job.hcl", "created")
	c.eventually("job status -namespace blue JOB", "g 0 0 0 0 1 0")
	c.run("job status -namespace *", "JOB blue batch")
	c.exits(1, "job status JOB", "No job(s) with prefix")
}

func refusalStory(c *cli) {
	c.save(script{group: "count = -1", run: idle})
	c.exits(1, "job validate job.hcl", `group "g": count`)
	c.exits(1, "job run job.hcl", `group "g": count`)

	c.save(script{job: misfitting, run: idle})
	c.exits(2, "job run job.hcl", "failed to place 1 allocation", "plan9")
	c.run("job status JOB", "Placement Failure", "plan9")

	c.save(script{job: "update { progress_deadline = \"0s\" }", group: "restart { attempts = 0 }", run: "exit 7"})
	c.exits(1, "job run job.hcl", "failed", "unhealthy")

	c.exits(1, "acl policy list", "Troupe does not have the route")
	c.env = append(c.env[:len(c.env):len(c.env)], "NOMAD_TOKEN=wrong")
	c.exits(1, "job status", "403", "Permission denied")
}

func variableStory(c *cli) {
	c.run("var put JOB/db user=ada")
	c.exits(1, "var put JOB/db user=bob", "heck-and-Set conflict")
	c.run("var put -force JOB/db user=cy")
	equal(c.t, "the item", strings.TrimSpace(c.run("var get -item user JOB/db")), "cy")
	c.run("var list JOB", "JOB/db")
	c.run("var list -filter Path==`JOB/db`", "JOB/db")
	c.run("var purge JOB/db", "Successfully purged")
	c.exits(1, "var get JOB/db", "not found")
}

func scalingStory(c *cli) {
	web := script{job: quick, run: idle, group: "scaling {\nmin = 1\nmax = 3\npolicy {\ncooldown = \"1m\"\n}\n}"}
	if c.recent {
		web.task = "action \"greet\" {\ncommand = \"/bin/sh\"\nargs = [\"-c\", \"echo hello $NOMAD_ALLOC_INDEX; exit 3\"]\n}"
	}
	alloc := c.start(web)
	if c.recent {
		c.exits(3, "action -job=JOB -alloc="+alloc+" -task=t -i=false greet", "hello 0")
		c.exits(1, "action -job=JOB -alloc="+alloc+" -task=t -i=false wave", `no action "wave"`)
	}
	c.exits(1, "job scale JOB 4", "400", "the max of the scaling block is 3")
	c.run("job scale JOB 2", `finished with status "complete"`)
	c.eventually("job deployments -latest JOB", "successful")
	c.run("job inspect JOB", `"Count": 2`, `"Max": 3`)
	c.run("job history -p JOB", `Count: "1" => "2"`)
	c.run("job scaling-events -verbose JOB", "g 2 1 false submitted using the Nomad CLI")
	id := c.find(`(\w{8}) true horizontal`, c.run("scaling policy list -job=JOB", "Job:JOB"))
	c.run("scaling policy info "+id, "Min = 1", "Max = 3", `"cooldown": "1m"`)
	if c.recent {
		c.run("job run -detach -preserve-counts job.hcl")
		c.run("job stop JOB")
		c.run("scaling policy list -job=JOB", id+" false")
		c.run("job start JOB")
		c.run("scaling policy list -job=JOB", id+" true")
		c.run("job inspect JOB", `"Count": 2`, `"Min": 1`, `"Stop": false`)
	}
}
