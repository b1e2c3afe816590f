// Package credential recognises credentials in a job's text by their names.
package credential

import (
	"slices"
	"strings"
)

// IsSensitive reports whether the name of a variable, header, option or config key suggests a credential.
func IsSensitive(name string) bool {
	name = strings.ToLower(name)
	has := func(word string) bool { return strings.Contains(name, word) }
	ends := func(word string) bool { return strings.HasSuffix(name, word) }
	if slices.ContainsFunc([]string{"file", "path", "dir", "url", "name"}, ends) {
		return false
	}
	return name == "sig" || slices.ContainsFunc([]string{"key", "pass", "auth"}, ends) ||
		slices.ContainsFunc([]string{"password", "passwd", "secret", "token", "authorization", "cookie", "credential", "signature"}, has)
}
