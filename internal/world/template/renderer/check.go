package renderer

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"text/template/parse"

	ct "github.com/hashicorp/consul-template/template"

	"github.com/troupe/troupe/internal/text/lazy"
)

// maxActions bounds the parser's recursion, because a stack overflow cannot be recovered.
const maxActions = 50_000

var parseError = lazy.Regexp(`(?s)^template: :(\d+): (.*)$`)

// Check finds bad syntax and unknown functions in a template without executing it.
// Empty delimiters mean the default ones. The line counts from 1, and is 0 for an
// error about the whole text.
func Check(text, leftDelim, rightDelim string) (line int, err error) {
	calls, line, err := inspect(text, leftDelim, rightDelim)
	if i := slices.IndexFunc(calls, func(call *parse.IdentifierNode) bool { return !defined(call.Ident) }); i >= 0 {
		name, hint := calls[i].Ident, ""
		if defined("sprig_" + name) {
			hint = fmt.Sprintf("; did you mean %q?", "sprig_"+name)
		}
		return 1 + strings.Count(text[:calls[i].Pos], "\n"), fmt.Errorf("function %q not defined%s", name, hint)
	}
	return line, err
}

// inspect checks the syntax, and returns the calls of functions in the order of the text.
func inspect(text, leftDelim, rightDelim string) (calls []*parse.IdentifierNode, line int, err error) {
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
		m := parseError().FindStringSubmatch(err.Error())
		if m == nil {
			return nil, 0, err
		}
		line, _ = strconv.Atoi(m[1])
		return nil, line, errors.New(strings.Replace(m[2], "started at :", "started at line ", 1))
	}

	for _, tree := range trees {
		calls = appendCalls(calls, tree.Root)
	}
	slices.SortFunc(calls, func(a, b *parse.IdentifierNode) int { return int(a.Pos - b.Pos) })
	return calls, 0, nil
}

func appendCalls(calls []*parse.IdentifierNode, node parse.Node) []*parse.IdentifierNode {
	var children []parse.Node
	switch n := node.(type) {
	case *parse.IdentifierNode:
		return append(calls, n)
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
		calls = appendCalls(calls, child)
	}
	return calls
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
