package interp_test

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/troupe/troupe/internal/job/interp"
)

var names = interp.Map(map[string]string{"A": "1", "a.b-c": "2", "meta.x": "3", "LOOP": "${A}", "Q": `say "hi"`})

func TestText(t *testing.T) {
	for text, want := range map[string]string{
		"${A}-${A}":          "1-1",
		"${ A }":             "1",
		"${NOPE} ${A}":       "${NOPE} 1",
		`${env["a.b-c"]}`:    "2",
		`${meta["x"]}`:       "3",
		"${LOOP}":            "${A}",
		"${SHELL_VAR:-${A}}": "${SHELL_VAR:-1}",
		"$A ${A":             "$A ${A",
		"$${A}":              "$1",
	} {
		if got := names.Text(text); got != want {
			t.Errorf("%s gives %s, want %s", text, got, want)
		}
	}
}

func TestJSONKeepsValuesAsTextAndNumbersExact(t *testing.T) {
	got, err := names.JSON(`{"${A}":["${Q}","$${A}","\\",12345678901234567890]}`)
	if want := `{"1":["say \"hi\"","${A}","\\",12345678901234567890]}`; got != want || err != nil {
		t.Errorf("got %s, %v; want %s", got, err, want)
	}
}

func FuzzInterpolation(f *testing.F) {
	for _, seed := range []string{"${A}", "$${", `{"a":"${Q}"}`, `"${\`, "${${${}}}"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if got := interp.Map().Text(text); got != text {
			t.Errorf("with no names, %q became %q", text, got)
		}
		if got := names.Text(text); len(got) > len(text)+8*strings.Count(text, "${") {
			t.Errorf("%q grew to %q", text, got)
		}
		if got, err := names.JSON(text); json.Valid([]byte(text)) && (err != nil || !json.Valid([]byte(got))) {
			t.Errorf("valid JSON %q became %q, %v", text, got, err)
		}
	})
}
