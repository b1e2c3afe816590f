package config

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/pflag"
)

const configFlag = "config"

// AddFlags defines --config and the flags of the settings, except the named ones.
func AddFlags(flags *pflag.FlagSet, except ...string) {
	flags.String(configFlag, "", "read settings from this HCL `FILE`; - is standard input")
	for _, s := range new(Config).settings() {
		name, argument, takesOne := strings.Cut(s.flag, " ")
		summary, _, _ := strings.Cut(s.doc, ". ")
		usage := strings.ReplaceAll(strings.TrimSuffix(summary, "."), "`", "")
		switch {
		case name == "" || slices.Contains(except, name):
		case takesOne:
			flags.Var(&textFlag{argument: argument}, name, lowerFirst(usage))
		default:
			flags.Bool(name, false, lowerFirst(usage))
		}
	}
}

// lowerFirst puts a sentence into the style of a flag's help. Names keep their capital.
func lowerFirst(sentence string) string {
	if strings.HasPrefix(sentence, "Consul") || strings.HasPrefix(sentence, "Vault") {
		return sentence
	}
	return strings.ToLower(sentence[:1]) + sentence[1:]
}

// textFlag holds a flag's text until the file and the environment have been read.
type textFlag struct{ argument, text string }

func (f *textFlag) Set(text string) error { f.text = text; return nil }
func (f *textFlag) String() string        { return f.text }
func (f *textFlag) Type() string          { return f.argument }

func (c *Config) readFlags(flags *pflag.FlagSet) error {
	var errs []error
	for _, s := range c.settings() {
		if name, _, _ := strings.Cut(s.flag, " "); flags.Changed(name) {
			if err := s.value.parse(flags.Lookup(name).Value.String(), "."); err != nil {
				errs = append(errs, fmt.Errorf("--%s: %w", name, err))
			}
		}
	}
	// An address on the command line overrides dev_consul from the file or the environment.
	if flags.Changed("consul-addr") && c.DevConsul {
		if flags.Changed("dev-consul") {
			errs = append(errs, errors.New("--dev-consul starts a Consul of its own, so it cannot go with --consul-addr"))
		}
		c.DevConsul = false
	}
	return errors.Join(errs...)
}
