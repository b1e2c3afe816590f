package scheduler

import (
	"testing"

	"github.com/troupe/troupe/internal/job/interp"
	"github.com/troupe/troupe/messages"
)

var node = interp.Map(map[string]string{
	"attr.kernel.name": "linux", "attr.cpu.numcores": "16", "attr.vault.version": "1.2.0",
	"meta.load": "2.5", "meta.racks": "a, b,c", "meta.beta": "1.3.0-beta1", "meta.release": "1.3.4", "meta.empty": "",
})

func TestOperators(t *testing.T) {
	for _, c := range []struct {
		left, operator, right string
		want                  bool
	}{
		{"${attr.kernel.name}", "", "linux", true},
		{"${attr.kernel.name}", "is", "darwin", false},
		{"linux", "==", "${attr.kernel.name}", true},
		{"${meta.none}", "=", "", false},
		{"${meta.none}", "!=", "x", true},
		{"${attr.kernel.name}", "not", "linux", false},
		{"${attr.cpu.numcores}", ">", "9", true},
		{"${attr.cpu.numcores}", "<=", "16", true},
		{"${meta.load}", "<", "10", true},
		{"${attr.kernel.name}", ">=", "m", false},
		{"${meta.none}", "<", "1", false},
		{"${meta.empty}", "is_set", "", true},
		{"${meta.none}", "is_set", "", false},
		{"${meta.none}", "is_not_set", "", true},
		{"${attr.kernel.name}", "regexp", "^(linux|darwin)$", true},
		{"${meta.none}", "regexp", ".*", false},
		{"${meta.racks}", "set_contains", "c, b", true},
		{"${meta.racks}", "set_contains_all", "a,d", false},
		{"${meta.racks}", "set_contains_any", "d,b", true},
		{"${meta.racks}", "set_contains_any", "d,e", false},
		{"${meta.release}", "version", "~> 1.3, != 1.3.1", true},
		{"${meta.beta}", "version", ">= 0.6.1", false},
		{"${meta.beta}", "semver", ">= 0.6.1, < 1.3.0", true},
		{"${meta.beta}", "semver", ">= 1.3.0", false},
		{"${attr.kernel.name}", "semver", ">= 1.0.0", false},
		{"", "distinct_hosts", "true", true},
		{"${meta.none}", "distinct_property", "2", false},
		{"${meta.racks}", "distinct_property", "2", true},
		{"${attr.consul.version}", "semver", ">= 1.8.0", false},
		{"${attr.consul.datacenter}", "!=", "dc1", true},
		{"${attr.consul.datacenter}", "is_not_set", "", true},
		{"${attr.vault.version}", "semver", ">= 1.8.0", false},
	} {
		ok, why := checkConstraint(messages.Constraint{Left: c.left, Operator: c.operator, Right: c.right}, node)
		if ok != c.want || ok != (why == "") {
			t.Errorf("%s %s %s = %v, %q; want %v", c.left, c.operator, c.right, ok, why, c.want)
		}
	}
}

func TestWhyNamesTheConstraintAndTheNodesValue(t *testing.T) {
	for want, c := range map[string][3]string{
		`constraint ${attr.kernel.name} = windows does not hold: ${attr.kernel.name} is "linux" on this node`:                          {"${attr.kernel.name}", "=", "windows"},
		`constraint ${meta.gpu} is_set does not hold: ${meta.gpu} is not set on this node`:                                             {"${meta.gpu}", "is_set"},
		`constraint a like b cannot be checked: there is no operator "like"`:                                                           {"a", "like", "b"},
		`constraint 1.0 version new cannot be checked: "new" is not a list of version bounds`:                                          {"1.0", "version", "new"},
		"constraint a regexp ( cannot be checked: error parsing regexp: missing closing ): `(`":                                        {"a", "regexp", "("},
		`constraint 1.0.0 semver ~> 1.0.0 cannot be checked: "~> 1.0.0" is not a semantic version after one of =, !=, <, <=, > and >=`: {"1.0.0", "semver", "~> 1.0.0"},
	} {
		if _, why := checkConstraint(messages.Constraint{Left: c[0], Operator: c[1], Right: c[2]}, node); why != want {
			t.Errorf("got  %s\nwant %s", why, want)
		}
	}
}
