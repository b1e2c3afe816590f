package renderer

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/troupe/troupe/internal/text/lazy"
)

const (
	redacted = "[redacted]"
	maxCause = 400
)

// The patterns are compiled on first use, because every helper process runs this package's initialisers.
var (
	location = lazy.Regexp(`(?s)^(?:execute: )?template: :(\d+):\d+: executing "[^"]*" at <(.*?)>: (.*)$`)
	tokens   = lazy.Regexp(`"(?:[^"\\]|\\.)*"|` + "`[^`]*`" + `|'[^' ]*'|\S+`)
	words    = lazy.Regexp(`[^/.@_-]+`)
	goType   = lazy.Regexp(`^(\*|\[\]|map\[string\])*((dependency|api|template|json)\.[A-Z][A-Za-z]+|string|bool|u?int(64)?|float64|interface|\{\})$`)
)

// vocabulary is the words in the errors of text/template and consul-template, which are safe to show.
const vocabulary = ` a after already and answer are arg args argument arguments array at bad base64 be beginning bool by byte
call calling can can't cannot certificate character command comparison content convert data decode defined depth divide does
empty end entry environment error evaluate evaluating exceeded executable executing exit expected field file flags for format
found function give got group has have illegal in incompatible index input integer interface into invalid is item iterate JSON
k=v key line literal looking map maximum method missing mode must nil no non-function not number object octal of
optional or out over pair parse parsing path pointer range regexp required runtime should slice status string
strconv.Atoi strconv.ParseBool strconv.ParseFloat strconv.ParseInt strconv.ParseUint struct such syntax template the to type
types unexpected unknown unmarshal untyped user value variable want with wrong yaml zero `

// safeError makes an error that quotes no fetched data, so explain does not redact it.
// Unlike a refusal, it may be caused by a placeholder.
func (x *execution) safeError(format string, args ...any) error {
	x.safeMessage = fmt.Sprintf(format, args...)
	return errors.New(x.safeMessage)
}

// explain turns an execution error into its line and cause. Once the template has
// read data, the cause may quote that data in any encoding, so every word that is not
// known to be harmless is redacted.
func (x *execution) explain(err error) *Failure {
	failure, call := &Failure{Cause: err.Error()}, ""
	for { // The innermost error of nested templates has the line that matters.
		m := location().FindStringSubmatch(failure.Cause)
		if m == nil {
			break
		}
		failure.Line, _ = strconv.Atoi(m[1])
		call, failure.Cause = "at <"+Truncate(m[2], 80)+">: ", m[3]
		inner, nested := strings.CutPrefix(m[3], "error calling executeTemplate: ")
		if !nested {
			break
		}
		failure.Cause = inner
	}
	switch {
	case x.refusal != "":
		failure.Cause = x.refusal
	case x.safeMessage != "" && strings.HasSuffix(failure.Cause, x.safeMessage):
		failure.Cause = call + Truncate(x.safeMessage, maxCause)
	case x.derived || len(x.envRead) > 0: // Not all who see the error may see the job's env.
		failure.Cause = call + Truncate(redact(Truncate(failure.Cause, 64<<10), x.job.Template.Text), maxCause)
	default:
		failure.Cause = call + Truncate(failure.Cause, maxCause)
	}
	return failure
}

func redact(cause, text string) string {
	known := strings.Fields(vocabulary)
	var kept []string
	for _, token := range tokens().FindAllString(cause, 200) {
		word := strings.TrimRight(token, ":;,")
		quoted := strings.Trim(word, "\"'`")
		switch {
		case word == "" && len(kept) > 0:
			kept[len(kept)-1] += token[:1]
		case slices.Contains(known, word), goType().MatchString(word), strings.Contains(text, quoted) && len(quoted) > 1:
			kept = append(kept, token)
		case len(kept) == 0 || kept[len(kept)-1] != redacted:
			kept = append(kept, redacted)
		}
	}
	return strings.Join(kept, " ")
}

// Mask hides each word of a name that is in neither the template's text nor its
// public environment, and so must come from fetched data.
func (j Job) Mask(name string) string {
	return words().ReplaceAllStringFunc(name, func(word string) string {
		if strings.Contains(j.Template.Text, word) {
			return word
		}
		for variable, value := range j.Env {
			if strings.Contains(value, word) && !slices.Contains(j.Private, variable) {
				return word
			}
		}
		return "*"
	})
}

// Truncate cuts a text after size bytes, and marks the cut.
func Truncate(text string, size int) string {
	if len(text) <= size {
		return text
	}
	return strings.ToValidUTF8(text[:size], "") + "…"
}
