// Package java is the java driver: an exec task whose command is the node's JVM.
package java

import (
	"slices"
	"sync/atomic"

	"github.com/troupe/troupe/driver"
	"github.com/troupe/troupe/internal/world/drivers/driverconfig"
	"github.com/troupe/troupe/internal/world/drivers/exec"
	"github.com/troupe/troupe/internal/world/drivers/process"
	"github.com/troupe/troupe/internal/world/keeper"
)

// Descriptor describes the driver.
var Descriptor = driverconfig.Descriptor{
	Name:   "java",
	Traits: exec.Descriptor.Traits,
	Keys:   func() driverconfig.Keys { return new(taskConfig).keys() },
	Check: func(task driverconfig.Task) driverconfig.Report {
		config, report := decode(task.Config)
		report.Needs = config.Needs(task.User)
		return report
	},
}

type taskConfig struct {
	exec.Config
	JarPath, Class, ClassPath string
	JVMOptions                []string
}

func (c *taskConfig) keys() driverconfig.Keys {
	keys := c.Keys()
	delete(keys, "command")
	keys["jar_path"], keys["class"], keys["class_path"], keys["jvm_options"] = &c.JarPath, &c.Class, &c.ClassPath, &c.JVMOptions
	return keys
}

func decode(raw []byte) (c taskConfig, r driverconfig.Report) {
	r = c.Decode(raw, c.keys())
	if c.JarPath == "" && c.Class == "" {
		r.Errorf("jar_path", "jar_path or class is required")
	}
	return c, r
}

// arguments are the JVM's. With both a jar and a class, the class is the program's first argument, as on Nomad.
func (c *taskConfig) arguments() []string {
	args := slices.Clone(c.JVMOptions)
	if c.ClassPath != "" {
		args = append(args, "-cp", c.ClassPath)
	}
	if c.JarPath != "" {
		args = append(args, "-jar", c.JarPath)
	}
	if c.Class != "" {
		args = append(args, c.Class)
	}
	return append(args, c.Args...)
}

type javaDriver struct {
	*process.Driver
	version atomic.Pointer[version]
}

// New returns a driver whose tasks are children of the given keeper. It looks for the JVM at each
// use, so one that is installed or upgraded later needs no restart of the agent.
func New(k *keeper.Client, consents driverconfig.Consents) driver.Driver {
	available := func() error {
		_, err := findJVM()
		return err
	}
	return &javaDriver{Driver: process.NewDriver(k, Descriptor, available, func(task *driver.Task) (keeper.Process, error) { return describe(task, consents) })}
}

func describe(task *driver.Task, consents driverconfig.Consents) (p keeper.Process, err error) {
	config, report := decode(task.Config)
	if err := report.Err(); err != nil {
		return p, err
	}
	found, err := findJVM()
	if err != nil {
		return p, err
	}
	config.Command, config.Args = found.program, config.arguments()
	if p, err = exec.Describe(task, config.Config, consents); err == nil && found.mount != "" {
		p.Sandbox.Mounts = append(p.Sandbox.Mounts, driver.Mount{Source: found.mount, Destination: found.mount, ReadOnly: true})
	}
	return p, err
}
