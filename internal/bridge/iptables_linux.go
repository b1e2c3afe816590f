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

// Docker sets the policy of iptables' FORWARD chain to DROP, and no other table
// can overrule a drop. So the bridge's traffic is let through in that chain
// too, at its end, where the operator's own rules still come first.

// passIptables adds or removes the exceptions where iptables is built on
// nftables. They have a form that iptables can read back.
func (b *Bridge) passIptables(f *firewall, wanted bool) error {
	forward := &nftables.Chain{Table: &nftables.Table{Family: nftables.TableFamilyIPv4, Name: "filter"}, Name: "FORWARD"}
	if !f.has(forward) {
		return nil
	}
	rules, err := f.rules(forward)
	if err != nil {
		return fmt.Errorf("read iptables' FORWARD chain: %w", err)
	}
	exceptions := []clause{comesFrom(is, b.name), goesTo(is, b.name)}
	rules = slices.DeleteFunc(rules, func(r *nftables.Rule) bool { return commentOf(r) != f.table.Name })
	if wanted && len(rules) == len(exceptions) {
		return nil
	}
	for _, rule := range rules {
		if err := f.DelRule(rule); err != nil {
			return err
		}
	}
	if wanted {
		for _, match := range exceptions {
			f.AddRule(newRule(forward, f.table.Name, match, count, accept))
		}
	}
	return nil
}

// passLegacyIptables does the same for the older iptables, which netlink cannot
// reach. A host that uses it has the program, and no other host runs it.
func (b *Bridge) passLegacyIptables(wanted bool) error {
	tables, _ := os.ReadFile("/proc/thread-self/net/ip_tables_names")
	if !bytes.Contains(tables, []byte("filter")) {
		return nil
	}
	program := legacyIptables()
	if program == "" {
		return nil
	}
	run := func(args string) (string, error) {
		out, err := exec.Command(program, strings.Fields("--wait 30 "+args)...).CombinedOutput()
		if err != nil {
			return "", fmt.Errorf("%s %s: %w: %s", program, args, err, bytes.TrimSpace(out))
		}
		return string(out), nil
	}
	listing, err := run("-S FORWARD")
	if err != nil {
		return err
	}
	for _, direction := range []string{"-i", "-o"} {
		rule := fmt.Sprintf("FORWARD %s %s -j ACCEPT", direction, b.name)
		switch present := strings.Contains(listing, "-A "+rule+"\n"); {
		case wanted && !present:
			_, err = run("-A " + rule)
		case !wanted && present:
			_, err = run("-D " + rule)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// legacyIptables finds the program, which has the plain name where it is the only kind.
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
