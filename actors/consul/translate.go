package consul

import (
	"cmp"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/hashicorp/consul/api"

	"github.com/troupe/troupe/internal/job/consulrules"
	"github.com/troupe/troupe/messages"
)

// scriptGrace is how much longer than its interval a script check may stay
// silent before Consul calls it critical.
const scriptGrace = 31 * time.Second

// registration returns the request body that registers a service with its checks and
// its sidecar. Equal endpoints give equal text. It does not change e.
func registration(e messages.Endpoint) (messages.JSON, error) {
	body, err := translateService(e)
	if err != nil {
		return "", fmt.Errorf("service %q: %w", e.Service.Name, err)
	}
	return messages.JSON(encode(reflect.ValueOf(body))), nil
}

func translateService(e messages.Endpoint) (*api.AgentServiceRegistration, error) {
	s := e.Service
	body := &api.AgentServiceRegistration{
		Kind: api.ServiceKind(s.Kind), ID: e.ID, Name: s.Name, Tags: s.Tags, Address: e.Address, Port: e.Port,
		EnableTagOverride: s.EnableTagOverride, Meta: map[string]string{},
		TaggedAddresses: map[string]api.ServiceAddress{},
	}
	maps.Copy(body.Meta, s.Meta)
	body.Meta[consulrules.SourceKey] = "nomad" // Consul's UI shows an icon for it
	if s.Weights != nil {
		body.Weights = &api.AgentWeights{Passing: cmp.Or(s.Weights.Passing, 1), Warning: s.Weights.Warning}
	}
	for _, tag := range slices.Sorted(maps.Keys(s.TaggedAddresses)) {
		host, port, err := consulrules.SplitAddress(s.TaggedAddresses[tag], e.Port)
		if err != nil {
			return nil, fmt.Errorf("tagged address %q: %w", tag, err)
		}
		body.TaggedAddresses[tag] = api.ServiceAddress{Address: host, Port: port}
	}
	for _, probe := range e.Probes {
		if probe.Proxy != "" {
			continue
		}
		check, err := translateCheck(probe)
		if err != nil {
			return nil, fmt.Errorf("check %q: %w", probe.Check.Name, err)
		}
		body.Checks = append(body.Checks, check)
	}
	return body, addConnect(body, e)
}

func translateCheck(p messages.Probe) (*api.AgentServiceCheck, error) {
	c := p.Check
	body := &api.AgentServiceCheck{
		CheckID: p.ID, Name: c.Name, Notes: c.Notes, Status: string(c.InitialStatus),
		Interval: c.Interval.String(), Timeout: c.Timeout.String(),
		SuccessBeforePassing:   c.SuccessBeforePassing,
		FailuresBeforeWarning:  c.FailuresBeforeWarning,
		FailuresBeforeCritical: c.FailuresBeforeCritical,
	}
	if p.Port == 0 && c.Type != messages.ScriptCheck {
		return nil, fmt.Errorf("a check of type %s needs a port; set one on the check or on its service", c.Type)
	}
	target := hostPort(p.Address, p.Port)
	switch c.Type {
	case messages.ScriptCheck:
		body.Interval, body.TTL = "", (c.Interval + scriptGrace).String()
	case messages.TCPCheck:
		body.TCP = target
	case messages.GRPCCheck:
		body.GRPC, body.GRPCUseTLS = target+"/"+c.GRPCService, c.GRPCUseTLS
		body.TLSServerName, body.TLSSkipVerify = c.TLSServerName, c.TLSSkipVerify
	case messages.HTTPCheck:
		body.HTTP = cmp.Or(c.Protocol, "http") + "://" + target + "/" + escapePath(strings.TrimPrefix(c.Path, "/"))
		body.Method, body.Header, body.Body = c.Method, c.Header, c.Body
		body.TLSServerName, body.TLSSkipVerify = c.TLSServerName, c.TLSSkipVerify
	default:
		return nil, fmt.Errorf("there is no check type %q", c.Type)
	}
	return body, nil
}

// escapePath escapes only spaces. Parsing the path as a URL would also escape
// the references in it that the world has yet to resolve.
func escapePath(path string) string { return strings.ReplaceAll(path, " ", "%20") }

// hostPort is net.JoinHostPort, which actors may not import.
func hostPort(host string, port int) string {
	if strings.Contains(host, ":") {
		host = "[" + host + "]"
	}
	return host + ":" + strconv.Itoa(port)
}

// asRegistered returns an endpoint's service with its address and the job's checks, as Consul judges it.
func asRegistered(e messages.Endpoint) messages.Service {
	s := e.Service
	s.Address = e.Address
	for _, p := range e.Probes {
		if p.Proxy == "" {
			s.Checks = append(s.Checks, p.Check)
		}
	}
	return s
}
