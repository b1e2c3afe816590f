package taskenv

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/troupe/troupe/messages"
)

// AnyAddress is the address on which a proxy listens inside its allocation's namespace.
const AnyAddress = "0.0.0.0"

// GatewayBinds returns where an endpoint's gateway listens, by name, and whether that
// is in place of its advertised address or besides.
func GatewayBinds(e messages.Endpoint) (binds map[string]messages.BindAddress, noDefault bool, err error) {
	g := e.Service.Connect.Gateway
	binds, noDefault = maps.Clone(g.BindAddresses), g.NoDefaultBind
	if e.Bridge && len(binds) == 0 && !g.BindTaggedAddresses && !noDefault {
		// By default Envoy binds the advertised address, which is not in the
		// allocation's namespace. A job that sets any of the three keeps its own settings.
		binds, noDefault = map[string]messages.BindAddress{}, true
		for _, name := range g.Kind.OwnBinds() {
			binds[name] = messages.BindAddress{Address: AnyAddress, Port: messages.OwnPort}
		}
		for _, listener := range ingressListeners(g) {
			for _, service := range listener.Services {
				binds[service.Name] = messages.BindAddress{Address: AnyAddress, Port: listener.Port}
			}
		}
	}
	for _, name := range g.Kind.OwnBinds() {
		if bind := binds[name]; bind.Port == messages.OwnPort {
			if bind.Port, err = ownPort(e, name); err != nil {
				return nil, false, err
			}
			binds[name] = bind
		}
	}
	return binds, noDefault, nil
}

// ownPort is the port, as the gateway sees it, that belongs to one of its own binds.
func ownPort(e messages.Endpoint, bind string) (int, error) {
	label := e.Service.Port
	if bind == "lan" {
		label = meshLANLabel(e)
	}
	switch port, ok := e.Placement.Port("", label); {
	case label == strconv.Itoa(e.Port): // the service gives a number for its port
		return e.Port, nil
	case !ok:
		return 0, fmt.Errorf("the group's network has no port labelled %q", label)
	case e.Bridge:
		return port.To, nil
	default:
		return port.Port, nil
	}
}

// meshLANLabel finds the port that was added for a mesh gateway's LAN side. Its
// label holds the service's name as the job file spells it, references included.
func meshLANLabel(e messages.Endpoint) string {
	label := "connect-mesh-" + e.Service.Name + "-lan"
	if _, ok := e.Placement.Port("", label); ok {
		return label
	}
	for _, port := range e.Placement.Ports {
		if strings.HasPrefix(port.Label, "connect-mesh-") && strings.HasSuffix(port.Label, "-lan") && strings.Contains(port.Label, "${") {
			return port.Label
		}
	}
	return label
}

type ingressListener struct {
	Port     int
	Services []ingressService
}

type ingressService struct{ Name string }

func ingressListeners(g *messages.Gateway) []ingressListener {
	var entry struct{ Listeners []ingressListener }
	_ = json.Unmarshal([]byte(g.Entry), &entry) // It is empty, or was written on submission.
	return entry.Listeners
}

// gatewayListeners returns the addresses on which the node can reach a gateway that works. It leaves out
// every one that such a gateway may lack, or that may not be this machine's.
func (s Scope) gatewayListeners(e messages.Endpoint) (listeners []messages.BindAddress) {
	g := e.Service.Connect.Gateway
	binds, noDefault, err := GatewayBinds(e)
	if err != nil || strings.Contains(string(g.Config), "_gateway_") { // its free-form config overrides the binds
		return nil
	}
	add := func(address string, port int) {
		var ports []int
		if g.Kind != messages.IngressRole {
			ports = append(ports, port)
		}
		for _, listener := range ingressListeners(g) {
			if slices.ContainsFunc(listener.Services, func(s ingressService) bool { return s.Name != "*" }) { // a wildcard may match nothing
				ports = append(ports, listener.Port)
			}
		}
		for _, port := range ports {
			if listener := (messages.BindAddress{Address: address, Port: port}); port > 0 && !slices.Contains(listeners, listener) {
				listeners = append(listeners, listener)
			}
		}
	}
	if !noDefault && !e.Bridge && e.Service.Address == "" {
		add(e.Address, e.Port)
	}
	for _, name := range slices.Sorted(maps.Keys(binds)) {
		if binds[name].Address == AnyAddress {
			add(cmp.Or(s.Placement.Address, s.Node.Address), binds[name].Port)
		}
	}
	return listeners
}
