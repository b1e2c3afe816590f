// Package taskio gives an allocation's files, output, checks and exec sessions the shapes that
// Nomad's tools expect. The agent's HTTP API and a joined node's link to its servers share it.
package taskio

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"strings"
	"syscall"

	"github.com/hashicorp/nomad/api"

	"github.com/troupe/troupe/driver"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/command"
)

type statusError struct {
	status int
	text   string
}

func (e statusError) Error() string { return e.text }

// Errorf formats an error that has an HTTP status.
func Errorf(status int, format string, args ...any) error {
	return statusError{status, fmt.Sprintf(format, args...)}
}

// Status returns the HTTP status of an error.
func Status(err error) int {
	if chosen, ok := errors.AsType[statusError](err); ok {
		return chosen.status
	}
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return http.StatusNotFound
	case errors.Is(err, driver.ErrNotFound):
		return http.StatusConflict
	case errors.Is(err, fs.ErrInvalid), errors.Is(err, syscall.EINVAL), errors.Is(err, syscall.ENAMETOOLONG):
		return http.StatusBadRequest
	case errors.Is(err, fs.ErrPermission):
		return http.StatusForbidden
	case errors.Is(err, command.ErrClosed), errors.Is(err, context.Canceled):
		return http.StatusServiceUnavailable
	case errors.Is(err, errors.ErrUnsupported):
		return http.StatusNotImplemented
	default:
		return http.StatusInternalServerError
	}
}

// Token returns what a request has as X-Nomad-Token or else as a bearer token.
func Token(r *http.Request) string {
	if token := strings.TrimSpace(r.Header.Get("X-Nomad-Token")); token != "" {
		return token
	}
	if scheme, token, _ := strings.Cut(r.Header.Get("Authorization"), " "); strings.EqualFold(scheme, "Bearer") {
		return strings.TrimSpace(token)
	}
	return ""
}

// Checks describes the checks of built-in services. Nomad's CLI would show Consul's as such, so they are left out.
func Checks(group string, services messages.ServicesStatus, output func(probe string) string) api.AllocCheckStatuses {
	outcomes := map[messages.CheckStatus]string{"": "pending", messages.Passing: "success"}
	shown := api.AllocCheckStatuses{}
	for _, endpoint := range services.Endpoints {
		if endpoint.Service.Provider != messages.BuiltinProvider {
			continue
		}
		for _, probe := range endpoint.Probes {
			mode := "healthiness"
			if probe.Check.OnUpdate == messages.IgnoreCheck {
				mode = "readiness"
			}
			shown[probe.ID] = api.AllocCheckStatus{
				ID: probe.ID, Check: probe.Check.Name, Group: group, Service: endpoint.Service.Name, Task: endpoint.Task,
				Mode: mode, Status: cmp.Or(outcomes[services.Checks[probe.ID]], "failure"), Output: output(probe.ID),
			}
		}
	}
	return shown
}
