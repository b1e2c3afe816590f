package troupe

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/google/uuid"

	"github.com/troupe/troupe/internal/world/nomad"

	"github.com/troupe/troupe/internal/engine/backend"
)

const (
	defaultPath      = "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
	defaultNamespace = "default"
	minJournalSize   = 64 << 10
)

// withDefaults returns a validated copy of the config that shares no map or slice with it. The
// defaults that depend on the machine, Name and Address, are left to the backend.
func (c Config) withDefaults() (Config, error) {
	c.MinPort, c.MaxPort = cmp.Or(c.MinPort, 20000), cmp.Or(c.MaxPort, 32000)
	c.Vault.PollInterval = cmp.Or(c.Vault.PollInterval, 5*time.Minute)
	c.KeepFor, c.KeepAllocs = cmp.Or(c.KeepFor, 24*time.Hour), cmp.Or(c.KeepAllocs, 50)
	c.KeepImages = cmp.Or(c.KeepImages, 3*time.Minute)
	c.Identity.RotateAfter = cmp.Or(c.Identity.RotateAfter, 720*time.Hour)
	c.JournalSize = cmp.Or(c.JournalSize, 64<<20)
	c.Artifacts.MaxSize, c.Artifacts.MaxFiles, c.Artifacts.Timeout = cmp.Or(c.Artifacts.MaxSize, 10<<30), cmp.Or(c.Artifacts.MaxFiles, 100_000), cmp.Or(c.Artifacts.Timeout, 30*time.Minute)

	if c.WallClock == nil {
		c.WallClock = time.Now
	}

	c.Meta, c.HostNetworks, c.HostVolumes, c.Drivers = cloneMap(c.Meta), cloneMap(c.HostNetworks), cloneMap(c.HostVolumes), cloneMap(c.Drivers)
	for _, list := range []*[]string{
		&c.TaskEnv, &c.Templates.AllowFunctions,
		&c.Exec.AllowCaps, &c.Exec.AllowGroups, &c.Docker.AllowCaps, &c.Docker.AllowVolumes, &c.Docker.AllowVolumeDrivers, &c.Docker.AllowLogDrivers,
		&c.Docker.AllowRuntimes,
	} {
		*list = slices.Clone(*list)
	}
	if !slices.ContainsFunc(c.TaskEnv, func(entry string) bool { return strings.HasPrefix(entry, "PATH=") }) {
		c.TaskEnv = append(c.TaskEnv, defaultPath)
	}
	c.Cluster.Servers = cloneSlice(convert(c.Cluster.Servers, nomad.WithPort))
	c.VariableGrants = convert(c.VariableGrants, func(g VariableGrant) VariableGrant {
		return VariableGrant{cmp.Or(g.Namespace, defaultNamespace), g.Job, slices.Clone(g.Paths)}
	})
	if err := c.validate(); err != nil {
		return c, backend.WithKind(ErrInvalid, err)
	}
	return c, nil
}

// validate lists every setting that is wrong.
func (c *Config) validate() error {
	var errs []error
	need := func(ok bool, format string, args ...any) {
		if !ok {
			errs = append(errs, fmt.Errorf(format, args...))
		}
	}
	isIP := func(text string) bool {
		_, err := netip.ParseAddr(text)
		return err == nil
	}
	need(c.DataDir != "", "data_dir is required: the node keeps its state there")
	id, _ := uuid.Parse(c.NodeID)
	need(c.NodeID == "" || id != uuid.Nil && id.String() == c.NodeID,
		"node_id is %.80q, but must be a UUID in lower case and not all zeros, such as 3f2b8c1e-7a4d-4e9b-b6c5-0d1e2f3a4b5c", c.NodeID)
	need(c.Address == "" || isIP(c.Address), "address is %q, but must be an IP address, such as 127.0.0.1", c.Address)
	need(1 <= c.MinPort && c.MinPort <= c.MaxPort && c.MaxPort <= 65535,
		"min_dynamic_port and max_dynamic_port are %d and %d, but must be in order, from 1 to 65535", c.MinPort, c.MaxPort)
	for _, name := range sortedKeys(c.HostNetworks) {
		need(isIP(c.HostNetworks[name]), "host_network %q has the address %q, but it must be an IP address", name, c.HostNetworks[name])
	}
	for _, name := range sortedKeys(c.HostVolumes) {
		need(filepath.IsAbs(c.HostVolumes[name].Path), "host_volume %q has the path %q, but it must be absolute", name, c.HostVolumes[name].Path)
	}
	need(!c.Cluster.joined() || c.IdentityFunc == nil && c.TaskAPI == nil, "a joined node has its identities and its task API from the servers; leave IdentityFunc and TaskAPI unset")
	need(!c.Cluster.joined() || c.Pool != "all", `node_pool is "all", which Nomad reserves for jobs that may run in any pool; name another, or none`)
	need(c.Identity.Issuer == "" || isIssuerURL(c.Identity.Issuer),
		"identity.issuer is %.200q, but must be an http or https URL without a login, query or fragment, such as https://node.example:4646", c.Identity.Issuer)
	need(c.Identity.RotateAfter >= time.Minute, "identity.rotate_after is %v, but must be at least 1m", c.Identity.RotateAfter)
	if c.Bridge.Subnet != "" {
		_, err := netip.ParsePrefix(c.Bridge.Subnet)
		need(err == nil, "bridge.subnet is %q, but must be a prefix, such as 172.26.64.0/20", c.Bridge.Subnet)
	}
	for _, name := range sortedKeys(c.Drivers) {
		need(name != "" && c.Drivers[name] != nil, "driver %q needs both a name and a value", name)
	}
	for i, entry := range c.TaskEnv {
		need(strings.Index(entry, "=") > 0 && !strings.Contains(entry, "\x00"), "entry %d of task_env must have the form NAME=value", i+1)
	}
	for _, name := range c.Templates.AllowFunctions {
		need(name == pluginFunction || name == writeFunction, "template.allow_functions has %q, but only %s and %s need allowing", name, pluginFunction, writeFunction)
	}
	for i, grant := range c.VariableGrants {
		need(grant.Job != "" && len(grant.Paths) > 0, `variable_grant %d needs a job, or "*", and at least one path`, i+1)
	}
	need(c.Vault.Address != "" || c.Vault.TokenFunc == nil, "a Vault TokenFunc needs vault.address, where its tokens are used")
	need(c.MemoryMB >= 0, "memory_total_mb must not be negative")
	need(c.Vault.PollInterval > 0, "vault.poll_interval must not be negative")
	need(c.Artifacts.MaxSize > 0 && c.Artifacts.MaxFiles > 0 && c.Artifacts.Timeout > 0, "artifact.max_size, artifact.max_files and artifact.timeout must not be negative")
	need(c.KeepFor > 0 && c.KeepAllocs > 0, "gc.keep_for and gc.keep_allocs must not be negative")
	need(c.KeepImages > 0, "gc.keep_images must not be negative")
	need(c.JournalSize >= minJournalSize, "journal.max_size is %d bytes, but must be at least %d; or turn the journal off", c.JournalSize, minJournalSize)
	if c.Cluster.HTTPAddress != "" {
		_, err := netip.ParseAddrPort(c.Cluster.HTTPAddress)
		need(err == nil, "the cluster's HTTPAddress is %q, but must be IP:PORT, such as 0.0.0.0:4646", c.Cluster.HTTPAddress)
	}
	for _, server := range c.Cluster.Servers {
		errs = append(errs, nomad.CheckServer(server))
	}
	return errors.Join(append(errs, c.Cluster.settings().Check())...)
}

// The template functions that are denied by default.
const (
	pluginFunction = "plugin"
	writeFunction  = "writeToFile"
)

func sortedKeys[V any](m map[string]V) []string { return slices.Sorted(maps.Keys(m)) }
