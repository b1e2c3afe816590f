package template

import (
	"encoding/base64"
	"encoding/json"
	"slices"
	"strconv"
	"strings"

	"github.com/troupe/troupe/internal/state/secret"
	"github.com/troupe/troupe/internal/world/template/renderer"
	"github.com/troupe/troupe/messages"
)

const (
	// keptAnswers is how many answers to one request are remembered, since a task may still have an earlier one.
	keptAnswers = 4
	// keptRequests bounds an allocation whose templates keep making new ones. The oldest go first.
	keptRequests = 4096
)

// readAnswers are the latest answers to the requests of one allocation's templates, for redaction.
// They share their bodies with the cache, and are decoded only when a check has output.
type readAnswers struct {
	order   []renderer.Request // by first use
	answers map[renderer.Request][]renderer.Answer
}

// remember notes an answer that may hold secrets. The World's lock is held.
func (w *World) remember(d *dep, answer renderer.Answer) {
	if !d.Setting && !strings.HasPrefix(d.request.Path, leafPath) || len(answer.Body) == 0 {
		return
	}
	r := w.read[d.task.Alloc]
	if r == nil {
		r = &readAnswers{answers: map[renderer.Request][]renderer.Answer{}}
		w.read[d.task.Alloc] = r
	}
	kept, known := r.answers[d.request]
	kept = slices.DeleteFunc(kept, func(a renderer.Answer) bool { return a.Rev == answer.Rev })
	r.answers[d.request] = append(slices.Delete(kept, 0, max(0, len(kept)+1-keptAnswers)), answer)
	if !known {
		if r.order = append(r.order, d.request); len(r.order) > keptRequests {
			delete(r.answers, r.order[0])
			r.order = r.order[1:]
		}
	}
}

// RedactAlloc removes from a text the values of the secrets, variables and keys that an allocation's templates have read.
func (w *World) RedactAlloc(alloc messages.AllocID, text string) string {
	var answers []renderer.Answer
	w.mu.Lock()
	if read := w.read[alloc]; read != nil {
		for _, kept := range read.answers {
			answers = append(answers, kept...)
		}
	}
	w.mu.Unlock()
	var found []string
	for _, answer := range answers {
		found = append(found, valuesIn(answer.Body)...)
	}
	values := new(secret.Values)
	values.Hold(found)
	return values.Redact(text)
}

// valuesIn returns the values in an answer of Vault, of Consul's keys or certificates, or of variables.
func valuesIn(body []byte) (values []string) {
	var keys []struct{ Value []byte }
	var one struct {
		Data, Auth, Items any
		PrivateKeyPEM     string
	}
	if json.Unmarshal(body, &keys) != nil {
		_ = json.Unmarshal(body, &one) // What is neither has no values.
	}
	for _, key := range keys {
		values = appendValues(values, string(key.Value))
	}
	return appendValues(values, []any{one.Data, one.Auth, one.Items, one.PrivateKeyPEM})
}

// appendValues adds the strings in decoded JSON. A template may use a part of one, so it also adds
// each of its lines, and the strings within one that is JSON or base64 itself.
func appendValues(values []string, decoded any) []string {
	switch v := decoded.(type) {
	case []any:
		for _, item := range v {
			values = appendValues(values, item)
		}
	case map[string]any:
		for _, item := range v {
			values = appendValues(values, item)
		}
	case float64:
		values = append(values, strconv.FormatFloat(v, 'f', -1, 64))
	case string:
		values = append(values, v)
		for line := range strings.Lines(v) {
			if line = strings.TrimSpace(line); line != v {
				values = append(values, line)
			}
		}
		var inner any
		if json.Unmarshal([]byte(v), &inner) == nil {
			values = appendValues(values, inner)
		} else if plain, err := base64.StdEncoding.DecodeString(v); err == nil && len(plain) > 0 {
			values = appendValues(values, string(plain))
		}
	}
	return values
}
