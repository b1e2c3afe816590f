package scheduler

import (
	"fmt"
	"strings"

	"github.com/hashicorp/go-version"
)

// matchVersion knows the pessimistic operator ~>, and lets a pre-release match
// only a bound that is a pre-release of the same version.
func matchVersion(have, bounds string) (bool, error) {
	want, err := version.NewConstraint(bounds)
	if err != nil {
		return false, fmt.Errorf("%q is not a list of version bounds", bounds)
	}
	v, err := version.NewVersion(have)
	return err == nil && want.Check(v), nil
}

// matchSemver orders pre-releases as Semantic Versioning 2.0 does.
func matchSemver(have, bounds string) (bool, error) {
	v, err := version.NewVersion(have)
	ok := err == nil
	for _, bound := range items(bounds) {
		number := strings.TrimLeft(bound, "<>=!")
		operator := strings.TrimSuffix(bound, number)
		limit, err := version.NewSemver(strings.TrimSpace(number))
		switch operator {
		case "", "=", "!=", "<", "<=", ">", ">=":
			if err == nil {
				ok = ok && ordered(operator, v.Compare(limit))
				continue
			}
		}
		return false, fmt.Errorf("%q is not a semantic version after one of =, !=, <, <=, > and >=", bound)
	}
	return ok, nil
}
