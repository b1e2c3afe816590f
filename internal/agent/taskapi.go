package agent

import (
	"net/http"
	"sync"

	"github.com/troupe/troupe/internal/agent/access"
	"github.com/troupe/troupe/internal/agent/api"
	"github.com/troupe/troupe/internal/sys/taskio"
	"github.com/troupe/troupe/internal/sys/wait"
	"github.com/troupe/troupe/internal/version"
)

// taskAPI answers on the sockets of a lone node's tasks, with the rights of the identity in each
// request. Adopted tasks may call before the node has opened, and then wait for opened to close.
func (a *Agent) taskAPI(opened <-chan struct{}, issuer string) http.Handler {
	// It is one of its own, so that the tasks' blocking queries cannot use up the streams of people.
	handler := sync.OnceValue(func() http.Handler {
		return api.New(a.Node, api.Options{Version: version.String(), Logger: a.log, Issuer: issuer})
	})
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if wait.For(r.Context(), opened) != nil {
			panic(http.ErrAbortHandler)
		}
		workload, err := a.Node.VerifyIdentity(r.Context(), taskio.Token(r))
		if err != nil {
			http.Error(w, "Permission denied: "+err.Error(), taskio.Status(err))
			return
		}
		caller := access.Caller{Name: workload.Task.String(), Role: access.RoleWorkload, CanRead: workload.CanRead}
		access.As(caller, handler()).ServeHTTP(w, r)
	})
}
