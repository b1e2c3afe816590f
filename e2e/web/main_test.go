// Package web_test works the agent's web page in a real Chromium.
package web_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/troupe/troupe/e2e/internal/operator"
	"github.com/troupe/troupe/internal/test/browser"
	"github.com/troupe/troupe/internal/test/testenv"
)

func TestMain(m *testing.M) { operator.Main(m) }

// site is an agent with a TCP address, and a browser.
type site struct {
	*operator.Node
	page *browser.Page
	// origin is http://HOST:PORT.
	origin string
}

// newSite starts a browser and no agent, so that a test can call UseConsul first.
func newSite(t *testing.T) *site {
	t.Helper()
	t.Parallel()
	return &site{page: browser.Start(t), Node: operator.New(t), origin: fmt.Sprintf("http://127.0.0.1:%d", testenv.FreePort(t))}
}

// boot starts the agent with a config file of this text.
func (s *site) boot(config string) *site {
	s.Agent = s.Harness.Agent("--config", s.File("agent.hcl", config), "--http", strings.TrimPrefix(s.origin, "http://"))
	return s
}

// link returns the one-time link that runtime ui prints for these arguments.
func (s *site) link(args ...string) string {
	return strings.TrimSpace(s.Must(append([]string{"ui", "--no-open"}, args...)...))
}

// logIn opens the overview by a link, and waits until the script has its session.
func (s *site) logIn() *site {
	s.page.Open(s.link())
	s.page.Until("localStorage.length > 0")
	return s
}
