// Package linklocal keeps what the node does for a job away from link-local addresses and
// from the clouds' other metadata services, which hand out the machine's credentials.
package linklocal

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"
)

// Consent is the key of the node's config that turns the guard off.
const Consent = "network.allow_link_local"

// ErrRefused is in each error of a [Guard] that is not the network's own.
var ErrRefused = errors.New("is a link-local or cloud metadata address, which needs the operator's consent: " + Consent + " in the agent's config")

var (
	ranges = prefixes(
		"169.254.0.0/16", "fe80::/10",
		"fd00:ec2::/64",          // Amazon
		"fd20:ce::254/128",       // Google
		"168.63.129.16/32",       // Azure
		"100.100.100.200/32",     // Alibaba
		"192.0.0.192/32",         // Oracle
		"fd00:c1::a9fe:a9fe/128", // Oracle
		"fd00:a9fe:a9fe::1/128",  // Akamai
		"fd00:42::42/128",        // Scaleway
	)
	// carriers end with an IPv4 address, to which they lead.
	carriers = prefixes("::ffff:0:0/96", "::/96", "64:ff9b::/96", "64:ff9b:1::/48")
	// names may resolve for a proxy, even if they do not here.
	names = []string{"metadata.google.internal", "metadata.goog", "instance-data.ec2.internal", "metadata.tencentyun.com"}
)

func prefixes(texts ...string) (list []netip.Prefix) {
	for _, text := range texts {
		list = append(list, netip.MustParsePrefix(text))
	}
	return list
}

// Is reports whether a host, as it is written, is guarded. It looks nothing up.
func Is(host string) bool {
	host = strings.ToLower(strings.TrimSuffix(host, "."))
	ip, ok := parse(host)
	if !ok {
		return slices.Contains(names, host)
	}
	within := func(p netip.Prefix) bool { return p.Contains(ip) }
	if bytes := ip.As16(); slices.ContainsFunc(carriers, within) {
		ip = netip.AddrFrom4([4]byte(bytes[12:]))
	}
	return slices.ContainsFunc(ranges, within)
}

// InURL returns the host of a URL if it is guarded, and else "". The URL may have a prefix such as git::.
func InURL(text string) string {
	if _, rest, ok := strings.Cut(text, "://"); ok {
		authority, _, _ := strings.Cut(rest, "/")
		if host := (&url.URL{Host: authority[strings.LastIndex(authority, "@")+1:]}).Hostname(); Is(host) {
			return host
		}
	}
	return ""
}

// parse also reads the forms of an IPv4 address that C programs accept: up to four
// numbers in base 8, 10 or 16, of which the last fills the bytes that are left.
func parse(host string) (netip.Addr, bool) {
	if ip, err := netip.ParseAddr(host); err == nil {
		return ip.WithZone(""), true
	}
	parts, value := strings.SplitN(host, ".", 4), uint64(0)
	for i, part := range parts {
		bits := 8
		if i == len(parts)-1 {
			bits = 32 - 8*i
		}
		n, err := strconv.ParseUint(part, 0, bits)
		if err != nil {
			return netip.Addr{}, false
		}
		value = value<<bits | n
	}
	return netip.AddrFrom4([4]byte(binary.BigEndian.AppendUint32(nil, uint32(value)))), true
}

// Guard refuses the guarded hosts. The zero value is ready for use.
type Guard struct {
	// Allow turns the guard off.
	Allow bool
	// Lookup and Dial, if set, take the place of the machine's resolver and network.
	Lookup func(ctx context.Context, network, host string) ([]netip.Addr, error)
	Dial   func(ctx context.Context, network, address string) (net.Conn, error)
}

// lookupTimeout bounds Check on a machine whose only way out is a proxy.
const lookupTimeout = 5 * time.Second

// Check refuses a host that is guarded, or that now resolves to such an address. It is for a
// connection that another program makes. A name that does not resolve here passes.
func (g Guard) Check(ctx context.Context, host string) error {
	if g.Allow {
		return nil
	}
	if Is(host) {
		return fmt.Errorf("%s %w", host, ErrRefused)
	}
	if _, literal := parse(host); literal {
		return nil
	}
	if g.Lookup == nil {
		g.Lookup = net.DefaultResolver.LookupNetIP
	}
	ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
	defer cancel()
	found, _ := g.Lookup(ctx, "ip", host)
	if i := slices.IndexFunc(found, func(ip netip.Addr) bool { return Is(ip.String()) }); i >= 0 {
		return fmt.Errorf("%s (%s) %w", host, found[i].Unmap(), ErrRefused)
	}
	return nil
}

// DialContext connects to a host that passes Check.
func (g Guard) DialContext(ctx context.Context, network, address string) (net.Conn, error) {
	host, _, err := net.SplitHostPort(address)
	if err == nil {
		err = g.Check(ctx, host)
	}
	if err != nil {
		return nil, err
	}
	if g.Dial == nil {
		g.Dial = (&net.Dialer{Timeout: 30 * time.Second, Control: g.control}).DialContext
	}
	return g.Dial(ctx, network, address)
}

// control sees the very address that is about to be dialled, for a name may resolve differently each time.
func (g Guard) control(_, address string, _ syscall.RawConn) error {
	if host, _, _ := net.SplitHostPort(address); !g.Allow && Is(host) {
		return fmt.Errorf("%s %w", host, ErrRefused)
	}
	return nil
}
