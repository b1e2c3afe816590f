package actors_test

import (
	"flag"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/troupe/troupe/actors/alloc"
	"github.com/troupe/troupe/actors/socketproxy"
	"github.com/troupe/troupe/actors/task"
	"github.com/troupe/troupe/internal/engine/loop"
)

// section is what the manual shows of a chart, with its phases in the order in which they are reached.
func section[P ~string](title string, chart loop.Chart[P], start P) string {
	text := fmt.Sprintf("### %s\n\n```mermaid\nstateDiagram-v2\n    [*] --> %s\n", title, start)
	for reached, i := []P{start}, 0; i < len(reached); i++ {
		for _, to := range chart[reached[i]] {
			text += fmt.Sprintf("    %s --> %s\n", reached[i], to)
			if !slices.Contains(reached, to) {
				reached = append(reached, to)
			}
		}
	}
	return text + "```\n\n"
}

func TestTheManualShowsTheCharts(t *testing.T) {
	const page, begin, end = "../docs/architecture.md", "<!-- charts -->\n", "<!-- end -->\n"
	text, err := os.ReadFile(page)
	if err != nil {
		t.Fatal(err)
	}
	before, _, _ := strings.Cut(string(text), begin)
	_, after, _ := strings.Cut(string(text), end)
	want := before + begin + section("Task", task.Chart, "waiting") + section("Allocation", alloc.Chart, "running") + section("Socket proxy", socketproxy.Chart, "opening")
	want += end + after
	if flag.Lookup("rewrite").Value.String() == "true" {
		if err := os.WriteFile(page, []byte(want), 0o644); err != nil {
			t.Fatal(err)
		}
	} else if string(text) != want {
		t.Errorf("%s is out of date; run go test ./actors -rewrite", page)
	}
}
