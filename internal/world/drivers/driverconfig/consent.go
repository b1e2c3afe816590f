package driverconfig

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/ryanuber/go-glob"
)

// Need is something that a task asks for and that only the operator can allow.
type Need struct {
	Consent string   // the key of the node's config that allows it, such as "docker.allow_devices"
	Caps    []string // the capabilities asked for, if that key is a list of them
	Name    string   // what is asked for, if that key is a list of names

	Key    string // where the task asks for it, such as "user" or "config.devices"
	What   string // names it in a message
	Reason string // why it needs consent

	// Default marks a consent that a node gives unless it is withdrawn, so validation does not warn of it.
	Default bool
}

// ConfigNeed returns the need that a key of the config block gives rise to.
func ConfigNeed(key, consent, reason string) Need {
	return Need{Consent: consent, Key: "config." + key, What: key, Reason: reason}
}

// Warning describes the need where the node's consents are not known.
func (n Need) Warning() string {
	return fmt.Sprintf("%s needs the operator's consent in the agent's config: %s", n.What, n.Reason)
}

// Refusal describes the need on a node that does not allow it.
func (n Need) Refusal() error {
	return fmt.Errorf("%s is not allowed on this node, as %s; to allow it, set %s in the node's config", n.What, n.Reason, n.Consent)
}

// Consents are what the operator allows, by the key of the node's config. The zero value allows nothing.
type Consents struct {
	Flags map[string]bool
	Caps  map[string][]string // names in any spelling, or "all"
	Names map[string][]string // patterns for MatchesName
}

// Allows is the one check of a need. It runs when a job is submitted, and again at each
// start, once references and links are resolved.
func (c Consents) Allows(need Need) bool {
	if len(need.Caps) > 0 {
		return !slices.ContainsFunc(need.Caps, func(name string) bool { return !HasCap(c.Caps[need.Consent], name) })
	}
	if need.Name != "" {
		return MatchesName(c.Names[need.Consent], need.Name)
	}
	return c.Flags[need.Consent]
}

// MatchesName reports whether a name matches one of some patterns, in which * stands for any text.
func MatchesName(patterns []string, name string) bool {
	return slices.ContainsFunc(patterns, func(pattern string) bool { return glob.Glob(pattern, name) })
}

// Check returns the refusals of all the needs that are not allowed.
func (c Consents) Check(needs ...Need) error {
	var errs []error
	for _, need := range needs {
		if !c.Allows(need) {
			errs = append(errs, need.Refusal())
		}
	}
	return errors.Join(errs...)
}

// IsolationNeeds lists the needs of the keys cap_add, pid_mode and ipc_mode, for the named driver.
func IsolationNeeds(driver string, extraCaps []string, pidMode, ipcMode string) []Need {
	var needs []Need
	if len(extraCaps) > 0 {
		need := ConfigNeed("cap_add", driver+".allow_caps", "it adds "+strings.Join(extraCaps, ", "))
		need.Caps = extraCaps
		needs = append(needs, need)
	}
	shared := func(mode string) bool { return mode == "host" || strings.HasPrefix(mode, "container:") }
	if shared(pidMode) {
		needs = append(needs, ConfigNeed("pid_mode", driver+".allow_host_namespaces", "it shows the task other processes"))
	}
	if shared(ipcMode) {
		needs = append(needs, ConfigNeed("ipc_mode", driver+".allow_host_namespaces", "it shares memory with other processes"))
	}
	return needs
}

// CapName returns a capability's name in lower case and without cap_.
func CapName(name string) string { return strings.TrimPrefix(strings.ToLower(name), "cap_") }

// HasCap reports whether a list has a capability, in any spelling or as "all".
func HasCap(list []string, name string) bool {
	return slices.ContainsFunc(list, func(entry string) bool { return CapName(entry) == "all" || CapName(entry) == CapName(name) })
}

// CapsBeyond returns the capabilities that are asked for and not allowed. It skips
// references, which are checked once they are resolved.
func CapsBeyond(asked, allowed []string) []string {
	var beyond []string
	for _, name := range asked {
		if !Unresolved(name) && !HasCap(allowed, name) {
			beyond = append(beyond, CapName(name))
		}
	}
	return beyond
}
