package docker

import (
	"context"
	"maps"
	"net"
	"net/http"
	"slices"
	"strings"
)

// Attributes returns the node's driver.docker attributes, as Nomad names them.
func (d *Driver) Attributes(ctx context.Context) (map[string]string, error) {
	var info struct {
		ServerVersion, OSType string
		Runtimes              map[string]struct{}
	}
	if err := d.engine.call(ctx, http.MethodGet, "/info", nil, &info); err != nil {
		return nil, err
	}
	var bridge struct {
		IPAM    struct{ Config []struct{ Gateway string } }
		Options map[string]string
	}
	if err := d.engine.call(ctx, http.MethodGet, "/networks/bridge", nil, &bridge); err != nil && !hasStatus(err, http.StatusNotFound) {
		return nil, err
	}
	attributes := map[string]string{
		"driver.docker": "1", "driver.docker.version": info.ServerVersion, "driver.docker.os_type": info.OSType,
		"driver.docker.runtimes":  strings.Join(slices.Sorted(maps.Keys(info.Runtimes)), ","),
		"driver.docker.bridge_ip": addressOf(bridge.Options["com.docker.network.bridge.name"]),
	}
	if config := bridge.IPAM.Config; len(config) > 0 && config[0].Gateway != "" {
		attributes["driver.docker.bridge_ip"] = config[0].Gateway
	}
	for name, consent := range map[string]string{"privileged": "docker.allow_privileged", "volumes": "docker.allow_host_mounts"} {
		if d.config.Consents.Flags[consent] {
			attributes["driver.docker."+name+".enabled"] = "true"
		}
	}
	return attributes, nil
}

// addressOf returns an interface's IPv4 address, or "". An engine that has just made its bridge reports no gateway.
func addressOf(name string) string {
	link, err := net.InterfaceByName(name)
	if err != nil {
		return ""
	}
	addresses, _ := link.Addrs()
	for _, address := range addresses {
		if network, ok := address.(*net.IPNet); ok && network.IP.To4() != nil {
			return network.IP.String()
		}
	}
	return ""
}
