package actors_test

import (
	"flag"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/troupe/troupe/actors/alloc"
	"github.com/troupe/troupe/actors/socketproxy"
	"github.com/troupe/troupe/actors/task"
)

func TestTheManualShowsTheCharts(t *testing.T) {
	const page, begin, end = "../docs/architecture.md", "<!-- charts -->\n", "<!-- end -->\n"
	text, err := os.ReadFile(page)
	if err != nil {
		t.Fatal(err)
	}
	before, _, _ := strings.Cut(string(text), begin)
	_, after, _ := strings.Cut(string(text), end)
	want := before + begin
	for _, chart := range [][2]string{{"Task", task.Chart.Mermaid()}, {"Allocation", alloc.Chart.Mermaid()}, {"Socket proxy", socketproxy.Chart.Mermaid()}} {
		want += fmt.Sprintf("### %s\n\n```mermaid\n%s```\n\n", chart[0], chart[1])
	}
	want += end + after
	if flag.Lookup("rewrite").Value.String() == "true" {
		if err := os.WriteFile(page, []byte(want), 0o644); err != nil {
			t.Fatal(err)
		}
	} else if string(text) != want {
		t.Errorf("%s is out of date; run go test ./actors -rewrite", page)
	}
}
