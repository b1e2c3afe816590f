package cli_test

import (
	"fmt"
	"regexp"
	"strings"
	"testing"
)

func TestHistoryShowsWhatHasChangedInALongValue(t *testing.T) {
	r := newHarness(t)
	r.Agent()
	preamble, long := strings.Repeat("# a line that stays as it is\n", 10), strings.Repeat("x", 300)
	submit := func(port, lineEnd, flag, env string) {
		template := func(name, data string) string {
			return fmt.Sprintf("template {\ndestination = \"local/%s\"\ndata = %q\n}\n", name, data)
		}
		r.Must("run", "--detach", shellJob{
			name: "app", script: forever, job: "parameterized {}", kind: "batch",
			task: template("a.conf", preamble+"port "+port+"\n") + template("b.conf", preamble+"end"+lineEnd) + fmt.Sprintf("env {\nFLAGS = %q\n%s\n}", long+flag+long, env),
		}.file(r))
	}
	submit("80", "\n", "-old", "")
	submit("81", "\r\n", "-new", `EMPTY = ""`)
	r.Run("history", "app").Expect(0,
		regexp.QuoteMeta("  app/main Template[local/a.conf].EmbeddedTmpl:\n    @@ -8,4 +8,4 @@\n"+strings.Repeat("     # a line that stays as it is\n", 3)+"    -port 80\n    +port 81\n"),
		`(?s)Template\[local/b\.conf\]\.EmbeddedTmpl:.*\n    -"end"\n    \+"end\\r"\n`,
		`^  app/main Env\[FLAGS\]:\n    -…x+-oldx+…\n    \+…x+-newx+…$`,
		`^  app/main Env\[EMPTY\]: \(unset\) -> ""$`,
	)
	type revision struct{ Changes []struct{ Old, New string } }
	equal(t, decode[[]revision](t, r.Must("history", "--json", "app"))[0].Changes[1].New, long+"-new"+long)

	r.Must("stop", "app")
	r.Must("start", "--detach", "app")
	r.Must("scale", "--detach", "app", "2")
	r.Run("history", "app").Expect(0, `^  it starts the job again$`, `^  it scales group "app" from 1 to 2$`)
}
