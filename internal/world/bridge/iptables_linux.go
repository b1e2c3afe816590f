package bridge

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"

	"github.com/google/nftables"
)

// Docker sets the policy of iptables' FORWARD chain to DROP, and no other table can
// overrule a drop. So exceptions that accept the bridge's traffic are added to that
// chain too, at its end, where the operator's own rules still come first.

var forwardChain = &nftables.Chain{Table: &nftables.Table{Family: nftables.TableFamilyIPv4, Name: "filter"}, Name: "FORWARD"}

func (b *Bridge) exceptionMatches() []clause {
	return []clause{comesFrom(is, b.Name), goesTo(is, b.Name)}
}

// exceptions lists this bridge's rules in forwardChain, where iptables is built on nftables.
func (f *firewall) exceptions() ([]*nftables.Rule, error) {
	rules, err := f.rules(forwardChain)
	if err != nil {
		return nil, fmt.Errorf("read iptables' FORWARD chain: %w", err)
	}
	return slices.DeleteFunc(rules, func(r *nftables.Rule) bool { return commentOf(r) != f.table.Name }), nil
}

// syncIptables adds or removes the exceptions where iptables is built on
// nftables. They have a form that iptables can read back.
func (b *Bridge) syncIptables(f *firewall, wanted bool) error {
	rules, err := f.exceptions()
	if err != nil || !f.has(forwardChain) || wanted && len(rules) == len(b.exceptionMatches()) {
		return err
	}
	for _, rule := range rules {
		if err := f.DelRule(rule); err != nil {
			return err
		}
	}
	if wanted {
		for _, match := range b.exceptionMatches() {
			f.AddRule(newRule(forwardChain, f.table.Name, match, count, accept))
		}
	}
	return nil
}

// syncLegacyIptables does the same for the older iptables, which netlink cannot reach.
func (b *Bridge) syncLegacyIptables(wanted bool) error {
	changes, err := b.legacyChanges(wanted)
	for _, change := range changes {
		if _, err := runLegacy(legacyIptables(), change); err != nil {
			return err
		}
	}
	return err
}

// legacyChanges returns the arguments of the iptables commands that are needed. It runs
// the program only on a host that already uses legacy iptables.
func (b *Bridge) legacyChanges(wanted bool) (changes []string, err error) {
	if !usesLegacyIptables() {
		return nil, nil
	}
	program := legacyIptables()
	if program == "" {
		return nil, nil
	}
	listing, err := runLegacy(program, "-S FORWARD")
	if err != nil {
		return nil, err
	}
	for _, direction := range []string{"-i", "-o"} {
		rule := fmt.Sprintf("FORWARD %s %s -j ACCEPT", direction, b.Name)
		switch present := strings.Contains(listing, "-A "+rule+"\n"); {
		case wanted && !present:
			changes = append(changes, "-A "+rule)
		case !wanted && present:
			changes = append(changes, "-D "+rule)
		}
	}
	return changes, nil
}

func usesLegacyIptables() bool {
	tables, _ := os.ReadFile("/proc/thread-self/net/ip_tables_names")
	return bytes.Contains(tables, []byte("filter"))
}

func runLegacy(program, args string) (string, error) {
	out, err := exec.Command(program, strings.Fields("--wait 30 "+args)...).CombinedOutput()
	if err != nil {
		return "", fmt.Errorf("%s %s: %w: %s", program, args, err, bytes.TrimSpace(out))
	}
	return string(out), nil
}

// legacyIptables finds the program. Where it is the only kind, it is just called iptables.
func legacyIptables() string {
	for _, name := range []string{"iptables-legacy", "/usr/sbin/iptables-legacy"} {
		if path, err := exec.LookPath(name); err == nil {
			return path
		}
	}
	if version, err := exec.Command("iptables", "--version").Output(); err == nil && !bytes.Contains(version, []byte("nf_tables")) {
		return "iptables"
	}
	return ""
}
