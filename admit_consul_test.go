package troupe_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/troupe/troupe"
	"github.com/troupe/troupe/internal/test/testenv"
	"github.com/troupe/troupe/jobspec"
)

// nested puts lines into blocks, of which the first is the outermost.
func nested(blocks string, lines ...string) string {
	names := strings.Fields(blocks)
	return strings.Join(names, " {\n") + " {\n" + strings.Join(lines, "\n") + strings.Repeat("\n}", len(names)) + "\n"
}

// meshJob has more HCL in its group, its service and its task, and no allocation.
func meshJob(t *testing.T, group, service, task string) *jobspec.File {
	t.Helper()
	file, err := jobspec.Parse("web.hcl", fmt.Appendf(nil, `job "web" {
	  group "g" {
	    count = 0
	    network {
	      mode = "bridge"
	      port "a" {}
	      port "b" {}
	    }
	    %s
	    service {
	      name = "web"
	      port = "8080"
	      %s
	    }
	    task "t" {
	      driver = "raw_exec"
	      config { command = "true" }
	      %s
	    }
	  }
	}`, group, service, task), jobspec.Options{})
	if err != nil {
		t.Fatal(err)
	}
	return file
}

// answers checks that a node refuses a job for this reason, or takes it without a warning. The file must be valid either way.
func (r *rig) answers(file *jobspec.File, reason string) {
	r.t.Helper()
	r.ok(file.Validate().Err())
	switch receipt, err := r.Submit(r.ctx, file); {
	case reason == "" && (err != nil || len(receipt.Warnings) > 0):
		r.t.Errorf("want it taken, got %v and the warnings %v", err, receipt.Warnings)
	case reason != "" && (!errors.Is(err, troupe.ErrInvalid) || !strings.Contains(err.Error(), reason)):
		r.t.Errorf("want it refused with %q, got %v", reason, err)
	}
}

func exposing(pairs ...string) string {
	var paths []string
	for i := 0; i < len(pairs); i += 2 {
		paths = append(paths, nested("path", fmt.Sprintf("path = %q\nlistener_port = %q\nlocal_path_port = 8080", pairs[i], pairs[i+1])))
	}
	return nested("connect sidecar_service proxy expose", paths...)
}

func upstreamWith(line string) string {
	return nested("connect sidecar_service proxy upstreams", `destination_name = "db"`, "local_bind_port = 1", line)
}

func TestWhatEveryConsulRefusesIsRefusedOnSubmission(t *testing.T) {
	t.Parallel()
	r := newRig(t, troupe.Config{})
	check := func(lines ...string) string {
		return nested("check", append(lines, `type = "http"`, `interval = "1s"`, `timeout = "1s"`)...)
	}
	sidecar := nested("connect sidecar_service")
	for reason, service := range map[string]string{
		`web.hcl:25: job "web", group "g", service "web": the paths "/stats" and "/alive" are both exposed on port "a"`: exposing("/stats", "a", "/alive", "a"),

		`"/x" and "/y" are both exposed`: sidecar + check(`path = "/x"`, `port = "a"`, "expose = true") + check(`path = "/y"`, `port = "a"`, "expose = true"),
		`with the protocol "https"`:      sidecar + check(`path = "/"`, `protocol = "https"`, "expose = true"),
		`destination_type "tcp"`:         upstreamWith(`destination_type = "tcp"`),
		`canary_meta key "consul-x"`:     nested("canary_meta", `consul-x = "a"`),
		"above failures_before_critical": check(`path = "/"`, "failures_before_warning = 2"),
		`"x" is not a port number`:       nested("tagged_addresses", `wan = "host:x"`),
	} {
		file := meshJob(t, "", service, "")
		r.answers(file, reason)
		if warnings := file.Validate().Error(); !strings.Contains(warnings, "a node refuses the job") {
			t.Errorf("for %s, validation says %q", reason, warnings)
		}
	}
	r.answers(meshJob(t, "", exposing("/stats", "a", "/alive", "b")+nested("tagged_addresses", `wan_ipv4 = "${meta.wan}"`), ""), "")
}

func TestWhatThisNodesConsulLacksIsRefusedOnSubmission(t *testing.T) {
	t.Parallel()
	consul := testenv.StartConsul(t, testenv.ConsulOptions{})
	node := func(version string) *rig {
		var config troupe.Config
		config.Consul.Address = testenv.StartNewerConsul(t, consul, testenv.NewerConsulOptions{Version: version}).Addr
		return newRig(t, config)
	}
	old, community, enterprise, down := node("1.7.3"), node("1.21.5"), node("1.21.5+ent"), newRig(t, troupe.Config{})

	twice := meshJob(t, "", exposing("/up", "a", "/up", "b"), "")
	old.answers(twice, `exposing the path "/up" twice needs Consul 1.10.0 or later, and this is Consul 1.7.3`)
	community.answers(twice, "")
	down.answers(twice, "")

	for _, key := range []string{"destination_namespace", "destination_partition"} {
		other := meshJob(t, "", upstreamWith(key+` = "team"`), "")
		community.answers(other, key+` "team" needs Consul Enterprise, and Consul 1.21.5 would ignore it`)
		down.answers(other, "did not say whether")
		enterprise.answers(other, "")
		if warnings := other.Validate().Error(); !strings.Contains(warnings, "needs Consul Enterprise") {
			t.Errorf("validation says %q", warnings)
		}
		community.answers(meshJob(t, "", upstreamWith(key+` = "default"`), ""), "")
	}
}

func TestAConsulNamespaceMustBeTheNodes(t *testing.T) {
	t.Parallel()
	var config troupe.Config
	config.Consul.Namespace = "team"
	plain, team := newRig(t, troupe.Config{}), newRig(t, config)
	in := func(name string) string { return nested("consul", fmt.Sprintf("namespace = %q", name)) }
	ofJob := meshJob(t, "", "", "")
	ofJob.Job.ConsulNamespace = new("team")
	for _, file := range []*jobspec.File{meshJob(t, in("team"), "", ""), meshJob(t, "", "", in("team")), ofJob} {
		plain.answers(file, `the Consul namespace "team", and this node's services, tokens and templates are all in "default"`)
		if warnings := file.Validate().Error(); !strings.Contains(warnings, `the Consul namespace "team" needs a node`) {
			t.Errorf("validation says %q", warnings)
		}
	}
	plain.answers(meshJob(t, in("default"), "", ""), "")
	team.answers(meshJob(t, in("team"), "", ""), "")
	team.answers(meshJob(t, in("team"), "", in("other")), `the Consul namespace "other"`)
}
