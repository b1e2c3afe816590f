package troupe_test

import (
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
