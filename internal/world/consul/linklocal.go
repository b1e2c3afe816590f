package consul

import (
	"context"
	"fmt"
	"net"
	"net/url"
	"strings"

	"github.com/hashicorp/consul/api"
)

// guardChecks refuses a service whose checks would send Consul to a link-local address.
func (w *World) guardChecks(ctx context.Context, service *api.AgentServiceRegistration) error {
	for _, check := range append(api.AgentServiceChecks{service.Check}, service.Checks...) {
		if check == nil {
			continue
		}
		grpc, _, _ := strings.Cut(check.GRPC, "/") // A service's name may follow.
		var hosts []string
		for _, address := range []string{check.TCP, check.UDP, check.H2PING, grpc} {
			host, _, _ := net.SplitHostPort(address) // Consul cannot dial one that is malformed.
			hosts = append(hosts, host)
		}
		if u, err := url.Parse(check.HTTP); err == nil {
			hosts = append(hosts, u.Hostname())
		}
		for _, host := range hosts {
			if host == "" {
				continue
			}
			if err := w.config.LinkLocal.Check(ctx, host); err != nil {
				return fmt.Errorf("check %q: %w", check.Name, err)
			}
		}
	}
	if c := service.Connect; c != nil && c.SidecarService != nil {
		return w.guardChecks(ctx, c.SidecarService)
	}
	return nil
}
