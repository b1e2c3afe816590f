package bridge

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/google/nftables"
	nfnetlink "github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"

	"github.com/troupe/troupe/internal/sys/sock"
)

// firewall is one transaction on a bridge's nftables table.
type firewall struct {
	*nftables.Conn
	chains []*nftables.Chain // All of the host's for IPv4, when the transaction began.
	table  *nftables.Table
	ports  *nftables.Chain // Holds the allocations' rules.
}

// editFirewall applies the changes that edit makes in one transaction.
func (b *Bridge) editFirewall(edit func(*firewall) error) error {
	conn, err := nftables.New(nftables.AsLasting(), nftables.WithSockOptions(func(c *nfnetlink.Conn) error {
		// A transaction and its echo must each fit in a buffer. The default size is
		// enough for a few dozen ports, so an error here is ignored.
		const size = 16 << 20
		_, _ = c.SetReadBuffer(size), c.SetWriteBuffer(size)
		return nil
	}))
	if err != nil {
		return fmt.Errorf("reach nftables (is the kernel's nf_tables module loaded?): %w", err)
	}
	defer func() { _ = conn.CloseLasting() }()
	f := &firewall{Conn: conn, table: &nftables.Table{Family: nftables.TableFamilyIPv4, Name: "troupe-" + b.Name}}
	f.ports = &nftables.Chain{Table: f.table, Name: "ports"}
	if f.chains, err = conn.ListChainsOfTableFamily(nftables.TableFamilyIPv4); err != nil {
		return err
	}
	if err := edit(f); err != nil {
		return err
	}
	return conn.Flush()
}

func (f *firewall) has(chain *nftables.Chain) bool {
	return slices.ContainsFunc(f.chains, func(c *nftables.Chain) bool {
		return c.Name == chain.Name && c.Table.Name == chain.Table.Name
	})
}

// rules lists a chain that need not exist.
func (f *firewall) rules(chain *nftables.Chain) ([]*nftables.Rule, error) {
	if !f.has(chain) {
		return nil, nil
	}
	return f.GetRules(chain.Table, chain)
}

// setupFirewall makes the bridge's rules if they are missing, and maps o's ports. It returns those that it has mapped.
func (b *Bridge) setupFirewall(o owner, address netip.Addr, ports []mapping, l *links) (mapped []mapping, err error) {
	alone, intact := len(l.attached) == 1, false
	err = b.editFirewall(func(f *firewall) (err error) {
		if intact, err = b.hasBaseRules(f); err != nil {
			return err
		}
		// Rules that have outlived their bridge may be for another subnet.
		if alone || !intact {
			b.writeBaseRules(f)
		}
		existing, err := f.keepPorts(func(holder owner) bool { return holder != o && l.attached[holder].Link != nil })
		if err != nil {
			return err
		}
		for _, m := range ports {
			had := existing[m.heldBy(o)] || slices.Contains(b.mapped[o], m)
			var rival portRule
			for rule := range existing {
				if rule.holder != o && l.attached[rule.holder].Link != nil && b.collide(rule.host, m.host) {
					rival = rule
				}
			}
			switch {
			case rival.holder != "" && !m.optional:
				return fmt.Errorf("host port %s is mapped to %s (allocation@node); stop that allocation, or use another port", rival.host, rival.holder)
			case rival.holder == "" && (!m.optional || had || !m.inUse()):
				b.mapPort(f, o, m, address)
				mapped = append(mapped, m)
			}
		}
		return b.syncIptables(f, true)
	})
	if err == nil {
		err = b.syncLegacyIptables(true)
	}
	if err == nil && !intact {
		err = deleteFlowsWithoutNAT(b.Subnet)
	}
	if err != nil {
		return nil, err
	}
	return mapped, b.deleteFlowsTo(mapped, address)
}

// unmapPorts removes the rules of every allocation that is no longer attached.
func (b *Bridge) unmapPorts(l *links) error {
	return b.editFirewall(func(f *firewall) error {
		_, err := f.keepPorts(func(holder owner) bool { return l.attached[holder].Link != nil })
		return err
	})
}

func (b *Bridge) removeFirewall() error {
	err := b.editFirewall(func(f *firewall) error {
		f.DelTable(f.AddTable(f.table)) // whatever is left of it
		return b.syncIptables(f, false)
	})
	if err != nil {
		return err
	}
	return b.syncLegacyIptables(false)
}

func (b *Bridge) writeBaseRules(f *firewall) {
	f.AddTable(f.table)
	f.AddChain(f.ports)
	for _, base := range b.baseChains(f) {
		f.FlushChain(f.AddChain(base.chain))
		for _, rule := range base.rules {
			f.AddRule(rule)
		}
	}
}

// hasBaseRules reports whether every base chain exists and has all its rules.
func (b *Bridge) hasBaseRules(f *firewall) (bool, error) {
	for _, base := range b.baseChains(f) {
		if rules, err := f.rules(base.chain); err != nil || len(rules) < len(base.rules) {
			return false, err
		}
	}
	return true, nil
}

type baseChain struct {
	chain *nftables.Chain
	rules []*nftables.Rule
}

// baseChains returns the rules that do not depend on the allocations.
func (b *Bridge) baseChains(f *firewall) (chains []baseChain) {
	begin := func(name string, kind nftables.ChainType, hook *nftables.ChainHook, priority *nftables.ChainPriority) {
		chains = append(chains, baseChain{chain: &nftables.Chain{Table: f.table, Name: name, Type: kind, Hooknum: hook, Priority: priority}})
	}
	rule := func(clauses ...clause) {
		last := &chains[len(chains)-1]
		last.rules = append(last.rules, newRule(last.chain, "", clauses...))
	}

	// Mapping a loopback port makes the bridge route loopback addresses, so drop packets from it
	// that have one. Genuine replies get theirs only later, when NAT is undone.
	begin("guard", nftables.ChainTypeFilter, nftables.ChainHookPrerouting, nftables.ChainPriorityRaw)
	rule(comesFrom(is, b.Name), address(destination, is, loopbackNet), drop)
	rule(comesFrom(is, b.Name), address(source, is, loopbackNet), drop)

	begin("arriving", nftables.ChainTypeNAT, nftables.ChainHookPrerouting, nftables.ChainPriorityNATDest)
	rule(address(destination, isNot, loopbackNet), toThisHost, jump(f.ports))

	begin("local", nftables.ChainTypeNAT, nftables.ChainHookOutput, nftables.ChainPriorityNATDest)
	rule(toThisHost, jump(f.ports))

	// Masquerade so that replies come back through the host. A client on another
	// machine does not need that, and so keeps its source address.
	begin("leaving", nftables.ChainTypeNAT, nftables.ChainHookPostrouting, nftables.ChainPriorityNATSource)
	rule(address(source, is, b.Subnet), goesTo(isNot, b.Name), masquerade)
	rule(address(source, is, b.Subnet), wasDNATed, masquerade)
	rule(address(source, is, loopbackNet), goesTo(is, b.Name), masquerade)

	// Other machines reach mapped ports and nothing else.
	begin("passing", nftables.ChainTypeFilter, nftables.ChainHookForward, nftables.ChainPriorityFilter)
	rule(isEstablished, accept)
	rule(wasDNATed, accept)
	rule(comesFrom(isNot, b.Name), goesTo(is, b.Name), drop)
	return chains
}

// portRule identifies a rule of the ports chain.
type portRule struct {
	holder   owner
	host     netip.AddrPort
	protocol byte
}

func (m mapping) heldBy(o owner) portRule { return portRule{o, m.host, m.protocol} }

// inUse reports whether a program of the host has the port, whose traffic the mapping would take.
func (m mapping) inUse() bool {
	return sock.InUse(map[byte]string{unix.IPPROTO_TCP: "tcp4", unix.IPPROTO_UDP: "udp4"}[m.protocol], m.host.String())
}

func (b *Bridge) mapPort(f *firewall, o owner, m mapping, to netip.Addr) {
	toHost := address(destination, is, netip.PrefixFrom(m.host.Addr(), 32))
	if m.host.Addr().IsUnspecified() {
		toHost = nil
		for _, reserved := range b.Reserved {
			toHost = append(toHost, address(destination, isNot, netip.PrefixFrom(reserved, 32))...)
		}
	}
	f.AddRule(newRule(f.ports, fmt.Sprint(o, " ", m.host), toHost, toPort(m.protocol, m.host.Port()), redirect(netip.AddrPortFrom(to, m.to))))
}

// keepPorts deletes the mappings of all but the chosen owners. It returns all that there were.
func (f *firewall) keepPorts(keep func(owner) bool) (map[portRule]bool, error) {
	rules, err := f.rules(f.ports)
	if err != nil {
		return nil, err
	}
	found := map[portRule]bool{}
	for _, rule := range rules {
		id := readPortRule(rule)
		if found[id] = true; id.host.IsValid() && keep(id.holder) {
			continue
		}
		if err := f.DelRule(rule); err != nil {
			return nil, err
		}
	}
	return found, nil
}

func readPortRule(rule *nftables.Rule) portRule {
	holder, port, _ := strings.Cut(commentOf(rule), " ")
	host, _ := netip.ParseAddrPort(port) // It stays invalid for a rule that is not Troupe's.
	return portRule{owner(holder), host, protocolOf(rule)}
}
