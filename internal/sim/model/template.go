package model

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"text/template/parse"

	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/effect"
)

// Poison is a value on which every template that reads it fails to execute. To a secret block it is one that lacks a key.
const Poison = "poison"

// A template is modelled as the data that it names. Its syntax tree is walked
// with every value a string: a function that reads data gives that data, and any
// other gives its arguments joined, so that the output depends on all that was
// read. A read whose name comes from inside other data is left out.

type templateText struct{ data, left, right string }

type parsed struct {
	trees map[string]*parse.Tree
	err   error
}

const mainTree = "template"

func (m *Machine) parse(t messages.Template) *parsed {
	text := templateText{t.Data, t.LeftDelim, t.RightDelim}
	if t.Source != "" {
		text = templateText{data: "the text of a source file"}
	}
	if m.templates[text] == nil {
		p := &parsed{trees: map[string]*parse.Tree{}}
		tree := parse.New(mainTree)
		tree.Mode = parse.SkipFuncCheck
		_, p.err = tree.Parse(text.data, text.left, text.right, p.trees)
		m.templates[text] = p
	}
	return m.templates[text]
}

// value is a value inside a template. An opaque one depends on its text, but is not that text.
type value struct {
	text   string
	opaque bool
}

type reading struct {
	query
	rev    effect.Rev
	absent bool
}

// execution is one pass over a template.
type execution struct {
	world  *Machine
	render *effect.Render
	lookup func(query) (entry, bool)
	text   string
	block  bool // it reads a secret block

	variables map[string]value
	output    strings.Builder
	reads     []reading
	harm      string // the harmful words in what it has read
	missing   bool
	fault     effect.Fault
}

func (m *Machine) execute(e *effect.Render, t messages.Template, lookup func(query) (entry, bool)) *execution {
	x := &execution{world: m, render: e, lookup: lookup, text: t.Data, variables: map[string]value{}}
	p := m.parse(t)
	if p.err != nil {
		x.fault = fault(effect.Fatal, p.err.Error())
	} else if tree := p.trees[mainTree]; tree != nil {
		x.walk(tree.Root, value{opaque: true})
	}
	if m.Execute != nil && x.complete() {
		x.fault = m.Execute(e, t)
	}
	return x
}

// Harmless returns a text without the words that harm a task or a template.
func Harmless(text string) string {
	for _, word := range []string{Crashing, Unhealthy, Poison} {
		text = strings.ReplaceAll(text, word, strings.ToUpper(word))
	}
	return text
}

// content is the output. That of a user's template harms a task if, and only if, its data does.
func (x *execution) content() string {
	if x.world.Execute == nil {
		return x.output.String()
	}
	return Harmless(x.output.String()) + x.harm
}

func (x *execution) complete() bool { return !x.missing && x.fault.OK() }

func (x *execution) inputs() effect.Rev {
	parts := []string{x.text}
	for _, r := range x.reads {
		parts = append(parts, string(r.rev))
	}
	return hash(parts...)
}

func (x *execution) walk(list *parse.ListNode, dot value) {
	if list == nil {
		return
	}
	for _, node := range list.Nodes {
		switch n := node.(type) {
		case *parse.TextNode:
			x.output.Write(n.Text)
		case *parse.ActionNode:
			if v := x.pipe(n.Pipe, dot); len(n.Pipe.Decl) == 0 {
				x.output.WriteString(v.text)
			}
		case *parse.IfNode:
			x.branch(&n.BranchNode, dot, false)
		case *parse.WithNode:
			x.branch(&n.BranchNode, dot, true)
		case *parse.RangeNode:
			x.branch(&n.BranchNode, dot, true)
		}
	}
}

func (x *execution) branch(n *parse.BranchNode, dot value, setsDot bool) {
	v := x.pipe(n.Pipe, dot)
	switch {
	case v.text == "":
		x.walk(n.ElseList, dot)
	case setsDot:
		x.walk(n.List, v)
	default:
		x.walk(n.List, dot)
	}
}

func (x *execution) pipe(n *parse.PipeNode, dot value) (v value) {
	for i, command := range n.Cmds {
		function, isCall := command.Args[0].(*parse.IdentifierNode)
		if !isCall {
			v = x.operand(command.Args[0], dot)
			continue
		}
		var args []value
		for _, arg := range command.Args[1:] {
			args = append(args, x.operand(arg, dot))
		}
		if i > 0 {
			args = append(args, v)
		}
		v = x.call(function.Ident, args)
	}
	for _, variable := range n.Decl {
		x.variables[variable.Ident[0]] = v
	}
	return v
}

func (x *execution) operand(node parse.Node, dot value) value {
	switch n := node.(type) {
	case *parse.StringNode:
		return value{text: n.Text}
	case *parse.NumberNode:
		return value{text: n.Text}
	case *parse.BoolNode:
		return truthValue(n.True)
	case *parse.DotNode:
		return dot
	case *parse.PipeNode:
		return x.pipe(n, dot)
	case *parse.IdentifierNode:
		return x.call(n.Ident, nil)
	case *parse.VariableNode:
		v := x.variables[n.Ident[0]]
		return value{v.text, v.opaque || len(n.Ident) > 1}
	case *parse.ChainNode:
		return value{x.operand(n.Node, dot).text, true}
	default:
		return value{dot.text, true}
	}
}

func truthValue(b bool) value {
	if b {
		return value{text: "true"}
	}
	return value{}
}

// readers are the functions that read data, and whether they need it to exist.
var readers = map[string]struct {
	kind   queryKind
	blocks bool
}{
	"key": {keyQuery, true}, "keyOrDefault": {keyQuery, false}, "keyExists": {keyQuery, false},
	"ls": {listQuery, false}, "tree": {listQuery, false}, "safeLs": {listQuery, false}, "safeTree": {listQuery, false},
	"service": {serviceQuery, false}, "connect": {serviceQuery, false},
	"services": {catalogQuery, false}, "node": {catalogQuery, false}, "nodes": {catalogQuery, false},
	"datacenters": {catalogQuery, false}, "caRoots": {catalogQuery, false}, "caLeaf": {catalogQuery, false},
	"secret": {secretQuery, true}, "secrets": {secretsQuery, false}, "pkiCert": {certQuery, true},
	"file":     {fileQuery, true},
	"nomadVar": {variableQuery, true}, "nomadVarExists": {variableQuery, false},
	"nomadVarList": {varListQuery, false}, "nomadVarListSafe": {varListQuery, false},
	"nomadService": {builtinQuery, false}, "nomadServices": {builtinQuery, false},
}

func (x *execution) call(function string, args []value) value {
	if _, reads := readers[function]; reads {
		return x.read(function, args)
	}
	texts := make([]string, len(args))
	opaque := false
	for i, arg := range args {
		texts[i], opaque = arg.text, opaque || arg.opaque
	}
	switch {
	case function == "timestamp" || function == "sprig_uuidv4" || strings.HasPrefix(function, "sprig_rand"):
		return value{"r" + strconv.FormatInt(int64(x.world.now-Epoch), 36), true}
	case function == "env" && len(args) == 1:
		return value{x.render.Env[texts[0]], opaque}
	case function == "not" && len(args) == 1:
		return truthValue(texts[0] == "")
	case (function == "eq" || function == "ne") && len(args) == 2:
		return truthValue(texts[0] == texts[1] == (function == "eq"))
	case function == "printf" && len(args) > 0:
		text := texts[0]
		for _, arg := range texts[1:] {
			if verb := strings.IndexByte(text, '%'); verb >= 0 && verb+1 < len(text) {
				text = text[:verb] + arg + text[verb+2:]
			}
		}
		return value{text, opaque}
	default:
		return value{strings.Join(texts, ""), opaque || function != "print"}
	}
}

func (x *execution) read(function string, args []value) value {
	reader := readers[function]
	q := query{kind: reader.kind, block: x.block}
	if len(args) > 0 {
		name := args[0]
		if function == "nomadService" {
			name = args[len(args)-1]
		}
		if name.opaque || name.text == "" && reader.blocks {
			return value{name.text, true}
		}
		q.name = name.text
	}
	if !x.address(function, &q) {
		return value{opaque: true}
	}
	e, answered := x.lookup(q)
	r := reading{query: q, absent: answered && (!e.exists && reader.blocks || x.block && e.value == Poison)}
	if answered {
		r.rev = e.rev()
	}
	if i := slices.IndexFunc(x.reads, func(other reading) bool { return other.query == q }); i >= 0 {
		x.reads[i].absent = x.reads[i].absent || r.absent
	} else {
		x.reads = append(x.reads, r)
	}
	for _, word := range []string{Crashing, Unhealthy} {
		if x.world.Execute != nil && q.kind.setting() && (e.value == word || slices.ContainsFunc(strings.Split(e.value, ","), func(pair string) bool { return strings.HasSuffix(pair, "="+word) })) {
			x.harm += " (" + word + ")"
		}
	}
	switch {
	case !answered || r.absent:
		x.missing = true
		return value{opaque: true}
	case e.value == Poison:
		x.fault = fault(effect.Fatal, "the template cannot use the value of "+q.label())
	case strings.HasSuffix(function, "Exists"):
		return truthValue(e.exists)
	case function == "keyOrDefault" && e.value == "" && len(args) > 1:
		return args[1]
	}
	return value{e.value, q.kind != keyQuery && q.kind != fileQuery}
}

// address completes a query, and reports whether the task may make it.
func (x *execution) address(function string, q *query) bool {
	task := x.render.Task
	switch {
	case q.kind == keyQuery || q.kind == listQuery:
		q.name = strings.TrimPrefix(q.name, "/")
	case q.kind == catalogQuery:
		if function == "caLeaf" && !slices.Contains(x.render.Services, q.name) {
			x.fault = fault(effect.Fatal, fmt.Sprintf("caLeaf: %q is not a service of this group", q.name))
			return false
		}
		q.name = strings.TrimSpace(function + " " + q.name)
	case q.kind == fileQuery:
		q.task, q.name = task, x.world.Path(task, q.name)
	case q.kind.source() == effect.FromNode:
		q.task = task
	case q.kind.source() == effect.FromVault:
		token := x.world.Vault.Tokens[task]
		if !x.render.Vault {
			x.fault = fault(effect.Fatal, function+": the task has no vault block")
			return false
		}
		if token == nil {
			x.fault = fault(effect.Failed, noToken.Text)
			return false
		}
		q.task, q.token, q.edition = task, token.Rev, x.render.Edition
	}
	return true
}
