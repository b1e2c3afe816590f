// Package rawexec is the raw_exec driver: a process of the host, with no isolation.
package rawexec

import (
	"errors"

	"github.com/troupe/troupe/driver"
	"github.com/troupe/troupe/internal/sys/allocdir"
	"github.com/troupe/troupe/internal/world/drivers/driverconfig"
	"github.com/troupe/troupe/internal/world/drivers/oom"
	"github.com/troupe/troupe/internal/world/drivers/process"
	"github.com/troupe/troupe/internal/world/keeper"
)

// Descriptor describes the driver.
var Descriptor = driverconfig.Descriptor{
	Name:   "raw_exec",
	Traits: driver.Traits{QuickStart: true},
	Keys:   func() driverconfig.Keys { return new(taskConfig).keys() },
	Check: func(task driverconfig.Task) driverconfig.Report {
		var config taskConfig
		report := config.Decode(task.Config, config.keys())
		oom.CheckScore(&report, config.OOMScore)
		report.Needs = []driverconfig.Need{enabled}
		return report
	},
	NoVolumes: errors.New("raw_exec cannot mount volumes; use the exec driver, or the host's path itself"),
}

// enabled is needed to start a task. Without it, the tasks that run already can still be watched and stopped.
var enabled = driverconfig.Need{
	Consent: "raw_exec.enabled", Default: true, Key: "driver", What: "the raw_exec driver", Reason: "it does not isolate its tasks",
}

type taskConfig struct {
	process.Config
	OOMScore string
}

func (c *taskConfig) keys() driverconfig.Keys {
	const ownCgroups = driverconfig.Refused("Troupe chooses the cgroup of each task")
	return c.Keys(driverconfig.Keys{
		oom.ScoreKey:         &c.OOMScore,
		"cgroup_v1_override": ownCgroups,
		"cgroup_v2_override": ownCgroups,
		"denied_envvars":     driverconfig.Refused("set the variable to an empty string in env instead"),
	})
}

// New returns a driver whose tasks are children of the given keeper.
func New(k *keeper.Client, consents driverconfig.Consents) driver.Driver {
	return process.NewDriver(k, Descriptor, func() error { return consents.Check(enabled) }, describe)
}

func describe(task *driver.Task) (keeper.Process, error) {
	var config taskConfig
	if err := config.Decode(task.Config, config.keys()).Err(); err != nil {
		return keeper.Process{}, err
	}
	if len(task.Mounts) > 0 {
		return keeper.Process{}, Descriptor.NoVolumes
	}
	p, err := process.Describe(task, config.Config, task.Dir, task.User)
	p.OOMScore = oom.Score(config.OOMScore)
	if err != nil || p.User == nil || p.User.UID == 0 {
		return p, err
	}
	if gid, needed := allocdir.TaskAt(task.Dir).Alloc().Group(); needed {
		p.User.Groups = append(p.User.Groups, uint32(gid))
	}
	if process.NeedsBindCap(task) {
		p.Caps = []int{process.BindCap}
	}
	return p, nil
}
