package scheduler

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/troupe/troupe/internal/job/interp"
	"github.com/troupe/troupe/messages"
)

// checkConstraint reports whether the node behind lookup meets c. If not, why names the
// constraint and the node's value.
//
// distinct_hosts and distinct_property limit a count, which is judged with the node's room.
func checkConstraint(c messages.Constraint, lookup interp.Lookup) (ok bool, why string) {
	operator := cmp.Or(c.Operator, "=")
	left, right := resolve(c.Left, lookup), resolve(c.Right, lookup)
	ok, err := holds(operator, left, right)
	if ok {
		return true, ""
	}
	why = "constraint " + strings.TrimSpace(c.Left+" "+operator+" "+c.Right)
	if err != nil {
		return false, fmt.Sprintf("%s cannot be checked: %v", why, err)
	}
	why += " does not hold"
	separator := ": "
	for _, side := range []operand{left, right} {
		if side.reference {
			why += separator + side.String()
			separator = ", and "
		}
	}
	return false, why
}

// operand is one side of a constraint.
type operand struct {
	text      string // as the job has it
	value     string // empty unless set
	reference bool
	set       bool
}

func resolve(text string, lookup interp.Lookup) operand {
	o := operand{text: text, value: text, reference: strings.HasPrefix(text, "${"), set: true}
	if !o.reference {
		return o
	}
	o.value = interp.Lookup(func(name string) (string, bool) {
		value, ok := lookup(name)
		o.set = o.set && ok
		return value, ok
	}).Text(text)
	if !o.set {
		o.value = ""
	}
	return o
}

func (o operand) String() string {
	if !o.set {
		return o.text + " is not set on this node"
	}
	return fmt.Sprintf("%s is %q on this node", o.text, o.value)
}

func holds(operator string, left, right operand) (bool, error) {
	both := left.set && right.set
	switch operator {
	case "distinct_hosts":
		return true, nil
	case "is_set", "distinct_property":
		return left.set, nil
	case "is_not_set":
		return !left.set, nil
	case "=", "==", "is":
		return both && left.value == right.value, nil
	case "!=", "not":
		return left.set != right.set || left.value != right.value, nil
	case "<", "<=", ">", ">=":
		return both && ordered(operator, compare(left.value, right.value)), nil
	case "set_contains", "set_contains_all":
		have := items(left.value)
		return both && !slices.ContainsFunc(items(right.value), func(item string) bool { return !slices.Contains(have, item) }), nil
	case "set_contains_any":
		have := items(left.value)
		return both && slices.ContainsFunc(items(right.value), func(item string) bool { return slices.Contains(have, item) }), nil
	case "regexp":
		matched, err := regexp.MatchString(right.value, left.value)
		return both && matched, err
	case "version":
		if !both {
			return false, nil
		}
		return matchVersion(left.value, right.value)
	case "semver":
		if !both {
			return false, nil
		}
		return matchSemver(left.value, right.value)
	default:
		return false, fmt.Errorf("there is no operator %q", operator)
	}
}

// compare orders two integers or two decimals by value, and anything else as text.
func compare(a, b string) int {
	if x, err := strconv.ParseInt(a, 10, 64); err == nil {
		if y, err := strconv.ParseInt(b, 10, 64); err == nil {
			return cmp.Compare(x, y)
		}
	}
	if x, err := strconv.ParseFloat(a, 64); err == nil {
		if y, err := strconv.ParseFloat(b, 64); err == nil {
			return cmp.Compare(x, y)
		}
	}
	return strings.Compare(a, b)
}

// ordered reports whether the sign of a comparison satisfies the operator.
func ordered(operator string, sign int) bool {
	switch operator {
	case "<":
		return sign < 0
	case "<=":
		return sign <= 0
	case ">":
		return sign > 0
	case ">=":
		return sign >= 0
	case "!=":
		return sign != 0
	default:
		return sign == 0
	}
}

func items(list string) []string {
	parts := strings.Split(list, ",")
	for i, part := range parts {
		parts[i] = strings.TrimSpace(part)
	}
	return parts
}
