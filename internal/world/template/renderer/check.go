package renderer

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"text/template/parse"

	ct "github.com/hashicorp/consul-template/template"
)

// maxActions bounds the parser's recursion, because a stack overflow cannot be recovered.
const maxActions = 50_000

var parseError = regexp.MustCompile(`(?s)^template: :(\d+): (.*)$`)

// Check finds bad syntax and unknown functions in a template without executing it.
// Empty delimiters mean the default ones. The line counts from 1, and is 0 for an
// error about the whole text.
func Check(text, leftDelim, rightDelim string) (line int, err error) {
	_, line, err = inspect(text, leftDelim, rightDelim)
	return line, err
}

// inspect is Check that also returns the functions that the text mentions.
func inspect(text, leftDelim, rightDelim string) (calls map[string]parse.Pos, line int, err error) {
	if len(text) > MaxText {
		return nil, 0, fmt.Errorf("it has %d bytes, and the limit is %d MiB", len(text), MaxText>>20)
	}
	leftDelim = cmp.Or(leftDelim, "{{")
	if strings.Count(text, leftDelim) > maxActions {
		return nil, 0, fmt.Errorf("it has more than %d actions; split it", maxActions)
	}
	root, trees := parse.New(""), map[string]*parse.Tree{}
	root.Mode = parse.SkipFuncCheck
	if _, err := root.Parse(text, leftDelim, rightDelim, trees); err != nil {
		m := parseError.FindStringSubmatch(err.Error())
		if m == nil {
			return nil, 0, err
		}
		line, _ = strconv.Atoi(m[1])
		return nil, line, errors.New(strings.Replace(m[2], "started at :", "started at line ", 1))
	}

	calls = map[string]parse.Pos{}
	for _, tree := range trees {
		walk(tree.Root, func(id *parse.IdentifierNode) {
			if first, seen := calls[id.Ident]; !seen || id.Pos < first {
				calls[id.Ident] = id.Pos
			}
		})
	}
	for _, name := range slices.SortedFunc(maps.Keys(calls), func(a, b string) int { return int(calls[a] - calls[b]) }) {
		if defined(name) {
			continue
		}
		hint := ""
		if defined("sprig_" + name) {
			hint = fmt.Sprintf("; did you mean %q?", "sprig_"+name)
		}
		return nil, 1 + strings.Count(text[:calls[name]], "\n"), fmt.Errorf("function %q not defined%s", name, hint)
	}
	return calls, 0, nil
}

func walk(node parse.Node, visit func(*parse.IdentifierNode)) {
	var children []parse.Node
	switch n := node.(type) {
	case *parse.IdentifierNode:
		visit(n)
	case *parse.ListNode:
		if n != nil {
			children = n.Nodes
		}
	case *parse.PipeNode:
		if n != nil {
			for _, cmd := range n.Cmds {
				children = append(children, cmd.Args...)
			}
		}
	case *parse.ActionNode:
		children = []parse.Node{n.Pipe}
	case *parse.TemplateNode:
		children = []parse.Node{n.Pipe}
	case *parse.ChainNode:
		children = []parse.Node{n.Node}
	case *parse.IfNode:
		children = []parse.Node{n.Pipe, n.List, n.ElseList}
	case *parse.RangeNode:
		children = []parse.Node{n.Pipe, n.List, n.ElseList}
	case *parse.WithNode:
		children = []parse.Node{n.Pipe, n.List, n.ElseList}
	}
	for _, child := range children {
		walk(child, visit)
	}
}

var knownFunctions sync.Map

// defined reports whether consul-template has a function. It exports no list of them,
// so defined has it parse a call that never runs.
func defined(name string) bool {
	if _, ok := knownFunctions.Load(name); ok {
		return true
	}
	probe, err := ct.NewTemplate(&ct.NewTemplateInput{Contents: "{{if false}}{{" + name + "}}{{end}}"})
	if err == nil {
		_, err = probe.Execute(nil)
	}
	if err == nil {
		knownFunctions.Store(strings.Clone(name), true)
	}
	return err == nil
}
