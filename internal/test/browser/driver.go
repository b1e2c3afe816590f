package browser

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"strconv"
	"testing"
	"time"

	"github.com/troupe/troupe/internal/sys/subprocess"
	"github.com/troupe/troupe/internal/test/testenv"
)

// object is a JSON object of WebDriver's.
type object = map[string]any

// session is the URL of a WebDriver session, which is one Chromium.
type session string

// startSession starts chromedriver and a Chromium with an empty profile. Both end with the test.
func startSession(t testing.TB) session {
	t.Helper()
	chromium, port := testenv.Binary(t, "chromium"), testenv.FreePort(t)
	cmd := exec.Command(testenv.Binary(t, "chromedriver"), "--port="+strconv.Itoa(port))
	home, err := os.MkdirTemp("", "troupe-browser-") // The path of t.TempDir is too long for Chromium's socket.
	testenv.Check(t, err)
	t.Cleanup(func() { testenv.Poll(func() bool { return os.RemoveAll(home) == nil }) })
	cmd.Env = []string{"PATH=" + os.Getenv("PATH"), "HOME=" + home, "TMPDIR=" + home}
	driver, err := subprocess.Start(cmd)
	testenv.Check(t, err)
	t.Cleanup(func() { driver.Stop(5 * time.Second) })
	root := session(fmt.Sprintf("http://127.0.0.1:%d", port))
	testenv.Check(t, driver.Await(t.Context(), func(context.Context) error { return root.call("GET", "/status", nil, nil) }))

	args := []string{
		"--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking", "--disable-component-update",
		"--disable-sync", "--disable-dev-shm-usage", "--no-proxy-server", "--window-size=1280,900",
		"--remote-debugging-pipe", // Chromium then ends with chromedriver, however that ends.
		"--host-resolver-rules=MAP *.test 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost",
	}
	if os.Geteuid() == 0 {
		args = append(args, "--no-sandbox")
	}
	var created struct{ SessionID string }
	testenv.Check(t, root.call("POST", "/session", object{"capabilities": object{"alwaysMatch": object{
		"goog:chromeOptions": object{"binary": chromium, "args": args, "perfLoggingPrefs": object{"enablePage": false}},
		"goog:loggingPrefs":  object{"browser": "SEVERE", "performance": "ALL"},
	}}}, &created))
	s := root + "/session/" + session(created.SessionID)
	t.Cleanup(func() { _ = s.call("DELETE", "", nil, nil) }) // The end of chromedriver does the same.
	return s
}

// driverError is WebDriver's account of a failed command.
type driverError struct {
	Code    string `json:"error"`
	Message string
}

func (e *driverError) Error() string { return e.Message }

// call sends a command, and decodes its value into result unless that is nil.
func (s session) call(method, path string, body object, result any) error {
	var content bytes.Buffer
	if body != nil {
		if err := json.NewEncoder(&content).Encode(body); err != nil {
			return err
		}
	}
	request, err := http.NewRequest(method, string(s)+path, &content)
	if err != nil {
		return err
	}
	response, err := (&http.Client{Timeout: 2 * testenv.Timeout}).Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	failure := new(driverError)
	if response.StatusCode != http.StatusOK {
		result = failure
	}
	if err := json.NewDecoder(response.Body).Decode(&struct{ Value any }{result}); err != nil || failure.Code == "" {
		return err
	}
	return failure
}
