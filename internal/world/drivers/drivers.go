// Package drivers lists the built-in drivers. Each is a package below this one, with a
// [driverconfig.Descriptor]. Other code reads descriptors and traits, and never tests a driver's name.
package drivers

import (
	"cmp"
	"context"
	"iter"
	"maps"
	"path/filepath"

	"github.com/rs/zerolog"
	"golang.org/x/sys/unix"

	"github.com/troupe/troupe/driver"
	"github.com/troupe/troupe/internal/world/drivers/docker"
	"github.com/troupe/troupe/internal/world/drivers/driverconfig"
	"github.com/troupe/troupe/internal/world/drivers/exec"
	"github.com/troupe/troupe/internal/world/drivers/java"
	"github.com/troupe/troupe/internal/world/drivers/rawexec"
	"github.com/troupe/troupe/internal/world/keeper"
	"github.com/troupe/troupe/messages"
)

var builtin = []struct {
	driverconfig.Descriptor
	open func(Config) (driver.Driver, error)
}{
	{rawexec.Descriptor, func(c Config) (driver.Driver, error) { return rawexec.New(c.Keeper, c.Consents), nil }},
	{exec.Descriptor, func(c Config) (driver.Driver, error) { return exec.New(c.Keeper, c.Consents), nil }},
	{java.Descriptor, func(c Config) (driver.Driver, error) { return java.New(c.Keeper, c.Consents), nil }},
	{docker.Descriptor, func(c Config) (driver.Driver, error) {
		dir := filepath.Join(c.DataDir, docker.Descriptor.Name)
		settings := c.Docker
		settings.NodeID, settings.NodeName, settings.StateDir, settings.Consents, settings.Logger = c.NodeID, c.NodeName, dir, c.Consents, c.Logger
		return docker.New(settings)
	}},
}

// DockerConfig holds the operator's settings for the Docker driver. Open fills in the rest.
type DockerConfig = docker.Config

// Config is what the built-in drivers need to run tasks.
type Config struct {
	NodeID   string
	NodeName string
	DataDir  string
	Keeper   *keeper.Client
	Consents driverconfig.Consents
	Docker   DockerConfig
	Logger   zerolog.Logger
}

// Open returns a node's drivers by name: the built-in ones, and the embedder's, which replace
// those of the same name. It only checks the configuration, and does no I/O.
func Open(config Config, custom map[string]driver.Driver) (map[string]driver.Driver, error) {
	all := map[string]driver.Driver{}
	for _, b := range builtin {
		d, err := b.open(config)
		if err != nil {
			return nil, err
		}
		all[b.Name] = d
	}
	maps.Copy(all, custom)
	return all, nil
}

// Inherit shows a node's drivers the stored jobs, before the node takes new ones. So a driver can
// keep working what an earlier release has set up for them.
func Inherit(ctx context.Context, all map[string]driver.Driver, stored iter.Seq[*messages.Job]) error {
	if d, ok := all[docker.Descriptor.Name].(*docker.Driver); ok {
		return d.Inherit(ctx, stored)
	}
	return nil
}

// InheritNothing is for a new data directory whose jobs have run elsewhere. They get no right to what is on this machine.
func InheritNothing(dataDir string) error {
	return docker.InheritNothing(filepath.Join(dataDir, docker.Descriptor.Name))
}

// Names lists the built-in drivers.
func Names() []string {
	var names []string
	for _, b := range builtin {
		names = append(names, b.Name)
	}
	return names
}

// Lookup returns the descriptor of a built-in driver.
func Lookup(name string) (driverconfig.Descriptor, bool) {
	for _, b := range builtin {
		if b.Name == name {
			return b.Descriptor, true
		}
	}
	return driverconfig.Descriptor{}, false
}

// Traits returns the traits of the drivers that Open would, for a live or a simulated node.
//
// A driver that replaces a built-in one runs the jobs that were written for that one. So it
// inherits what those jobs rely on: whose the task's files are, how Envoy is run, and the limits on starts and memory.
func Traits(custom map[string]driver.Driver) map[string]messages.DriverTraits {
	all := map[string]messages.DriverTraits{}
	add := func(name string, own driver.Traits) {
		inherited := all[name]
		all[name] = messages.DriverTraits{
			Isolated: own.Isolated, Image: own.Image, StopSignal: messages.Signal(unix.SignalName(own.StopSignal)),
			ImageUser:   own.Image || inherited.ImageUser,
			DefaultUser: cmp.Or(own.DefaultUser, inherited.DefaultUser),
			EnvoyImage:  own.EnvoyImage || inherited.EnvoyImage,
			QuickStart:  own.QuickStart || inherited.QuickStart,

			LimitsMemory: own.LimitsMemory || inherited.LimitsMemory,
		}
	}
	for _, b := range builtin {
		add(b.Name, b.Traits)
	}
	for name, d := range custom {
		add(name, d.Traits())
	}
	return all
}

// RunIfHelper returns at once in an ordinary process. In a driver's helper process, it does that work and exits.
func RunIfHelper() { docker.RunIfHelper() }
