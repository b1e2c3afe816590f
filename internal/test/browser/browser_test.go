package browser_test

import (
	"image/png"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/troupe/troupe/internal/test/browser"
	"github.com/troupe/troupe/internal/test/testenv"
)

// Other tests conclude from no errors and no requests that there were none, so this one sees each kind reported.
func TestAPageIsWorkedAndItsFaultsAreReported(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Security-Policy", "script-src 'nonce-ours'")
		_, _ = io.WriteString(w, `<!doctype html><input><button>Go</button><p></p><img src="http://name.invalid/a.png">
			<script>document.title = "injected"</script>
			<script nonce="ours">document.querySelector("button").onclick = () => {
				document.querySelector("p").append(document.querySelector("input").value + ";"); throw new Error("thrown")
			}</script>`)
	}))
	defer server.Close()
	page := browser.Start(t)
	page.Open(server.URL)
	page.Type("input", "hello")
	page.Click("button")
	page.Press(browser.Shift + browser.Tab)
	page.Press("x" + browser.Tab + browser.Enter)
	page.WaitText("p", "hello;x;")

	errors := strings.Join(page.Errors(), "\n")
	for _, want := range []string{"Content Security Policy", "thrown", "ERR_NAME_NOT_RESOLVED"} {
		if !strings.Contains(errors, want) {
			t.Errorf("the errors lack %q:\n%s", want, errors)
		}
	}
	if urls := page.Requests(); !slices.Contains(urls, server.URL+"/") || !slices.Contains(urls, "http://name.invalid/a.png") {
		t.Errorf("the requests are %q", urls)
	}

	page.Dark(true)
	page.Viewport(360, 640)
	page.Until("matchMedia('(prefers-color-scheme: dark) and (width: 360px)').matches")
	path := filepath.Join(t.TempDir(), "page.png")
	page.Screenshot(path)
	file, err := os.Open(path)
	testenv.Check(t, err)
	defer file.Close()
	if size, err := png.DecodeConfig(file); err != nil || size.Width != 360 || size.Height != 640 {
		t.Errorf("the screenshot is %d by %d: %v", size.Width, size.Height, err)
	}
}
