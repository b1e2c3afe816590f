// Package templates_test runs jobs with templates through the built program, against real Consul and Vault.
package templates_test

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/troupe/troupe/e2e/internal/operator"
	"github.com/troupe/troupe/internal/agent/api"
	"github.com/troupe/troupe/internal/engine/journal"
)

func TestMain(m *testing.M) { operator.Main(m) }

func newNode(t *testing.T) *operator.Node {
	t.Helper()
	t.Parallel()
	return operator.New(t)
}

// template is a template block without splay. Settings are further lines of it.
func template(destination, data string, settings ...string) string {
	return fmt.Sprintf("template {\ndestination = %q\ndata = %q\nsplay = \"0s\"\n%s\n}\n", destination, data, strings.Join(settings, "\n"))
}

// awaitFile waits until a file of an allocation holds just this.
func awaitFile(t *testing.T, n *operator.Node, alloc api.Alloc, name, want string) {
	t.Helper()
	operator.Eventually(t, func() error {
		got := n.Read(alloc, name)
		return operator.Want(got == want, "%s holds %q, want %q", name, got, want)
	})
}

func awaitStdout(t *testing.T, n *operator.Node, alloc api.Alloc, lines ...string) {
	t.Helper()
	awaitFile(t, n, alloc, "alloc/logs/main.stdout.0", strings.Join(lines, "\n")+"\n")
}

// expectNoLeak ends the agent, and looks for secrets in its log, its events, its
// statuses and its journal.
func expectNoLeak(t *testing.T, n *operator.Node, earlierLog string, secrets ...string) {
	t.Helper()
	places := map[string]string{}
	for _, path := range []string{api.PathEvents + "?follow=false&backlog=10000", api.PathAllocs, api.PathJobs, api.PathHealth} {
		body, err := n.Get(path)
		operator.Check(t, err)
		places[path] = string(body)
	}
	n.Agent.Stop().Expect(0)
	places["the log"] = earlierLog + n.Agent.Output()
	operator.Check(t, filepath.WalkDir(filepath.Join(n.DataDir, journal.DirName), func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		text, err := os.ReadFile(path)
		places["the journal"] += string(text)
		return err
	}))
	if !strings.Contains(places["the journal"], "raw_exec") {
		t.Error("the journal is not plain text, so searching it proves nothing")
	}
	for place, text := range places {
		for _, secret := range secrets {
			if at := strings.Index(text, secret); at >= 0 {
				t.Errorf("%s has %q after %q", place, secret, text[max(at-200, 0):at])
			}
		}
	}
}
