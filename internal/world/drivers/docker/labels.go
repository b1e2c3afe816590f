package docker

import (
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/troupe/troupe/driver"
)

// The labels that the driver reads back. A volume has only namespaceLabel.
const (
	nodeLabel      = "troupe.node"
	allocLabel     = "troupe.alloc"
	taskLabel      = "troupe.task"
	runLabel       = "troupe.run"
	stdoutLabel    = "troupe.stdout"
	stderrLabel    = "troupe.stderr"
	namespaceLabel = "troupe.namespace"
)

// labels returns those of all of a run's containers.
func (d *Driver) labels(id driver.ID) map[string]string {
	return map[string]string{nodeLabel: d.config.NodeID, allocLabel: id.Alloc, taskLabel: id.Task, runLabel: strconv.Itoa(id.Run)}
}

// taskLabels returns those of the task's own container. Log shippers and dashboards look for Nomad's.
func (d *Driver) taskLabels(task *driver.Task) map[string]string {
	labels := d.labels(task.ID)
	maps.Copy(labels, map[string]string{
		stdoutLabel: task.Stdout, stderrLabel: task.Stderr, namespaceLabel: task.Namespace, "troupe.job": task.Job, "troupe.group": task.Group,
	})
	for name, value := range map[string]string{
		"alloc_id": task.ID.Alloc, "task_name": task.ID.Task, "task_group_name": task.Group, "namespace": task.Namespace,
		"job_id": task.Job, "job_name": getenv(task, "NOMAD_JOB_NAME"), "parent_job_id": getenv(task, "NOMAD_JOB_PARENT_ID"),
		"node_id": d.config.NodeID, "node_name": d.config.NodeName,
	} {
		if value != "" && !d.config.NoNomadLabels {
			labels["com.hashicorp.nomad."+name] = value
		}
	}
	if labels[nomadAllocLabel] != "" && nomadRuns() {
		delete(labels, nomadAllocLabel)
	}
	return labels
}

// nomadAllocLabel makes a Nomad client take a container for a leftover of its own, and remove it.
const nomadAllocLabel = "com.hashicorp.nomad.alloc_id"

// nomadRuns reports whether a Nomad agent runs in this network namespace, and so may use the engine too.
func nomadRuns() bool {
	own, _ := os.Stat("/proc/self/net/dev") // Each namespace has a file of its own.
	processes, _ := os.ReadDir("/proc")
	return slices.ContainsFunc(processes, func(p os.DirEntry) bool {
		line, _ := os.ReadFile(filepath.Join("/proc", p.Name(), "cmdline"))
		program, args, _ := strings.Cut(string(line), "\x00")
		if !strings.HasPrefix(filepath.Base(program), "nomad") || !strings.HasPrefix(args, "agent\x00") {
			return false
		}
		theirs, _ := os.Stat(filepath.Join("/proc", p.Name(), "net/dev"))
		return os.SameFile(own, theirs)
	})
}

func getenv(task *driver.Task, name string) string {
	for _, entry := range task.Env {
		if value, ok := strings.CutPrefix(entry, name+"="); ok {
			return value
		}
	}
	return ""
}
