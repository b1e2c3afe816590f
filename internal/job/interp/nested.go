package interp

import (
	"maps"
	"slices"
	"strings"
)

// MaxExpansion is how much text the references of one task may stand for.
const MaxExpansion = 8 << 20

// KeyOf returns the key of a map that a name refers to.
type KeyOf func(name string) (key string, ok bool)

// Order sorts a map's keys so that each value comes after the others that it refers to.
// Those that are in a cycle, or depend on one, are listed apart.
func Order(values map[string]string, keyOf KeyOf) (ordered, cyclic []string) {
	keys := slices.Sorted(maps.Keys(values))
	lacks, users := map[string]int{}, map[string][]string{}
	for _, key := range keys {
		for _, name := range Names(values[key]) {
			if other, ok := keyOf(name); ok && other != key {
				lacks[key]++
				users[other] = append(users[other], key)
			}
		}
		if lacks[key] == 0 {
			ordered = append(ordered, key)
		}
	}
	for i := 0; i < len(ordered); i++ {
		for _, user := range users[ordered[i]] {
			if lacks[user]--; lacks[user] == 0 {
				ordered = append(ordered, user)
			}
		}
	}
	return ordered, slices.DeleteFunc(keys, func(key string) bool { return lacks[key] == 0 })
}

// Nested is Values for values that may refer to each other, by the names that the lookup does not know.
// A reference to the value itself, or into a cycle, stays as it is. So does any beyond MaxExpansion.
func (l Lookup) Nested(values map[string]string, keyOf KeyOf) map[string]string {
	refers := false
	for _, value := range values { // in any order
		refers = refers || strings.Contains(value, "${")
	}
	if !refers {
		return maps.Clone(values)
	}
	done, left := make(map[string]string, len(values)), MaxExpansion
	names := Lookup(func(name string) (string, bool) {
		value, ok := l(name)
		if key, own := keyOf(name); own && !ok {
			value, ok = done[key]
		}
		if !ok || len(value) > left && name != dollarName {
			return "", false
		}
		left -= len(value)
		return value, true
	})
	ordered, cyclic := Order(values, func(name string) (string, bool) {
		_, known := l(name)
		key, own := keyOf(name)
		return key, own && !known
	})
	for _, key := range ordered {
		done[key] = names.Text(values[key])
	}
	rest := map[string]string{}
	for _, key := range cyclic {
		rest[key] = names.Text(values[key])
	}
	maps.Copy(done, rest)
	return done
}
