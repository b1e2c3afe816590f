package jobspec

import (
	"encoding/json"
	"slices"
	"strings"

	"github.com/hashicorp/nomad/api"

	"github.com/troupe/troupe/messages"
)

func compileGateway(at site, service *api.Service) *messages.Gateway {
	gateway := service.Connect.Gateway
	if !exactlyOne(gateway.Ingress != nil, gateway.Terminating != nil, gateway.Mesh != nil) {
		at.errorf("a gateway needs exactly one of ingress, terminating and mesh")
		return nil
	}
	proxy, proxyAt := gateway.Proxy, at.key("proxy")
	spec := &messages.Gateway{
		Kind:                roleOf(service).Kind,
		ConnectTimeout:      atLeast(proxyAt, "connect_timeout", *proxy.ConnectTimeout, 0),
		BindTaggedAddresses: proxy.EnvoyGatewayBindTaggedAddresses,
		NoDefaultBind:       proxy.EnvoyGatewayNoDefaultBind,
		DNSDiscoveryType:    oneOf(proxyAt, "envoy_dns_discovery_type", proxy.EnvoyDNSDiscoveryType, "STRICT_DNS", "LOGICAL_DNS", ""),
		Config:              proxyConfig(proxyAt, proxy.Config),
	}
	addresses := map[string]messages.BindAddress{}
	for _, name := range sortedKeys(proxy.EnvoyGatewayBindAddresses) {
		at, bind := proxyAt.key("envoy_gateway_bind_addresses").key(name), proxy.EnvoyGatewayBindAddresses[name]
		addresses[name] = messages.BindAddress{Address: required(at, "address", bind.Address), Port: bind.Port}
		if bind.Port != messages.OwnPort {
			between(at, "port", bind.Port, 1, maxPort)
		} else if !slices.Contains(spec.Kind.OwnBinds(), name) {
			at.key("port").errorf(`port -1 is only for "wan" and "lan" of a mesh gateway, and "default" of a terminating one; give %q a port number`, name)
		}
	}
	spec.BindAddresses = orNil(addresses)

	switch {
	case gateway.Ingress != nil:
		checkIngress(at.key("ingress"), gateway.Ingress)
		spec.Entry = configEntry("ingress-gateway", service.Name, gateway.Ingress)
	case gateway.Terminating != nil:
		checkTerminating(at.key("terminating"), gateway.Terminating)
		spec.Entry = configEntry("terminating-gateway", service.Name, gateway.Terminating)
	case service.PortLabel == "":
		at.errorf("the service of a mesh gateway needs port, on which other datacenters reach it")
	}
	return spec
}

func checkIngress(parent site, ingress *api.ConsulIngressConfigEntry) {
	if len(ingress.Listeners) == 0 {
		parent.errorf("an ingress gateway needs a listener block")
	}
	ports := map[int]bool{}
	for i, listener := range ingress.Listeners {
		at := parent.item("listener", i)
		if ports[between(at, "port", listener.Port, 1, maxPort)] {
			at.key("port").errorf("another listener has port %d", listener.Port)
		}
		ports[listener.Port] = true
		tcp := oneOf(at, "protocol", strings.ToLower(listener.Protocol), "tcp", "http", "http2", "grpc") == "tcp"
		if len(listener.Services) == 0 || tcp && len(listener.Services) > 1 {
			at.errorf("a listener needs a service block, and a tcp listener takes only one")
		}
		for j, service := range listener.Services {
			at := at.item("service", j)
			switch wildcard := required(at, "name", service.Name) == "*"; {
			case tcp && (wildcard || len(service.Hosts) > 0):
				at.errorf(`a tcp listener cannot tell hosts apart, so its service takes neither hosts nor the name "*"`)
			case wildcard && len(service.Hosts) > 0:
				at.errorf(`the service "*" takes no hosts`)
			}
			keepOnlySDS(at.key("tls"), service.TLS)
		}
	}
}

// keepOnlySDS drops the TLS settings that Consul does not have for one service of a listener, and would refuse.
func keepOnlySDS(at site, tls *api.ConsulGatewayTLSConfig) {
	if tls == nil {
		return
	}
	if tls.Enabled || tls.TLSMinVersion != "" || tls.TLSMaxVersion != "" || len(tls.CipherSuites) > 0 {
		at.warnf("all but sds is ignored in the tls block of a listener's service; move the rest to the tls block of ingress")
	}
	*tls = api.ConsulGatewayTLSConfig{SDS: tls.SDS}
}

func checkTerminating(parent site, terminating *api.ConsulTerminatingConfigEntry) {
	if len(terminating.Services) == 0 {
		parent.errorf("a terminating gateway needs a service block")
	}
	for i, service := range terminating.Services {
		at := parent.item("service", i)
		required(at, "name", service.Name)
		if (service.CertFile == "") != (service.KeyFile == "") {
			at.errorf("cert_file and key_file go together")
		}
		if service.CAFile == "" && service.CertFile+service.SNI != "" {
			at.errorf("cert_file and sni need ca_file")
		}
	}
}

// configEntry writes an ingress or terminating block as Consul's config entry, whose fields have the same names.
// Unset fields are left out, because Consul refuses fields that are newer than its version.
func configEntry(kind, name string, block any) messages.JSON {
	var entry map[string]any
	text, _ := json.Marshal(block) // these blocks hold only plain values
	_ = json.Unmarshal(text, &entry)
	pruneUnset(entry)
	entry["Kind"], entry["Name"] = kind, name
	encoded, _ := marshalConfig(entry)
	return encoded
}

func pruneUnset(object map[string]any) {
	for key, v := range object {
		unset := v == nil || v == "" || v == false
		switch v := v.(type) {
		case map[string]any:
			if key != "Add" && key != "Set" { // headers, which may be empty on purpose
				pruneUnset(v)
			}
			unset = len(v) == 0
		case []any:
			for _, item := range v {
				nested, _ := item.(map[string]any)
				pruneUnset(nested)
			}
			unset = len(v) == 0
		}
		if unset {
			delete(object, key)
		}
	}
}
