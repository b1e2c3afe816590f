package interp

import "strings"

// SecretPrefix starts the references to secret blocks, and the handles of a job's credentials.
const SecretPrefix = "secret."

// CutSecret splits a name of the form secret.BLOCK.KEY. A key may have dots.
// A credential's handle has no key, so neither can pass for the other.
func CutSecret(name string) (block, key string, ok bool) {
	rest, ok := strings.CutPrefix(name, SecretPrefix)
	block, key, hasKey := strings.Cut(rest, ".")
	return block, key, ok && hasKey
}
