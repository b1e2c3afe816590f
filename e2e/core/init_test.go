package core_test

import (
	"regexp"
	"strconv"
	"testing"

	"github.com/troupe/troupe/internal/test/e2e"
)

// The agent and each helper initialise every package, and the first task waits for the renderer's start.
func TestOwnPackagesAllocateLittleAtInit(t *testing.T) {
	t.Parallel()
	const limit = 32 << 10
	r := e2e.New(t)
	r.Setenv("GODEBUG", "inittrace=1")
	p := r.Start("version")
	p.Wait().Expect(0)
	inits := regexp.MustCompile(`init \S+/troupe(\S*) .* (\d+) bytes`).FindAllStringSubmatch(p.Output(), -1)
	if len(inits) == 0 {
		t.Fatalf("no package's initialisation is in the trace:\n%s", p.Output())
	}
	for _, m := range inits {
		if bytes, _ := strconv.Atoi(m[2]); bytes > limit {
			t.Errorf("troupe%s allocates %d bytes at init, and may allocate %d; use package lazy or sync.OnceValue", m[1], bytes, limit)
		}
	}
}
