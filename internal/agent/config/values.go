package config

import (
	"errors"
	"fmt"
	"math"
	"net/netip"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/rs/zerolog"

	"github.com/troupe/troupe/internal/text"
	"github.com/troupe/troupe/internal/text/suggest"
)

// value reads a setting into its field of a Config. Which of parse, list and table are set
// says which forms the setting takes.
type value struct {
	kind string // for the manual
	// parse reads a flag, a variable or a plain value of the file. Paths start at dir.
	parse func(text, dir string) error
	list  *[]string
	table *map[string]string
}

func plain(kind string, parse func(text string) error) value {
	return value{kind: kind, parse: func(text, _ string) error { return parse(strings.TrimSpace(text)) }}
}

func textValue(to *string) value {
	return plain("string", func(text string) error { *to = text; return nil })
}

func path(to *string) value {
	return value{kind: "path", parse: func(text, dir string) (err error) {
		*to, err = resolve(text, dir)
		return err
	}}
}

func resolve(path, dir string) (string, error) {
	switch {
	case path == "" || filepath.IsAbs(path):
		return path, nil
	case strings.HasPrefix(path, "~/"):
		return "", fmt.Errorf("only a shell expands the ~ in %q; write the whole path", path)
	}
	return filepath.Abs(filepath.Join(dir, path))
}

// program is a path, or a bare name to find on PATH.
func program(to *string) value {
	return value{kind: "path", parse: func(text, dir string) (err error) {
		if *to = text; strings.Contains(text, "/") {
			*to, err = resolve(text, dir)
		}
		return err
	}}
}

func tokenFile(to *string) value {
	return value{kind: "path", parse: func(text, dir string) error {
		name, err := resolve(text, dir)
		if err == nil {
			*to, err = ReadToken(name)
		}
		return err
	}}
}

// ReadToken returns the token in a file, without the space around it.
func ReadToken(path string) (string, error) {
	content, err := text.ReadFile(path, 64<<10)
	if err != nil {
		return "", fmt.Errorf("%s: %w", path, err)
	}
	words := strings.Fields(string(content))
	if len(words) != 1 {
		return "", fmt.Errorf("%s must hold a token and nothing else", path)
	}
	return words[0], nil
}

func basicAuth(user, password *string) value {
	return value{kind: "string", parse: func(text, _ string) error {
		*user, *password, _ = strings.Cut(text, ":")
		return nil
	}}
}

func boolean(to *bool) value { return toggle(func(on bool) { *to = on }) }

// enabled reads a key such as journal.enabled into a field such as DisableJournal.
func enabled(disabled *bool) value { return toggle(func(on bool) { *disabled = !on }) }

func toggle(set func(on bool)) value {
	return plain("bool", func(text string) error {
		on, err := strconv.ParseBool(strings.ToLower(text))
		if err != nil {
			return fmt.Errorf("%q is neither true nor false", text)
		}
		set(on)
		return nil
	})
}

func number(to *int, limit int) value {
	return plain("number", func(text string) (err error) {
		if *to, err = strconv.Atoi(text); err != nil || *to < 1 || *to > limit {
			return fmt.Errorf("%.40q is not a whole number from 1 to %d", text, limit)
		}
		return nil
	})
}

func duration(to *time.Duration) value {
	return plain("duration", func(text string) (err error) {
		if *to, err = time.ParseDuration(text); err != nil || *to <= 0 {
			return fmt.Errorf(`%q is not a duration above zero, such as "90s" or "24h"`, text)
		}
		return nil
	})
}

func size(to *int64) value {
	return plain("size", func(text string) error {
		units := map[string]float64{
			"": 1, "B": 1, "KB": 1e3, "MB": 1e6, "GB": 1e9, "TB": 1e12, "KIB": 1 << 10, "MIB": 1 << 20, "GIB": 1 << 30, "TIB": 1 << 40,
		}
		unit := strings.TrimLeft(text, "0123456789.")
		amount, err := strconv.ParseFloat(strings.TrimSuffix(text, unit), 64)
		bytes := amount * units[strings.ToUpper(strings.TrimSpace(unit))]
		if err != nil || bytes < 1 || bytes > math.MaxInt64/2 {
			return fmt.Errorf(`%q is not a size above zero, such as "64MiB" or "10GB"`, text)
		}
		*to = int64(bytes)
		return nil
	})
}

func ipAddress(to *string) value {
	return plain("string", func(text string) error {
		if _, err := netip.ParseAddr(text); err != nil {
			return fmt.Errorf("%q is not an IP address, such as 192.0.2.7", text)
		}
		*to = text
		return nil
	})
}

func subnet(to *string) value {
	return plain("string", func(text string) error {
		if prefix, err := netip.ParsePrefix(text); err != nil || !prefix.Addr().Is4() {
			return fmt.Errorf("%q is not an IPv4 subnet, such as 172.26.64.0/20", text)
		}
		*to = text
		return nil
	})
}

func choice(set func(chosen string), among ...string) value {
	return plain("string", func(text string) error {
		chosen := strings.ToLower(text)
		if !slices.Contains(among, chosen) {
			return fmt.Errorf("%q is not one of %s%s", text, strings.Join(among, ", "), suggest.Hint(chosen, among))
		}
		set(chosen)
		return nil
	})
}

func logLevel(to *zerolog.Level) value {
	return choice(func(name string) { *to, _ = zerolog.ParseLevel(name) }, "trace", "debug", "info", "warn", "error")
}

// list is a list in the file, and comma-separated in an environment variable.
func list(to *[]string) value {
	v := plain("list", func(text string) error {
		if *to = strings.FieldsFunc(text, func(r rune) bool { return r == ',' || r == ' ' }); strings.ContainsAny(text, `["`) {
			return errors.New("in a string, write a list as its items with commas between them")
		}
		return nil
	})
	v.list = to
	return v
}

func table(to *map[string]string) value { return value{kind: "map", table: to} }
