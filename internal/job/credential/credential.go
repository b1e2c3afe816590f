// Package credential recognises the credentials in a job, by their names and by their places in texts.
package credential

import (
	"slices"
	"strings"

	"github.com/troupe/troupe/internal/text/lazy"
)

// IsSensitive reports whether the name of a variable, header, option or config key suggests a credential.
func IsSensitive(name string) bool {
	name = strings.ToLower(name)
	has := func(word string) bool { return strings.Contains(name, word) }
	if endsWith(name, "file", "path", "dir", "url", "name") {
		return false
	}
	return name == "sig" || endsWith(name, "key", "pass", "auth") || isCertain(name) ||
		slices.ContainsFunc([]string{"password", "passwd", "secret", "token", "authorization", "cookie", "credential", "signature"}, has)
}

var (
	separators = strings.NewReplacer("_", "", "-", "", ".", "")
	// switchName matches the name of a setting that is about a credential, such as --no-password.
	switchName = lazy.Regexp(`(^|[_.-])(no|ask|skip|use|with|without|enable|disable|allow|show|prompt|generate|random|empty|check|max|min|proxy_pass$|[a-z]+[gs]i_pass$|grpc_pass$)([_.-]|$)`)
)

// isCertain reports whether a name leaves no doubt. It then marks even a short value, and one in the middle of a text.
func isCertain(name string) bool {
	name = strings.ToLower(name)
	joined := separators.Replace(name)
	certain := endsWith(joined, "password", "passwd", "passphrase", "secret", "token", "apikey", "accesskey", "secretkey", "privatekey",
		"accountkey", "encryptionkey", "masterkey", "requirepass", "masterauth", "storepass", "keypass", "dbpass") ||
		endsWith("_"+name, "_pass", "-pass", ".pass", "_pw", "-pw", ".pw") || joined != "pwd" && joined != "oldpwd" && endsWith(joined, "pwd")
	return certain && !switchName().MatchString(name)
}

// guardsNothing reports whether the name is that of a key which finds or sorts something, or of a credential's lifetime.
func guardsNothing(name string) bool {
	kind, ok := strings.CutSuffix(separators.Replace(strings.ToLower(name)), "key")
	return endsWith(kind, "ttl", "timeout", "lifetime", "expiry") || ok && (kind == "" || endsWith(kind, "public", "pub", "s3", "object", "bucket", "file", "input", "output", "source", "cache",
		"consul", "kv", "partition", "routing", "sort", "primary", "idempotency", "project", "issue"))
}

// harmless matches the values that a credential's name often has and that are none: a switch, a shell's
// variable or command, and the path of a file that holds the credential.
var harmless = lazy.Regexp(`^(?:(?i:true|false|yes|no|on|off|none|null|nil|0|1)$|\$(?:[A-Z][A-Z0-9_]*|[a-z_]+|\d)$|\$\(|` +
	"`" + `|(?:@|file:)?/?(?:local|secrets|alloc|etc|run|var|opt)/)`)

func endsWith(name string, ends ...string) bool {
	return slices.ContainsFunc(ends, func(end string) bool { return strings.HasSuffix(name, end) })
}
