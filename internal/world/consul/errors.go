package consul

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/hashicorp/consul/api"

	"github.com/troupe/troupe/messages/effect"
)

// maxReason is how much of an error from Consul, or from the consul program, a fault quotes.
const maxReason = 2048

// Classify turns the error of a consul/api call into a fault, which is zero for nil.
func (c *Client) Classify(err error) effect.Fault {
	if err == nil {
		return effect.Fault{}
	}
	if _, ok := errors.AsType[*url.Error](err); ok {
		return c.Fault(nil, err)
	}
	status, ok := errors.AsType[api.StatusError](err)
	if !ok { // the answer could not be decoded
		return c.fault(effect.Unreachable, "what answers at %s does not speak Consul's API; check the address", c.address)
	}
	reason := cmp.Or(c.quote(status.Body), fmt.Sprint(status.Code, " ", http.StatusText(status.Code)))
	switch code := status.Code; {
	// Old agents pass on a server's refusal as a 500.
	case code == http.StatusUnauthorized, code == http.StatusForbidden,
		code >= 500 && consulSaid(err, "Permission denied", "ACL not found"):
		return c.fault(effect.Denied, "Consul at %s denied the request: %s; check the token and its policies", c.address, reason)
	case code == http.StatusNotFound:
		return c.fault(effect.NotFound, "Consul at %s answered: %s", c.address, reason)
	case code == http.StatusTooManyRequests:
		return c.fault(effect.Busy, "Consul at %s is over a limit: %s", c.address, reason)
	case code >= 500:
		return c.fault(effect.Unreachable, "Consul at %s failed with status %d: %s", c.address, code, reason)
	default:
		return c.fault(effect.Failed, "Consul at %s refused the request: %s", c.address, reason)
	}
}

// Fault classifies the outcome of a request that was made through HTTP. It is zero for a status
// of 2xx. For any other it reads the reason from the body, which the caller still closes.
func (c *Client) Fault(resp *http.Response, err error) effect.Fault {
	if err != nil {
		return c.fault(effect.Unreachable, "Consul is unreachable at %s: %s", c.address, describeNetworkError(err))
	}
	if resp.StatusCode/100 == 2 {
		return effect.Fault{}
	}
	return c.Classify(statusError(resp))
}

// outages are what Consul, or a proxy in front of it, says with status 500 when it can serve no read at all.
// The agent refuses a name by itself, so the failure of any call to a server is among them.
var outages = []string{
	"rpc error", "leader", "No known Consul servers", "ready to serve", "connection", "timeout", "deadline", "EOF", "shutdown", "Internal Server Error",
}

// ReadFault is Fault for the refusal of one read among many. Consul gives status 500 also for a name that it
// does not like. Unless its reason is an outage, that is the fault of this read alone, and not Temporary.
func (c *Client) ReadFault(resp *http.Response) effect.Fault {
	err := statusError(resp)
	fault := c.Classify(err)
	outage := strings.TrimSpace(err.Body) == "" || consulSaid(err, outages...)
	if fault.Kind == effect.Unreachable && err.Code == http.StatusInternalServerError && !outage {
		fault.Kind = effect.Failed
	}
	return fault
}

func statusError(resp *http.Response) api.StatusError {
	body, _ := io.ReadAll(io.LimitReader(resp.Body, maxReason)) // the status says enough if this fails
	return api.StatusError{Code: resp.StatusCode, Body: string(body)}
}

// statusCode returns the HTTP status with which Consul refused a call, or 0 if it did not.
func statusCode(err error) int {
	status, _ := errors.AsType[api.StatusError](err)
	return status.Code
}

// consulSaid reports whether Consul refused a call with one of these phrases. Old agents give
// status 500 for many different errors, so that only their text tells them apart.
func consulSaid(err error, phrases ...string) bool {
	status, _ := errors.AsType[api.StatusError](err)
	return slices.ContainsFunc(phrases, func(phrase string) bool { return strings.Contains(status.Body, phrase) })
}

func (c *Client) fault(kind effect.FaultKind, format string, args ...any) effect.Fault {
	return effect.Fault{Kind: kind, Text: c.secrets.Redact(fmt.Sprintf(format, args...))}
}

// quote redacts a text before it shortens it, so that no part of a secret is left at the cut.
func (c *Client) quote(text string) string {
	text = c.secrets.Redact(strings.TrimSpace(text))
	return text[:min(len(text), maxReason)]
}

// describeNetworkError leaves out the URL and the socket addresses, so that the same
// failure always has the same text.
func describeNetworkError(err error) string {
	if errors.Is(err, context.DeadlineExceeded) {
		return "it did not answer in time"
	}
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		return "it closed the connection"
	}
	if op, ok := errors.AsType[*net.OpError](err); ok {
		return op.Err.Error()
	}
	if request, ok := errors.AsType[*url.Error](err); ok {
		return request.Err.Error()
	}
	return err.Error()
}
