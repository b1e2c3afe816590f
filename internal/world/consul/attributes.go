package consul

import (
	"context"
	"errors"
	"strconv"

	"github.com/troupe/troupe/internal/job/consulrules"
)

// Attributes returns the node's consul.* attributes, as Nomad names them.
func (c *Client) Attributes(ctx context.Context) (map[string]string, error) {
	var self struct {
		Config struct {
			Version, Revision, Datacenter, NodeName, Partition string
			Server                                             bool
		}
		DebugConfig struct {
			ConnectEnabled                 bool
			GRPCPort, GRPCTLSPort, DNSPort int
		}
		Member struct{ Tags map[string]string }
	}
	if _, err := c.api.Raw().Query("/v1/agent/self", &self, queryOptions(ctx)); err != nil {
		return nil, errors.New(c.Classify(err).Text)
	}
	config, debug := self.Config, self.DebugConfig
	sku, grpc := "oss", debug.GRPCPort
	if consulrules.IsEnterprise(config.Version) {
		sku = "ent"
	}
	if c.address.scheme == "https" && debug.GRPCTLSPort != 0 { // from Consul 1.14
		grpc = debug.GRPCTLSPort
	}
	return map[string]string{
		"consul.version": config.Version, "consul.revision": config.Revision, "consul.sku": sku,
		"consul.datacenter": config.Datacenter, "consul.partition": config.Partition, "consul.segment": self.Member.Tags["segment"],
		"consul.server": strconv.FormatBool(config.Server), "consul.connect": strconv.FormatBool(debug.ConnectEnabled),
		"consul.grpc": strconv.Itoa(grpc), "consul.dns.port": strconv.Itoa(debug.DNSPort),
		"consul.ft.namespaces": strconv.FormatBool(sku == "ent"), "unique.consul.name": config.NodeName,
	}, nil
}
