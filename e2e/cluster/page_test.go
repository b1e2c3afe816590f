package cluster

import (
	"html"
	"io"
	"net/http"
	"regexp"
	"strings"

	"github.com/troupe/troupe"
	"github.com/troupe/troupe/internal/agent/ui"
	"github.com/troupe/troupe/internal/agent/ui/login"
	"github.com/troupe/troupe/internal/test/testenv"
)

// showsPage sees the link to the servers on the node's web page, and the one action that is not theirs.
func (c caller) showsPage() {
	link := c.node.Start("ui", "--no-open").Await(`(http://[^/]+)/ui/#link=(\S+)`)
	header, secret := login.HeaderLink, link[2]
	ask := func(method, path string) string {
		request, err := http.NewRequestWithContext(c.Context(), method, link[1]+path, nil)
		testenv.Check(c, err)
		request.Header.Set(header, secret)
		response, err := http.DefaultClient.Do(request)
		testenv.Check(c, err)
		defer response.Body.Close()
		body, _ := io.ReadAll(response.Body)
		if response.StatusCode != http.StatusOK {
			c.Fatalf("%s %s gave %s: %s", method, path, response.Status, body)
		}
		return html.UnescapeString(string(body))
	}
	secret = ask("POST", "/ui/login")
	header = login.HeaderSession

	testenv.Eventually(c, "the overview shows the link", func() bool { return strings.Contains(ask("GET", "/ui/"), "in contact") })
	action := regexp.MustCompile(`data-action="(.*?)"`)
	if offered := action.FindString(ask("GET", ui.JobURL(troupe.JobKey{ID: c.alloc.JobID}))); offered != "" {
		c.Errorf("the job's page has %s", offered)
	}
	restarts := func() uint64 {
		alloc, _, err := c.Client.Allocations().Info(c.alloc.ID, nil)
		testenv.Check(c, err)
		return alloc.TaskStates["t"].Restarts
	}
	before := restarts()
	ask("POST", action.FindStringSubmatch(ask("GET", ui.TaskURL(troupe.TaskRef{Alloc: troupe.AllocID(c.alloc.ID), Name: "t"})))[1])
	testenv.Eventually(c, "the servers know of the restart", func() bool { return restarts() > before })
}
