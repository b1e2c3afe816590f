package credential_test

import (
	"strings"
	"testing"

	"github.com/hashicorp/nomad/api"

	"github.com/troupe/troupe/internal/job/credential"
)

func inTask(text string) string { return "job \"j\" {\ntask \"t\" {\n" + text + "\n}\n}\n" }

func TestOverriddenCredentialsAreBlanked(t *testing.T) {
	const v, password = "variable \"v\" { default = \"GONE\" }\n", "env { DB_PASSWORD = var.v }"
	flag := map[string]string{"v": "x", "api_token": "x"}
	for name, given := range map[string]api.JobSubmission{
		"in env":                  {Source: v + inTask(password), VariableFlags: flag},
		"after a byte-order mark": {Source: "\ufeff" + v + inTask(password), VariableFlags: flag},
		"by index":                {Source: v + inTask(`env = { "TOKEN" : trim(var["v"], " ") }`), VariableFlags: flag},
		"through locals":          {Source: v + "locals {\na = local.b # so\nb = [\n\"${var.v}\"]\n}\n" + inTask("env { SECRET = local.a[0] }"), VariableFlags: flag},
		"in a URL":                {Source: v + inTask(`artifact { source = "https://u:${var.v}@a.test" }`), VariableFlags: flag},
		"by its own name":         {Source: `variables { api_token = "GONE" }`, VariableFlags: flag},
		"in a map":                {Source: `variable "v" { default = { password = "GONE" } }`, VariableFlags: flag},
		"in a heredoc":            {Source: "variable \"v\" {\ndescription = \"kept\"\ndefault = <<E\nGONE\nE\n}\n" + inTask(password), VariableFlags: flag},
		"by a later file":         {Source: v + inTask(password), Variables: "v = \"GONE\"\nv = \"kept\"\n"},
		"in a JSON file":          {Source: v + inTask(password), Variables: `{"v": "GONE", "w": "kept"}`, VariableFlags: flag},
		"not overridden":          {Source: `variable "password" { default = "kept" }`, VariableFlags: flag},
		"no credential":           {Source: "variable \"v\" { default = \"kept\" }\njob \"auth\" {\nmeta { a = \"http://${var.v}\" }\n}", VariableFlags: flag},
	} {
		t.Run(name, func(t *testing.T) {
			got, without := credential.BlankOverridden(&given), strings.NewReplacer("GONE\n", "", "GONE", "")
			same(t, got.Source, without.Replace(given.Source))
			same(t, got.Variables, without.Replace(given.Variables))
		})
	}
	if credential.BlankOverridden(&api.JobSubmission{Source: strings.Repeat("{", 1000), VariableFlags: flag}) != nil {
		t.Error("a text that is too deep is kept")
	}
}

func same(t *testing.T, got, want string) {
	t.Helper()
	if got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}
