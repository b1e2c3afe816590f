package jobspec_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/troupe/troupe/internal/job/interp"
	"github.com/troupe/troupe/jobspec"
	"github.com/troupe/troupe/messages"
)

func secret(name string, lines ...string) string {
	return block(`secret "`+name+`"`, append(lines, `provider = "nomad"`, `path = "nomad/jobs"`)...) + "\n"
}

func TestATaskHasItsOwnAndItsInheritedSecretsWithTheKeysThatItUses(t *testing.T) {
	job := compile(t, block(`job "j"`, secret("top", `config { namespace = "shared" }`), `meta { m = "${secret.top.meta}" }`, block(`group "g"`,
		block(`secret "db"`, `provider = "vault"`, `path = "kv/app"`, `config { engine = "kv_v2" }`),
		block(`task "t"`, `driver = "docker"`, "vault {}", secret("unused"),
			block("config", `image = "i"`, `args = ["$$${secret.other.escaped}"]`, `auth { password = "${secret.db["a b"]}" }`),
			block("env", `A = "${secret.db.a.b}${secret.db.a-b}"`, `B = secret.db.a.b`),
			block("artifact", `source = "https://me:${secret.top.url}@example.test/a"`, `headers { X = "${secret.top.header}" }`),
			service(`tags = ["${secret.top.tag}"]`, block("check", `type = "script"`, `command = "${secret.top.check}"`, `interval = "1s"`, `timeout = "1s"`)),
		))))
	task := job.Groups[0].Tasks[0]
	same(t, task.Secrets, []messages.SecretBlock{
		{Name: "unused", Provider: messages.VariablesProvider, Path: "nomad/jobs"},
		{Name: "db", Provider: messages.VaultProvider, Path: "kv/app", KVv2: true, Keys: []string{"a b", "a-b", "a.b"}},
		{Name: "top", Provider: messages.VariablesProvider, Path: "nomad/jobs", Namespace: "shared", Keys: []string{"check", "header", "meta", "tag", "url"}},
	})
	same(t, task.Artifacts[0].Source, "https://me:${secret.top.url}@example.test/a")
}

func TestWrongSecretsAndReferencesAreRefused(t *testing.T) {
	with := func(lines ...string) string { return inTask(secret("db") + strings.Join(lines, "\n")) }
	own := func(lines ...string) string { return inTask(block(`secret "s"`, lines...)) }
	verdicts(t, false, map[string]string{
		`the provider "aws" is not supported`:            own(`provider = "aws"`, `path = "p"`),
		`did you mean "vault"?`:                          own(`provider = "vualt"`, `path = "p"`),
		"provider is required":                           own(`path = "p"`),
		"path is required":                               own(`provider = "nomad"`),
		"add a vault block":                              own(`provider = "vault"`, `path = "p"`),
		"a variable's path has":                          own(`provider = "nomad"`, `path = "a\" }}{{ key \"b"`),
		"references are not resolved in a secret's path": own(`provider = "nomad"`, `path = "nomad/jobs/${NOMAD_JOB_ID}"`),
		"secret.env is not supported":                    inTask(secret("s", `env { A = "b" }`)),
		"namespace must be a string":                     inTask(secret("s", `config { namespace = [] }`)),
		"a secret's name must have":                      inTask(secret("a.b")),
		`:2: job "j", group "g", task "t", secret "db": the task has another`: block(`job "j"`, secret("db"), block(`group "g"`, secret("db"), plainTask)),

		`${secret.dv.k}: the task has no secret block "dv"; did you mean "db"?`: with(`env { A = "${secret.dv.k}" }`),
		"write ${secret.db.KEY}":                                              with(`env { A = "${secret.db}" }`),
		`no secret block "0123456789abcdef"`:                                  inTask(`env { A = "${secret["0123456789abcdef"]}" }`),
		"${secret.db.k} cannot be used in a template's source or destination": with(`env { A = "${secret.db.k}" }`, templateTo("local/${A}")),
		"${secret.db.k} cannot be used in a destination":                      with(block("artifact", `source = "https://example.test/a"`, `destination = "local/${secret.db.k}"`)),
		"cannot be used in this part of a service":                            with(service(`provider = "nomad"`, `tags = ["${secret.db.k}"]`)),
		"the form of a sealed credential":                                     inTask(block("template", `destination = "local/a"`, `data = "$${secret.0123456789abcdef}"`)),
		"cannot be used in an action":                                         with(block(`action "a"`, `command = "${secret.db.k}"`)),
		"cannot be used in a group's service":                                 inGroup(secret("db") + service(`tags = ["${secret.db.k}"]`)),
	})
	verdicts(t, true, map[string]string{
		`${secrets.db.k} stays as it is; did you mean ${secret.db.k}?`:    with(`env { A = "${secrets.db.k}" }`),
		`${vault.db.k} stays as it is; did you mean ${secret.db.k}?`:      with(`env { A = "${vault.db.k}" }`),
		`${db.k} stays as it is; did you mean ${secret.db.k}?`:            with(`env { A = "${db.k}" }`),
		`${secert.x.k} stays as it is; did you mean ${secret.x.k}?`:       with(`env { A = "${secert.x.k}" }`),
		`engine is "kv2", but must be kv or kv_v2; did you mean "kv_v2"?`: inTask("vault {}\n" + block(`secret "s"`, `provider = "vault"`, `path = "p"`, `config { engine = "kv2" }`)),
		`"engine" is ignored`:                 inTask(secret("s", `config { engine = "kv" }`)),
		"since the task has no secret block":  withDriver("exec", `command = "${secret.db.k}"`, service(`provider = "nomad"`, `tags = ["${secret.db.k}"]`)),
		"stays as it is in a template's text": with(block("template", `destination = "local/a"`, `data = "${secret.db.k}"`)),
	})
}

func TestADispatchersTextRefersToNoSecret(t *testing.T) {
	file := parse(t, block(`job "j"`, `type = "batch"`, `parameterized { meta_optional = ["note", "password"] }`, secret("db"), plainTask), jobspec.Options{})
	file.Job.ParentID, file.Job.Meta = new("parent"), map[string]string{"note": "${secret.db.k}", "password": "long enough ${secret.db.k}"}
	job, problems := file.Decided("t").Compile(jobspec.CompileOptions{})
	if job == nil {
		t.Fatal(problems)
	}
	same(t, job.Groups[0].Tasks[0].Secrets[0].Keys, nil)
	for key, text := range job.Meta {
		if slices.Contains(interp.Names(text), "secret.db.k") {
			t.Errorf("the meta %s is %q", key, text)
		}
	}
}

func TestOtherReferencesAreNoNearMissOfASecret(t *testing.T) {
	_, problems := compileBlocks(t, secret("db")+`env { A = "${meta.db.k} ${attr.db.k} ${db} ${spring.data.url} ${SECRET}" }`)
	same(t, len(problems), 0)
}
