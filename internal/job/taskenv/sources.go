package taskenv

import (
	"regexp"
	"slices"

	"github.com/troupe/troupe/internal/engine/codec"
	"github.com/troupe/troupe/messages"
)

// sourceName finds the source in a reference such as attr.consul.version or attr["driver.docker"].
var sourceName = regexp.MustCompile(`attr(?:\.|\[\\?")(?:unique\.)?(consul|vault|driver\.[\w-]+)`)

// SourceOf returns who would report the attribute in a reference: "consul", "vault", "driver.NAME", or "" for the machine.
func SourceOf(reference string) string {
	if m := sourceName.FindStringSubmatch(reference); m != nil {
		return m[1]
	}
	return ""
}

// Sources lists, in order, the sources of the attributes that a job names anywhere.
func Sources(job *messages.Job) (sources []string) {
	for _, m := range sourceName.FindAllSubmatch(codec.Marshal(job), -1) {
		sources = append(sources, string(m[1]))
	}
	slices.Sort(sources)
	return slices.Compact(sources)
}
