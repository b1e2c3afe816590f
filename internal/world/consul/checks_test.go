package consul

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/troupe/troupe/internal/test/testenv"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/effect"
)

func TestACheckThatHasNotRunIsToldByItsOutput(t *testing.T) {
	for check, want := range map[Check]bool{
		{"http", "", messages.Critical}: true,
		{"grpc", "", messages.Warning}:  true,
		{"http", "HTTP GET http://10.0.0.1:80/: 200 OK Output: fine", messages.Critical}:     true,
		{"tcp", "TCP connect 10.0.0.1:80: Success", messages.Critical}:                       true,
		{"alias", `Aliased check "alive" failing: `, messages.Critical}:                      true,
		{"alias", `Aliased check "alive" failing: dial tcp: refused`, messages.Critical}:     false,
		{"http", "HTTP GET http://10.0.0.1:80/: 500 Oops Output: : 200 ", messages.Critical}: false,
		{"tcp", "dial tcp 10.0.0.1:80: i/o timeout", messages.Critical}:                      false,
		{"tcp", "", messages.Passing}:                                                        false,
		{"ttl", "", messages.Critical}:                                                       false,
		{"", "", messages.Critical}:                                                          false,
	} {
		if check.MaybeUnchecked() != want {
			t.Errorf("%+v: want %t", check, want)
		}
	}
}

func TestReadingsMarkWhatHasNotRunAndShowARestart(t *testing.T) {
	t.Parallel()
	agent := testenv.StartConsul(t, testenv.ConsulOptions{})
	r := newRig(t, settingsOf(agent)).with(func(c *rigConfig) { c.host.checkOutput = func(string) string { return "fine" } })
	closed := fmt.Sprint("127.0.0.1:", testenv.FreePort(t))
	r.do(effect.RegisterService{ID: "web", Body: messages.JSON(`{"Name": "web", "Checks": [{"CheckID": "script", "TTL": "1h"},
		{"CheckID": "rare", "TCP": "` + closed + `", "Interval": "100000h"},
		{"CheckID": "often", "TCP": "` + closed + `", "Interval": "1s"}]}`)})
	read := func() effect.ChecksFound {
		found := r.do(effect.ListChecks{IDs: []string{"rare", "often"}}).(effect.ChecksFound)
		found.Number = 0
		return found
	}
	first := read()
	testenv.Eventually(t, "a run", func() bool { return len(read().MaybeUnchecked) == 1 })
	r.equal(read(), effect.ChecksFound{
		Checks: map[string]messages.CheckStatus{"rare": messages.Critical, "often": messages.Critical}, MaybeUnchecked: []string{"rare"}, Reconnects: first.Reconnects,
	})

	r.do(effect.UpdateCheck{ID: "script", Status: messages.Warning})
	r.with(func(c *rigConfig) { c.host.checkOutput = nil }).do(effect.UpdateCheck{ID: "script"})
	checks, err := agent.Client.Agent().Checks()
	r.must(err)
	r.equal(checks["script"].Status+" "+checks["script"].Output, "warning fine")
	r.fails(effect.UpdateCheck{ID: "missing"}, effect.NotFound)

	agent.Stop()
	agent.Start()
	r.equal(read().Reconnects, first.Reconnects+1)
}

type oneSecret string

func (s oneSecret) RedactAlloc(_ messages.AllocID, text string) string {
	return strings.ReplaceAll(text, string(s), "[redacted]")
}

func TestASecretThatWasCutInTwoIsLeftOutOfAnOutput(t *testing.T) {
	t.Parallel()
	secret := strings.Repeat("hunter2", 1000)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(http.StatusInternalServerError)
		_, _ = io.WriteString(w, `{"token":"`+secret+`","error":"refused"}`)
	}))
	defer server.Close()
	r := newRig(t, settingsOf(testenv.StartConsul(t, testenv.ConsulOptions{}))).with(func(c *rigConfig) {
		c.Secrets = []Redactor{oneSecret(secret)}
		c.host.checkOutput = func(id string) string { return map[string]string{"script": ("refused " + secret)[:4<<10]}[id] }
	})
	r.do(effect.RegisterService{ID: "web", Body: messages.JSON(`{"Name": "web", "Checks": [{"CheckID": "http", "HTTP": "` + server.URL + `", "Interval": "1s"}]}`)})
	testenv.Eventually(t, "a run", func() bool {
		return len(r.do(effect.ListChecks{IDs: []string{"http"}}).(effect.ChecksFound).MaybeUnchecked) == 0
	})
	for _, id := range []string{"http", "script"} {
		if got := r.do(effect.ReadCheckOutput{ID: id}).(effect.CheckOutput).Output; strings.Contains(got, "hunter2") || !strings.Contains(got, "refused") {
			t.Errorf("the %s check has the output %q", id, got)
		}
	}
}
