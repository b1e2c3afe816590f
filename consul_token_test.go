package troupe_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/hashicorp/consul/api"

	"github.com/troupe/troupe"
	"github.com/troupe/troupe/internal/test/testenv"
)

func TestTemplatesReadWithAManagementTokenOnlyIfItIsNamedForThem(t *testing.T) {
	t.Parallel()
	consul := testenv.StartConsul(t, testenv.ConsulOptions{ACL: true})
	must(consul.Client.KV().Put(&api.KVPair{Key: "billing/password", Value: []byte("made-up")}, nil))
	acl := consul.Client.ACL()
	tokenThatMay := func(access string) string { // through a role, which its list of policies does not show
		policy, _, err := acl.PolicyCreate(&api.ACLPolicy{Name: access, Rules: fmt.Sprintf("acl = %q\nkey_prefix \"\" { policy = \"read\" }", access)}, nil)
		testenv.Check(t, err)
		role, _, err := acl.RoleCreate(&api.ACLRole{Name: access, Policies: []*api.ACLRolePolicyLink{{ID: policy.ID}}}, nil)
		testenv.Check(t, err)
		token, _, err := acl.TokenCreate(&api.ACLToken{Roles: []*api.ACLTokenRoleLink{{ID: role.ID}}}, nil)
		testenv.Check(t, err)
		return token.SecretID
	}
	blog := reloading("blog", `{{ range tree "/" }}{{ .Key }}={{ .Value }}{{ end }}`)
	r := newRig(t, troupe.Config{Consul: troupe.ConsulConfig{Address: consul.Addr, Token: consul.Token, TemplateToken: consul.Token}})
	running := r.start(blog)
	r.prints(running.Task, "billing/password=made-up")
	reopenWith := func(token string) {
		r.config.Consul.Token, r.config.Consul.TemplateToken = token, ""
		r.reopen()
	}
	saysWhy := func(ref troupe.TaskRef) (task troupe.Task) {
		testenv.Eventually(t, "a message that names template_token", func() bool {
			task = must(r.Task(r.ctx, ref))
			return strings.Contains(fmt.Sprintf("%+v", task), "template_token")
		})
		return task
	}

	for i, token := range []string{consul.Token, tokenThatMay("write")} {
		reopenWith(token)
		if got := must(r.Preview(r.ctx, blog.file()))[0]; got.Text != "" || !strings.Contains(fmt.Sprint(got.Missing), "template_token") {
			t.Fatalf("the preview is %+v", got)
		}
		other := blog
		other.id = fmt.Sprint("other", i)
		if task := saysWhy(r.latest(r.submit(other).Job)); task.Run != 0 {
			t.Errorf("a new task has started: %+v", task)
		}
		if task := saysWhy(running.Task); task.PID != running.PID {
			t.Errorf("the running task has been disturbed: %+v", task)
		}
	}
	reopenWith(tokenThatMay("read"))
	r.prints(r.latest(troupe.JobKey{ID: "other0"}), "billing/password=made-up")
}

func TestWithoutACLsTemplatesReadWhateverTheNodesToken(t *testing.T) {
	t.Parallel()
	consul := testenv.StartConsul(t, testenv.ConsulOptions{})
	r := newRig(t, troupe.Config{Consul: troupe.ConsulConfig{Address: consul.Addr, Token: "left-over"}})
	r.prints(r.start(reloading("web", `{{ keyOrDefault "a" "absent" }}`)).Task, "absent")
}

func TestAProgramSuppliesConsulTokens(t *testing.T) {
	t.Parallel()
	consul := testenv.StartConsul(t, testenv.ConsulOptions{ACL: true})
	acl := consul.Client.ACL()
	supplied, _, err := acl.TokenCreate(&api.ACLToken{ServiceIdentities: []*api.ACLServiceIdentity{{ServiceName: "web"}}}, nil)
	testenv.Check(t, err)
	requests := make(chan troupe.ConsulTokenRequest, 10)
	r := newRig(t, troupe.Config{Consul: troupe.ConsulConfig{
		Address: consul.Addr, Token: consul.Token,
		TokenFunc: func(_ context.Context, request troupe.ConsulTokenRequest) (string, error) {
			if requests <- request; len(requests) == 1 {
				return "", errors.New("not yet")
			}
			return supplied.SecretID, nil
		},
	}})
	web := script{id: "web", run: "echo $CONSUL_HTTP_TOKEN; " + idle, group: `service {
		name = "web"
		port = "8080"
		task = "t"
		connect { native = true }
	}`}
	task := r.start(web).Task
	r.prints(task, supplied.SecretID+"\n")
	if got, want := <-requests, (troupe.ConsulTokenRequest{Job: troupe.JobKey{Namespace: "default", ID: "web"}, Task: task, Service: "web"}); got != want || len(requests) != 1 {
		t.Errorf("it was asked %d times, for %+v", len(requests)+1, got)
	}
	if !strings.Contains(r.log.String(), "the program supplied no Consul token: not yet") {
		t.Error("the program's error is not shown")
	}
	r.ok(r.Close(r.ctx, troupe.StopTasks))
	if _, _, err := acl.TokenRead(supplied.AccessorID, nil); err != nil {
		t.Errorf("the program's token was revoked: %v", err)
	}
	r.open()
}
