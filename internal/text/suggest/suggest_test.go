package suggest_test

import (
	"testing"

	"github.com/troupe/troupe/internal/text/suggest"
)

func TestHintNamesOnlyWhatIsClose(t *testing.T) {
	known := []string{"port", "ports", "image", "to", ""}
	for given, want := range map[string]string{
		"imgae": `; did you mean "image"?`, "IMAGE": `; did you mean "image"?`, "portz": `; did you mean "port"?`,
		"id": "", "x": "", "volume": "",
	} {
		if got := suggest.Hint(given, known); got != want {
			t.Errorf("%s gives %q, want %q", given, got, want)
		}
	}
}
