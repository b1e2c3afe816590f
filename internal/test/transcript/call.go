package transcript

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/troupe/troupe/internal/engine/codec"
	"github.com/troupe/troupe/messages/command"
	"github.com/troupe/troupe/messages/effect"
)

// call is one command of a script. Reading a word consumes it, and only the first error is kept.
type call struct {
	words  []string
	body   string
	origin command.Origin
	err    error
}

func (c *call) fail(format string, args ...any) {
	if c.err == nil {
		c.err = fmt.Errorf(format, args...)
	}
}

func (c *call) next(what string) string {
	if len(c.words) == 0 {
		c.fail("the %s is missing", what)
		return ""
	}
	word := c.words[0]
	c.words = c.words[1:]
	return word
}

func (c *call) flag(name string) bool {
	before := len(c.words)
	c.words = slices.DeleteFunc(slices.Clone(c.words), func(word string) bool { return word == name })
	return len(c.words) < before
}

// option calls use with the value of each NAME=VALUE.
func (c *call) option(name string, use func(value string)) {
	c.words = slices.DeleteFunc(slices.Clone(c.words), func(word string) bool {
		value, ok := strings.CutPrefix(word, name+"=")
		if ok {
			use(value)
		}
		return ok
	})
}

func (c *call) intOption(name string, into *int) {
	c.option(name, func(value string) { *into = c.number(value) })
}

func (c *call) timeOption(name string, into *time.Duration) {
	c.option(name, func(value string) { *into = c.duration(value) })
}

// pairs collects each NAME=KEY=VALUE.
func (c *call) pairs(name string) map[string]string {
	pairs := map[string]string{}
	c.option(name, func(pair string) {
		key, value, _ := strings.Cut(pair, "=")
		pairs[key] = value
	})
	return pairs
}

func (c *call) number(word string) int {
	n, err := strconv.Atoi(word)
	if err != nil {
		c.fail("%q is not a number", word)
	}
	return n
}

func (c *call) duration(word string) time.Duration {
	d, err := time.ParseDuration(word)
	if err != nil {
		c.fail("%q is not a duration", word)
	}
	return d
}

func (c *call) choice(word string, choices ...string) string {
	if !slices.Contains(choices, word) {
		c.fail("%q is not one of %q", word, choices)
	}
	return word
}

func (c *call) faultKind(word string) effect.FaultKind {
	c.choice(word, "unreachable", "busy", "denied", "not-found", "failed", "fatal", "node-trouble")
	return effect.FaultKind(strings.ReplaceAll(word, "-", " "))
}

func (c *call) effect() string {
	name := c.next("effect")
	if !slices.ContainsFunc(effect.All(), func(e effect.Effect) bool { return codec.Name(e) == name }) {
		c.fail("there is no effect %q", name)
	}
	return name
}
