package cluster

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/hashicorp/nomad/api"

	"github.com/troupe/troupe/internal/test/testenv"
)

const sleeps = "exec sleep 600"

// shellTask is a task named t.
func shellTask(inTask, script string) string {
	return fmt.Sprintf(`task "t" {
		driver = "raw_exec"
		config {
			command = "/bin/sh"
			args    = ["-c", %q]
		}
		resources {
			cpu    = 10
			memory = 16
		}
		%s
	}`, script, inTask)
}

func shellJob(id, inJob, inGroup, inTask, script string) string {
	return fmt.Sprintf("job %q {\n%s\ngroup \"g\" {\n%s\n%s\n}\n}", id, inJob, inGroup, shellTask(inTask, script))
}

var taskRow = regexp.MustCompile(`(?m)^\S+/t +\S+ +\d+ +running +(\d+)`)

// pids lists the processes of a job's running tasks.
func (n *node) pids(job string) (pids string) {
	for _, row := range taskRow.FindAllStringSubmatch(n.Run("status", job).Stdout, -1) {
		pids += row[1] + " "
	}
	return pids
}

// server returns the one that the node is in contact with, or "".
func (n *node) server() string {
	if match := regexp.MustCompile(`contact with server (\S+)`).FindStringSubmatch(n.Run("status").Stdout); match != nil {
		return match[1]
	}
	return ""
}

// output waits for the first line that task t of an allocation has written.
func (n *node) output(alloc string) string { return n.Until(`(.*)\n`, "logs", alloc[:8])[1] }

func TestANodeRunsEveryKindOfJob(t *testing.T) {
	onEachVersion(t, testenv.NomadOptions{}, func(r *rig) {
		volume := r.TempDir()
		n := r.join("one", fmt.Sprintf(`
			datacenter = "east"
			node_class = "big"
			meta { rack = "r1" }
			host_volume "data" { path = %q }
			host_network "private" { address = "127.0.0.2" }
			cluster {
				cpu_total_compute = 8000
				reserved_memory   = 512
				reserved_ports    = "22,20000-20100"
			}`, volume))
		info, _, err := r.Client.Nodes().Info(n.ID, nil)
		testenv.Check(r, err)
		facts := fmt.Sprintln(info.Datacenter, info.NodeClass, info.Meta["rack"], info.HostVolumes["data"].Path, info.NodeResources.Cpu.CpuShares,
			info.ReservedResources.Memory.MemoryMB, info.Drivers["raw_exec"].Healthy, info.Drivers["docker"].Healthy, info.Attributes["consul.version"] == "")
		if want := fmt.Sprintln("east big r1", volume, 8000, 512, true, false, true); facts != want {
			r.Errorf("the node's facts are %swant %s", facts, want)
		}

		const quick = `update { min_healthy_time = "100ms" }` + "\n"
		ports := func(logs int, tags string) string {
			return shellJob("ports", "", quick+`network {
				port "b" {}
				port "a" { host_network = "private" }
			}
			service {
				provider    = "nomad"
				name        = "ports"
				port        = "b"
				tags        = [`+tags+`]
			}`, fmt.Sprintf("logs { max_files = %d }", logs), `echo $NOMAD_ADDR_a $NOMAD_ADDR_b; `+sleeps)
		}
		r.run(ports(2, `"old"`))
		r.run(shellJob("system", `type = "system"`, "", "", sleeps))
		r.run(shellJob("batch", `type = "batch"`, "", "", "true"))
		r.run(shellJob("cron", "type = \"batch\"\nperiodic { cron = \"0 0 1 1 *\" }", "", "", "echo $NOMAD_JOB_PARENT_ID $NOMAD_JOB_ID"))
		r.run(shellJob("work", "type = \"batch\"\nparameterized { meta_required = [\"what\"] }", "", `dispatch_payload { file = "in" }`,
			"echo $(cat local/in) $NOMAD_META_what $NOMAD_JOB_ID"))
		r.run(shellJob("unhealthy", "", `update {
				min_healthy_time  = "100ms"
				healthy_deadline  = "1s"
				progress_deadline = "0"
			}
			network {
				port "closed" {}
			}
			service {
				provider = "nomad"
				port     = "closed"
				check {
					type     = "tcp"
					interval = "1s"
					timeout  = "1s"
				}
			}`, "", sleeps))
		r.run(shellJob("refused", `type = "batch"`, "reschedule { attempts = 0 }", "template {\nsource = \"/etc/hostname\"\ndestination = \"local/x\"\n}", sleeps))
		r.run(strings.Replace(shellJob("bridge", "", "network {\nmode = \"bridge\"\nport \"p\" { to = 80 }\n}\nvolume \"v\" {\ntype = \"host\"\nsource = \"data\"\n}",
			"volume_mount {\nvolume = \"v\"\ndestination = \"/v\"\n}", "ls -d /v; "+sleeps), "raw_exec", "exec", 1))

		r.awaitDeployment("ports", 0, api.DeploymentStatusSuccessful)
		alloc, _, err := r.Client.Allocations().Info(r.awaitAllocs("ports", 1, "running")[0].ID, nil)
		testenv.Check(r, err)
		for _, port := range alloc.AllocatedResources.Shared.Ports {
			if got, want := n.output(alloc.ID), fmt.Sprintf("%s:%d", port.HostIP, port.Value); !strings.Contains(got, want) {
				r.Errorf("the task has the ports %s, and the servers have given it %s", got, want)
			}
		}
		pids := n.pids("ports")
		r.run(ports(3, `"new"`))
		r.awaitDeployment("ports", 1, api.DeploymentStatusSuccessful)
		services, _, err := r.Client.Services().Get("ports", nil)
		if testenv.Check(r, err); n.pids("ports") != pids || len(services) != 1 || fmt.Sprint(services[0].Tags) != "[new]" {
			r.Errorf("an update in place has left the tasks %s of %s, and the services %v", n.pids("ports"), pids, services)
		}

		r.awaitAllocs("system", 1, "running")
		r.awaitAllocs("batch", 1, "complete")
		r.awaitDeployment("unhealthy", 0, api.DeploymentStatusFailed)
		if why := r.awaitAllocs("refused", 1, "failed")[0].ClientDescription; !strings.Contains(why, "template.allow_host_source") {
			r.Errorf("the refused allocation says %q", why)
		}
		bridged, _, err := r.Client.Allocations().Info(r.awaitAllocs("bridge", 1, "running")[0].ID, nil)
		if testenv.Check(r, err); n.output(bridged.ID) != "/v" || !strings.HasPrefix(bridged.NetworkStatus.Address, "172.26.") {
			r.Errorf("the task on the bridge has written %q at %v", n.output(bridged.ID), bridged.NetworkStatus)
		}

		dispatched, _, err := r.Client.Jobs().Dispatch("work", map[string]string{"what": "${node.unique.id}"}, []byte("payload"), "", nil)
		testenv.Check(r, err)
		if got, want := n.output(r.awaitAllocs(dispatched.DispatchedJobID, 1, "complete")[0].ID), "payload ${node.unique.id} "+dispatched.DispatchedJobID; got != want {
			r.Errorf("the dispatched task has written %q, want %q", got, want)
		}
		eval, _, err := r.Client.Jobs().PeriodicForce("cron", nil)
		testenv.Check(r, err)
		launch, _, err := r.Client.Evaluations().Info(eval, nil)
		testenv.Check(r, err)
		if got := n.output(r.awaitAllocs(launch.JobID, 1, "complete")[0].ID); got != "cron "+launch.JobID {
			r.Errorf("the periodic task has written %q", got)
		}

		n.Run("why", "refused").Expect(0, "template.allow_host_source")
		for _, args := range [][]string{{"run", n.File("job.hcl", shellJob("local", "", "", "", sleeps))}, {"stop", "ports"}, {"var", "put", "a", "b=c"}} {
			n.Run(args...).Expect(1, "client of a Nomad cluster")
		}
		for _, job := range []string{"ports", "system", "unhealthy", "bridge"} {
			r.nomad("job", "stop", "-detach", job)
			r.awaitAllocs(job, 0, "running")
		}
		// The list that brings this job also shows the node that the servers have recorded those ends.
		r.run(shellJob("last", "", "", "", sleeps))
		last := r.awaitAllocs("last", 1, "running")[0].ID
		testenv.Eventually(r, "the servers and the node have collected everything else", func() bool {
			left, _ := os.ReadDir(filepath.Join(n.DataDir, "alloc"))
			return r.Client.System().GarbageCollect() == nil && len(left) == 1 && left[0].Name() == last
		})
		testenv.Eventually(r, "one job is left", func() bool {
			return len(regexp.MustCompile(`(?m)^\S+ +(service|system|batch) `).FindAllString(n.Must("status"), -1)) == 1
		})
		if names, _, err := r.Client.Services().List(nil); err != nil || len(names) > 0 && len(names[0].Services) > 0 {
			r.Errorf("services are left: %v (%v)", names, err)
		}
	})
}
