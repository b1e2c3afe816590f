package consulrules

import (
	"fmt"
	"slices"
	"strings"

	"github.com/hashicorp/go-version"

	"github.com/troupe/troupe/messages"
)

// IsDefault reports whether the name of a namespace or a partition is that of the one that every Consul has.
func IsDefault(name string) bool { return name == "" || name == "default" }

// kind is Consul's kind of a service.
func kind(s messages.Service) string {
	if s.Connect != nil && s.Connect.Gateway != nil {
		return GatewayKind(s.Connect.Gateway.Kind)
	}
	return s.Kind
}

// GatewayKind is Consul's service kind for a gateway's role.
func GatewayKind(role messages.RoleKind) string {
	return strings.TrimPrefix(string(role), "connect-") + "-gateway"
}

func sidecarOf(s messages.Service) messages.Sidecar {
	if s.Connect == nil || s.Connect.Sidecar == nil {
		return messages.Sidecar{}
	}
	return *s.Connect.Sidecar
}

// MinimumVersion returns the oldest Consul that can register a service, and the feature
// that demands it. Both are empty if any Consul from 1.7 on will do.
func MinimumVersion(s messages.Service) (version, feature string) {
	newest := 0
	need := func(used bool, minor int, name string) {
		if used && minor > newest {
			newest, version, feature = minor, fmt.Sprintf("1.%d.0", minor), name
		}
	}
	for _, check := range s.Checks {
		need(check.TLSServerName != "", 10, "tls_server_name in a check")
		need(check.FailuresBeforeWarning != 0, 11, "failures_before_warning")
	}
	need(kind(s) == "ingress-gateway", 8, "an ingress gateway")
	need(kind(s) == "terminating-gateway", 8, "a terminating gateway")
	need(kind(s) == "api-gateway", 15, "an API gateway")
	need(s.Meta[federationKey] != "", 8, "the meta key "+federationKey)
	for _, u := range sidecarOf(s).Upstreams {
		need(u.SocketPath != "" || u.SocketMode != "", 10, "an upstream on a unix socket")
		need(u.Partition != "", 11, "destination_partition")
		need(u.Peer != "", 13, "destination_peer")
	}
	exposed := map[string]bool{}
	for _, x := range sidecarOf(s).Expose {
		need(exposed[x.Path], 10, fmt.Sprintf("exposing the path %q twice", x.Path))
		exposed[x.Path] = true
	}
	return version, feature
}

// CheckVersion returns an error if Consul is older than the minimum for a feature.
// A version that cannot be read passes, and is left to Consul to judge.
func CheckVersion(consul, minimum, feature string) error {
	have, err := version.NewVersion(consul)
	if err != nil || minimum == "" || have.Core().GreaterThanOrEqual(version.Must(version.NewVersion(minimum))) {
		return nil
	}
	return fmt.Errorf("%s needs Consul %s or later, and this is Consul %s", feature, minimum, consul)
}

// EnterpriseOnly lists the settings of a service that only Consul Enterprise acts on. Any other
// Consul takes them without a word, and connects to the service of that name in its one namespace.
func EnterpriseOnly(s messages.Service) (settings []Refusal) {
	for i, u := range sidecarOf(s).Upstreams {
		for _, setting := range [][2]string{{"destination_namespace", u.Namespace}, {"destination_partition", u.Partition}} {
			if key, name := setting[0], setting[1]; !IsDefault(name) {
				settings = append(settings, Refusal{proxyPlace.item("upstreams", i).key(key), fmt.Sprintf("%s %q needs Consul Enterprise", key, name)})
			}
		}
	}
	return settings
}

// IsEnterprise reports whether a version is one of Consul Enterprise, such as 1.21.5+ent.
func IsEnterprise(consul string) bool {
	_, edition, _ := strings.Cut(consul, "+")
	return slices.Contains(strings.Split(edition, "."), "ent")
}
