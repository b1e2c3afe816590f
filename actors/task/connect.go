package task

import (
	"github.com/troupe/troupe/internal/engine/loop"
	"github.com/troupe/troupe/internal/job/taskenv"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/effect"
)

// connectSettings are the Connect settings with which a run started.
type connectSettings struct {
	Identity string // the service that its token is for
	ProxyID  string
	Options  string // of its bootstrap
	Consul   bool   // its environment says how to reach Consul
}

func connectSettingsOf(scope taskenv.Scope) connectSettings {
	l := connectSettings{Identity: identityOf(scope), Consul: scope.HasConsulEnv()}
	if role := scope.Task.Role; role.Proxy() {
		l.ProxyID, _ = scope.ProxyService() // an error fails the allocation elsewhere
		l.Options = taskenv.BootstrapOptions(scope.Group, role)
	}
	return l
}

func identityOf(scope taskenv.Scope) string {
	if scope.Task.Role.Kind == "" {
		return ""
	}
	return scope.Lookup(scope.Env()).Text(scope.Task.Role.Service)
}

func loginsOf(scope taskenv.Scope) effect.ConsulLogins {
	logins := effect.ConsulLogins{Job: scope.Job.Key, TaskLogin: scope.Task.ConsulLogin}
	for _, service := range scope.Group.Services {
		if service.Name == scope.Task.Role.Service && service.Connect != nil {
			logins.ServiceLogin = service.Login
		}
	}
	return logins
}

// wantedIdentity is the service that the task's token is for. A run keeps the one
// that it started with, whatever has become of that service.
func (t *task) wantedIdentity(scope taskenv.Scope) string {
	switch r := &t.Record; {
	case !r.WantsTokens:
		return ""
	case r.Phase.Active():
		return r.Connect.Identity
	}
	return identityOf(scope)
}

func (t *task) awaitIdentity(c *loop.Context, scope taskenv.Scope) bool {
	service := identityOf(scope)
	t.Preparation.Connect.Identity = service
	return service == "" && !scope.Task.ConsulLogin || t.Identity.ReadyFor == t.Record.Run+1 && t.Identity.Service == service || t.await(c, "a Consul token", t.Identity.Fault)
}

// followUpdate sees whether a change of services in place has left the run behind. It calls
// for a restart of a run that the change has broken, and warns of one that goes on as it was.
func (t *task) followUpdate(c *loop.Context) {
	r := &t.Record
	if t.ConnectChange = ""; r.Spec == t.Order.Spec {
		return
	}
	switch now := connectSettingsOf(t.scope(c)); {
	case now.ProxyID != r.Connect.ProxyID:
		t.ConnectChange = "its service has a new id in Consul"
	case now.Options != r.Connect.Options:
		t.ConnectChange = "its proxy config has changed an option that Envoy reads only at its start"
	case now.Identity != r.Connect.Identity && now.Identity != "" && r.Connect.Identity != "":
		t.ConnectChange = "its Connect service has a new name, which needs a new Consul token"
	case now.Identity != "" && r.Connect.Identity == "", now.Consul && !r.Connect.Consul:
		r.Connect.Consul = true
		t.event(c, messages.EventWarning, "it gets Consul's address and token in its environment at its next start")
	}
	if t.ConnectChange == "" {
		r.Spec = t.Order.Spec
	}
}
