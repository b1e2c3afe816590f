// Package consulrules knows which services Consul refuses, and which need a newer or an Enterprise
// Consul. It is pure, so the same rules hold on submission, in the actors and in the world.
//
// Consul's agent accepts a sidecar without validating it. If the catalog then refuses it, the agent
// syncs nothing that comes after, so the checks of every other service on the node go stale.
package consulrules

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/troupe/troupe/messages"
)

// The keys that Troupe adds to a service's meta. A sidecar with meta of its own gets only the first.
const (
	OwnerKey  = "troupe-owner"
	SourceKey = "external-source"
)

// Consul's limits.
const (
	maxMetaPairs = 64
	maxMetaKey   = 128
	maxMetaValue = 512
	maxWeight    = 65535
	maxSocketDir = 70

	// federationKey is the one reserved meta key that a service may set, if it is a mesh gateway.
	federationKey = "consul-wan-federation"
)

var (
	metaKey   = regexp.MustCompile(`^[a-zA-Z0-9_-]+$`)
	reference = regexp.MustCompile(`\$\{[^}]*\}`)
)

// Step is a key or block of the job language. Index tells repeated blocks apart.
type Step struct {
	Name  string
	Index int
}

// Place leads from a service's block to a part of it.
type Place []Step

func (p Place) key(name string) Place { return p.item(name, 0) }

func (p Place) item(name string, index int) Place { return append(slices.Clip(p), Step{name, index}) }

var (
	sidecarPlace = Place{}.key("connect").key("sidecar_service")
	proxyPlace   = sidecarPlace.key("proxy")
)

// Refusal is a reason why Consul would not take a service.
type Refusal struct {
	At   Place
	Text string
}

// Subject is a service, as far as it is known.
type Subject struct {
	Service messages.Service
	// Ports are those of the group. What has not been chosen yet is zero.
	Ports []messages.HostPort
	// Final says that no reference is left to resolve. Until then, a value that holds one is taken to be right.
	Final bool
}

// Err returns the first refusal, or nil.
func (s Subject) Err() error {
	if refusals := s.Refusals(); len(refusals) > 0 {
		return errors.New(refusals[0].Text)
	}
	return nil
}

// Refusals lists what every version of Consul refuses, or every recent one.
func (s Subject) Refusals() []Refusal {
	c := &checker{Subject: s}
	c.service()
	if connect := s.Service.Connect; connect != nil && connect.Sidecar != nil {
		c.sidecar(connect.Sidecar)
	}
	return c.refusals
}

type checker struct {
	Subject
	refusals []Refusal
}

func (c *checker) refuse(at Place, format string, args ...any) {
	c.refusals = append(c.refusals, Refusal{at, fmt.Sprintf(format, args...)})
}

func (c *checker) known(text string) bool { return c.Final || !strings.Contains(text, "${") }

func (c *checker) service() {
	s, at := c.Service, Place{}
	if strings.TrimSpace(s.Name) == "" && c.Final {
		c.refuse(at.key("name"), "its name is empty once references are resolved")
	}
	if isAnyAddress(s.Address) {
		c.refuse(at.key("address"), "Consul refuses the address %s, which no caller could reach; advertise one of the node's", s.Address)
	}
	c.meta(at, "meta", s.Meta, OwnerKey, SourceKey)
	c.meta(at, "canary_meta", s.CanaryMeta, OwnerKey, SourceKey)
	if w := s.Weights; w != nil && (min(w.Passing, w.Warning) < 0 || max(w.Passing, w.Warning) > maxWeight) {
		c.refuse(at.key("weights"), "Consul takes weights from 0 to %d", maxWeight)
	}
	for _, tag := range slices.Sorted(maps.Keys(s.TaggedAddresses)) {
		if text := s.TaggedAddresses[tag]; c.known(text) {
			c.taggedAddress(at.key("tagged_addresses").key(tag), tag, text)
		}
	}
	for i, check := range s.Checks {
		if check.FailuresBeforeWarning > check.FailuresBeforeCritical {
			c.refuse(at.item("check", i).key("failures_before_warning"), "Consul refuses a failures_before_warning above failures_before_critical")
		}
	}
	if s.Port == "" && (s.Kind == "mesh-gateway" || s.Kind == "terminating-gateway") {
		c.refuse(at.key("kind"), "Consul refuses a service of kind %q without a port; set port", s.Kind)
	}
}

func isAnyAddress(address string) bool {
	return slices.Contains([]string{"0.0.0.0", "::", "[::]"}, address)
}

// meta quotes no value, which may be a secret.
func (c *checker) meta(parent Place, block string, meta map[string]string, added ...string) {
	own := slices.DeleteFunc(slices.Sorted(maps.Keys(meta)), func(key string) bool { return slices.Contains(added, key) })
	if most := maxMetaPairs - len(added); len(own) > most {
		c.refuse(parent.key(block), "%s has %d keys, and Consul has room for %d; remove some", block, len(own), most)
	}
	for _, key := range own {
		at, value := parent.key(block).key(key), meta[key]
		if !c.Final {
			value = reference.ReplaceAllString(value, "")
		}
		switch {
		case c.known(key) && (!metaKey.MatchString(key) || len(key) > maxMetaKey):
			c.refuse(at, "Consul refuses the %s key %.200q; use at most %d letters, digits, dashes and underscores", block, key, maxMetaKey)
		case strings.HasPrefix(key, "consul-") && (key != federationKey || kind(c.Service) != "mesh-gateway"):
			c.refuse(at, `Consul keeps keys that start with "consul-" for itself; rename the %s key %q`, block, key)
		case len(value) > maxMetaValue:
			c.refuse(at, "the value of the %s key %q is longer than the %d bytes that Consul takes", block, key, maxMetaValue)
		}
	}
}

func (c *checker) taggedAddress(at Place, tag, text string) {
	host, _, err := SplitAddress(text, 0)
	ip, _ := netip.ParseAddr(host)
	switch ip = ip.Unmap(); {
	case err != nil:
		c.refuse(at, "tagged address %q: %v", tag, err)
	case (tag == "lan_ipv4" || tag == "wan_ipv4") && !ip.Is4():
		c.refuse(at, "Consul takes only an IPv4 address for the tagged address %q", tag)
	case (tag == "lan_ipv6" || tag == "wan_ipv6") && !ip.Is6():
		c.refuse(at, "Consul takes only an IPv6 address for the tagged address %q", tag)
	}
}

// SplitAddress reads a tagged address, which is HOST or HOST:PORT.
func SplitAddress(text string, defaultPort int) (host string, port int, err error) {
	if strings.Count(text, ":") != 1 && !strings.Contains(text, "]:") {
		return strings.Trim(text, "[]"), defaultPort, nil
	}
	colon := strings.LastIndexByte(text, ':')
	number, err := strconv.ParseUint(text[colon+1:], 10, 16)
	if err != nil {
		return "", 0, fmt.Errorf("%q is not a port number", text[colon+1:])
	}
	return strings.Trim(text[:colon], "[]"), int(number), nil
}

func (c *checker) port(label string) messages.HostPort {
	port, _ := messages.Placement{Ports: c.Ports}.Port("", label)
	return port
}

func (c *checker) sidecar(s *messages.Sidecar) {
	if c.Service.Kind != "" {
		c.refuse(Place{}.key("kind"), "Consul refuses a sidecar for a gateway; remove kind")
	}
	if c.Service.Name == "*" {
		c.refuse(Place{}.key("name"), `Consul refuses a sidecar for a service named "*"`)
	}
	if ip := c.port(s.Port).IP; isAnyAddress(ip) {
		c.refuse(sidecarPlace.key("port"), "Consul refuses a sidecar on the address %s; put its port on another host network", ip)
	}
	c.meta(sidecarPlace, "meta", s.Meta, OwnerKey)
	var config struct {
		Dir string `json:"envoy_hcp_metrics_bind_socket_dir"`
	}
	if json.Unmarshal([]byte(s.Config), &config) == nil && c.known(config.Dir) && len(config.Dir) > maxSocketDir {
		c.refuse(proxyPlace.key("config"), "envoy_hcp_metrics_bind_socket_dir is longer than the %d bytes that Consul takes", maxSocketDir)
	}
	c.upstreams(s.Upstreams)
	c.exposed(s.Expose)
}

func (c *checker) upstreams(upstreams []messages.Upstream) {
	destinations, listeners := map[[6]string]bool{}, map[string]string{}
	for i, u := range upstreams {
		destination := [6]string{cmp.Or(u.Type, "service"), u.Name, u.Namespace, u.Partition, u.Peer, u.Datacenter}
		other, taken := listeners[ListenAddress(u)]
		switch at := proxyPlace.item("upstreams", i); {
		case u.Name == "" || u.Name == "*":
			c.refuse(at.key("destination_name"), "destination_name is %q, but must name one service or query", u.Name)
		case !slices.Contains([]string{"", "service", "prepared_query"}, u.Type):
			c.refuse(at.key("destination_type"), "Consul refuses the destination_type %q; use service or prepared_query", u.Type)
		case taken:
			c.refuse(at, "the upstreams %q and %q both listen on %s; give each its own port", other, u.Name, ListenAddress(u))
		case destinations[destination]:
			c.refuse(at, "Consul refuses a second upstream for %q; remove one", u.Name)
		case u.SocketPath != "" && u.BindPort != 0:
			c.refuse(at, "Consul refuses the upstream %q with both local_bind_socket_path and local_bind_port; remove one", u.Name)
		case u.SocketPath == "" && u.BindPort == 0:
			c.refuse(at, "the local_bind_socket_path of the upstream %q is empty", u.Name)
		case u.Datacenter != "" && c.known(u.Datacenter) && (u.Peer != "" || c.known(u.Partition) && !IsDefault(u.Partition)):
			c.refuse(at.key("datacenter"), "Consul refuses the upstream %q with both a datacenter and a peer or partition; remove one", u.Name)
		}
		destinations[destination], listeners[ListenAddress(u)] = true, u.Name
	}
}

// ListenAddress is the socket or the HOST:PORT on which an upstream listens.
func ListenAddress(u messages.Upstream) string {
	return cmp.Or(u.SocketPath, cmp.Or(u.BindAddress, "127.0.0.1")+":"+strconv.Itoa(u.BindPort))
}

func (c *checker) exposed(paths []messages.ExposePath) {
	listeners := map[string]string{}
	for i, x := range paths {
		listener := strconv.Quote(x.ListenerPort)
		if inside := c.port(x.ListenerPort).To; inside > 0 { // two labels can lead to one port
			listener = strconv.Itoa(inside)
		}
		other, taken := listeners[listener]
		switch at := proxyPlace.key("expose").item("path", i); {
		case x.Path == "":
			c.refuse(at.key("path"), "an exposed path is empty")
		case taken:
			c.refuse(at.key("listener_port"), "the paths %q and %q are both exposed on port %s, and Consul allows one path on a port; "+
				"give each its own", other, x.Path, listener)
		case c.known(x.Protocol) && !slices.Contains([]string{"", "http", "http2"}, strings.ToLower(x.Protocol)):
			c.refuse(at.key("protocol"), "Consul cannot expose the path %q with the protocol %q; use http or http2", x.Path, x.Protocol)
		}
		listeners[listener] = x.Path
	}
}
