package templates_test

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/troupe/troupe/e2e/internal/operator"
)

// expectFailure waits until a job has failed for this reason.
func expectFailure(t *testing.T, n *operator.Node, id, reason string) {
	t.Helper()
	job := n.Dead(id)
	if !job.Failed || !regexp.MustCompile(reason).MatchString(job.String()) {
		t.Errorf("want a failure that matches %q; the job is %s", reason, job)
	}
	t.Logf("%s failed after %v", id, job.Allocs[0].FinishedAt.Sub(job.CreatedAt))
}

func TestARunawayTemplateFailsAlone(t *testing.T) {
	n := newNode(t)
	consul := n.UseConsul()
	n.SetKey(consul, "word", "one")
	n.SetKey(consul, "password", "sesame-street")
	n.Boot(`log { level = "trace" }`)
	n.Deploy(operator.Spec{ID: "bystander", Task: template("local/word", `{{ key "word" }}`, `change_mode = "noop"`)})
	bystander := n.Running("bystander", 1)[0]

	runaways := map[string]string{
		"recursive": `{{ define "again" }}{{ executeTemplate "again" }}{{ end }}{{ executeTemplate "again" }}`,
		"spinning":  `{{ range loop 100000 }}{{ range loop 100000 }}{{ end }}{{ end }}`,
		"growing":   `{{ $s := key "password" }}{{ range loop 100 }}{{ $s = print $s $s }}{{ end }}`,
		"quoting":   `{{ key "password" | parseInt }}`,
	}
	for name, data := range runaways {
		n.Deploy(operator.Spec{ID: name, Group: operator.Once, Task: template("local/"+name, data)})
	}
	n.SetKey(consul, "word", "two")
	awaitFile(t, n, bystander, "main/local/word", "two")
	for name := range runaways {
		expectFailure(t, n, name, `template local/`+name)
	}
	n.SetKey(consul, "word", "three")
	awaitFile(t, n, bystander, "main/local/word", "three")
	n.Undisturbed(bystander)
	expectNoLeak(t, n, "", "sesame-street")
}

func TestTemplatesStayInsideTheirAllocation(t *testing.T) {
	n := newNode(t)
	outside := n.File("outside/file", "kept-outside")
	n.Setenv("TROUPE_AGENTS_OWN", "kept-outside")
	n.Boot("")
	// up leads from a task's directory to Dir. The links are made by a task that runs first.
	const up = "../../../.."
	const links = `task "links" {
	  lifecycle { hook = "prestart" }
	  driver = "raw_exec"
	  config {
	    command = "sh"
	    args = ["-c", "ln -s ${DIR}/outside ../alloc/data/dir; ln -s ../../../../../outside/file ../alloc/data/file; echo mine > own"]
	  }
	}`
	source := func(path string) string {
		return fmt.Sprintf("template {\nsource = %q\ndestination = \"local/x\"\n}", path)
	}
	read := func(path string) string { return template("local/x", fmt.Sprintf("{{ file %q }}", path)) }
	for name, block := range map[string]string{
		"write-dots":         template(up+"/outside/file", "x"),
		"write-interpolated": template("${NOMAD_META_up}/outside/file", "x"),
		"write-link":         template("../alloc/data/dir/file", "x"),
		"write-sibling":      template("../links/own", "x"),
		"source-absolute":    source(outside),
		"source-dots":        source("${NOMAD_META_up}/outside/file"),
		"source-link":        source("../alloc/data/file"),
		"file-dots":          read(up + "/outside/file"),
		"file-link":          read("../alloc/data/dir/file"),
		"file-sibling":       read("../links/own"),
		"plugin":             template("local/x", fmt.Sprintf(`{{ plugin "cat" %q }}`, outside)),
		"write-function":     template("local/x", fmt.Sprintf(`{{ "x" | writeToFile %q "" "" "0644" }}`, outside)),
		"setuid":             template("local/x", "x", `perms = "4755"`),
	} {
		job := operator.Spec{ID: name, Type: "batch", Script: "cat local/x", Group: operator.Once + links, Task: "meta { up = \"" + up + "\" }\n" + block}
		if err := n.Offer(job.String()); err == nil {
			expectFailure(t, n, name, `template `)
		} else if !strings.Contains(err.Error(), "template") {
			t.Errorf("%s was refused for another reason: %v", name, err)
		}
	}
	n.Deploy(operator.Spec{ID: "file-absolute", Task: read(outside)})
	n.Says("file-absolute", "is missing the task's own file /")
	entries, _ := os.ReadDir(filepath.Dir(outside))
	if text, _ := os.ReadFile(outside); string(text) != "kept-outside" || len(entries) != 1 {
		t.Errorf("outside are %v, and the file holds %q", entries, text)
	}

	n.Deploy(operator.Spec{ID: "fair", Type: "batch", Script: "cat local/x ../alloc/data/y; stat -c %a local/x", Group: operator.Once,
		Task: template("/local/x", `[{{ env "TROUPE_AGENTS_OWN" }}] {{ env "NOMAD_JOB_NAME" }} `, `perms = "640"`) +
			template("${NOMAD_ALLOC_DIR}/data/y", "shared ")})
	if got, want := n.Output("fair"), "[] fair shared 640\n"; got != want {
		t.Errorf("the task says %q, want %q", got, want)
	}
	expectNoLeak(t, n, "", "kept-outside")
}
