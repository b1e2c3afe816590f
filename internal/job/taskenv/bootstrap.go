package taskenv

import (
	"encoding/json"
	"fmt"
	"hash/fnv"
	"maps"
	"slices"
	"strings"

	"github.com/troupe/troupe/messages"
)

// servedOptions are the prefixes of the envoy_ options that Consul sends to a running Envoy.
var servedOptions = []string{"envoy_gateway_", "envoy_public_listener_", "envoy_local_cluster_", "envoy_listener_tracing_"}

// BootstrapOptions is a digest of the part of a proxy's config that Envoy reads only at
// its start. It is empty if there is none, or if the task is no proxy.
func BootstrapOptions(group *messages.Group, role messages.Role) string {
	service := ConnectService(group, role)
	if service < 0 || !role.Proxy() {
		return ""
	}
	var doc messages.JSON
	if connect := group.Services[service].Connect; connect.Sidecar != nil {
		doc = connect.Sidecar.Config
	} else if connect.Gateway != nil {
		doc = connect.Gateway.Config
	}
	var config map[string]json.RawMessage
	_ = json.Unmarshal([]byte(doc), &config) // It is empty, or was checked on submission.
	hash, found := fnv.New64a(), false
	for _, key := range slices.Sorted(maps.Keys(config)) {
		served := slices.ContainsFunc(servedOptions, func(prefix string) bool { return strings.HasPrefix(key, prefix) })
		if strings.HasPrefix(key, "envoy_") && !served {
			hash.Write([]byte(key + string(config[key])))
			found = true
		}
	}
	if !found {
		return ""
	}
	return fmt.Sprintf("%x", hash.Sum64())
}

// RestartsConnectTask reports whether a change of services in place restarts a Connect task: its
// token is for another name, or its Envoy needs another bootstrap.
func RestartsConnectTask(from, to *messages.Group) bool {
	return !slices.EqualFunc(from.Tasks, to.Tasks, func(a, b messages.Task) bool {
		if a.Role.Kind == "" || b.Role.Kind == "" {
			return true
		}
		return a.Role == b.Role && proxyPort(from, a.Role) == proxyPort(to, b.Role) && BootstrapOptions(from, a.Role) == BootstrapOptions(to, b.Role)
	})
}

// proxyPort is the part of a proxy's id in Consul that can change in place.
func proxyPort(group *messages.Group, role messages.Role) string {
	if service := ConnectService(group, role); service >= 0 && role.Proxy() {
		return group.Services[service].Port
	}
	return ""
}

// ConnectService finds the group's service that a role is for, or returns -1.
func ConnectService(group *messages.Group, role messages.Role) int {
	return slices.IndexFunc(group.Services, func(s messages.Service) bool { return s.Name == role.Service && s.Connect != nil })
}
