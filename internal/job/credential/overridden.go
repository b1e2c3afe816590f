package credential

import (
	"maps"
	"slices"
	"strings"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"
	"github.com/hashicorp/nomad/api"

	"github.com/troupe/troupe/internal/job/parse"
)

// BlankOverridden returns a copy of a submission in which overridden values of credential variables are blanked:
// defaults, and entries of variable files. Those values are not in the job, so they cannot be found by comparing
// the text with it. It returns nil for nil, and for a text that is too large or too deep to be a job file.
func BlankOverridden(submission *api.JobSubmission) *api.JobSubmission {
	if submission == nil {
		return nil
	}
	clean := *submission
	clean.VariableFlags = maps.Clone(clean.VariableFlags)
	if clean.Variables == "" && len(clean.VariableFlags) == 0 {
		return &clean
	}
	o := outline{secret: map[string]bool{}, uses: map[string][]string{}, last: map[string]*statement{}}
	defaults, sourceOK := o.read(clean.Source, false)
	entries, filesOK := o.read(clean.Variables, true)
	if !sourceOK || !filesOK {
		return nil
	}
	o.propagate()
	for name := range clean.VariableFlags {
		o.last["var."+name] = nil
	}
	clean.Source, clean.Variables = o.blank(clean.Source, defaults), o.blank(clean.Variables, entries)
	return &clean
}

// outline describes a job's variables and locals, by names such as var.password. It is built from tokens,
// because evaluating the text may need absent files, and Nomad joins several variable files into one that does not parse.
type outline struct {
	secret map[string]bool       // those that hold a credential or are used in one
	uses   map[string][]string   // what each local refers to
	last   map[string]*statement // the assignment that takes precedence
}

// statement is a key with its value, or a block.
type statement struct {
	parent   *statement
	words    []string // before the = or the {
	assigned bool
	brackets int    // open in the value, apart from braces
	defines  string // the variable or local that it gives a value

	named, url, userOrQuery bool // signs of a credential
}

// literal is a piece of a string in a variable's value.
type literal struct {
	at    hcl.Range
	value *statement
}

// context returns the statement at or around s that defines something, and whether s is part of a credential.
func (s *statement) context() (definition *statement, secret bool) {
	for ; s != nil; s = s.parent {
		if secret = secret || s.named || s.url && s.userOrQuery; s.defines != "" {
			definition = s
		}
	}
	return definition, secret
}

// assign handles the = that ends the statement's key.
func (s *statement) assign(variableFile bool) {
	if s.assigned = true; len(s.words) == 0 {
		return
	}
	key := s.words[len(s.words)-1]
	var block []string
	if s.parent != nil && s.parent.parent == nil {
		block = s.parent.words
	}
	switch {
	case variableFile && (s.parent == nil || s.parent.parent == nil && !s.parent.assigned), slices.Equal(block, []string{"variables"}):
		s.defines = "var." + key
	case slices.Equal(block, []string{"locals"}):
		s.defines = "local." + key
	case len(block) == 2 && block[0] == "variable" && key == "default":
		key, s.defines = block[1], "var."+block[1]
	}
	s.named = IsSensitive(key)
}

// read adds a text to the outline, and returns the literals in the values that it gives to variables.
func (o *outline) read(text string, variableFile bool) (literals []literal, ok bool) {
	if len(text) > 2*parse.MaxFileSize { // its line endings may be CRLF
		return nil, false
	}
	tokens, _ := hclsyntax.LexConfig([]byte(text), "", hcl.InitialPos) // an error does not affect the other tokens
	in := make([]*statement, len(tokens))                              // for each token in a value, its statement
	s, depth := &statement{}, 0
	for i, token := range tokens {
		switch kind := token.Type; {
		case kind == hclsyntax.TokenOBrace:
			if s, depth = (&statement{parent: s}), depth+1; depth > parse.MaxNesting {
				return nil, false
			}
		case kind == hclsyntax.TokenCBrace && s.parent != nil:
			s, depth = s.parent, depth-1
		case kind == hclsyntax.TokenOBrack, kind == hclsyntax.TokenOParen, kind == hclsyntax.TokenTemplateInterp, kind == hclsyntax.TokenTemplateControl:
			s.brackets++
		case kind == hclsyntax.TokenCBrack, kind == hclsyntax.TokenCParen, kind == hclsyntax.TokenTemplateSeqEnd:
			s.brackets--
		case s.brackets <= 0 && endsStatement(token):
			s = &statement{parent: s.parent}
		case !s.assigned && (kind == hclsyntax.TokenEqual || kind == hclsyntax.TokenColon):
			s.assign(variableFile)
			o.last[s.defines] = s
		case !s.assigned && (kind == hclsyntax.TokenIdent || kind == hclsyntax.TokenQuotedLit):
			s.words = append(s.words, string(token.Bytes))
		case isText(token):
			in[i] = s
			s.named = s.named || bordersCredential(string(token.Bytes))
			s.url = s.url || strings.Contains(string(token.Bytes), "://")
			s.userOrQuery = s.userOrQuery || strings.ContainsAny(string(token.Bytes), "@?")
		}
		if referenceAt(tokens[i:]) != "" {
			in[i] = s
		}
	}
	for i, s := range in {
		definition, secret := s.context()
		switch name := referenceAt(tokens[i:]); {
		case name != "" && secret:
			o.secret[name] = true
		case definition == nil:
		case name != "":
			o.uses[definition.defines] = append(o.uses[definition.defines], name)
		case strings.HasPrefix(definition.defines, "var."):
			o.secret[definition.defines] = o.secret[definition.defines] || secret
			literals = append(literals, literal{tokens[i].Range, definition})
		}
	}
	return literals, true
}

// bordersCredential reports whether a piece of a string holds a credential, or would with a value before or after it.
func bordersCredential(text string) bool {
	return isFlag(text) || len(find(text+"value", true))+len(find("user:value"+text, false)) > 0
}

func isText(token hclsyntax.Token) bool {
	return token.Type == hclsyntax.TokenQuotedLit || token.Type == hclsyntax.TokenStringLit
}

func endsStatement(token hclsyntax.Token) bool {
	return token.Type == hclsyntax.TokenNewline || token.Type == hclsyntax.TokenComma ||
		token.Type == hclsyntax.TokenComment && token.Bytes[len(token.Bytes)-1] == '\n'
}

// referenceAt returns var.NAME or local.NAME if the tokens start with that, or with var["NAME"].
func referenceAt(tokens hclsyntax.Tokens) string {
	if len(tokens) < 4 || tokens[0].Type != hclsyntax.TokenIdent {
		return ""
	}
	switch root := string(tokens[0].Bytes); {
	case root != "var" && root != "local":
		return ""
	case tokens[1].Type == hclsyntax.TokenDot:
		return root + "." + string(tokens[2].Bytes)
	case tokens[1].Type == hclsyntax.TokenOBrack:
		return root + "." + string(tokens[3].Bytes)
	}
	return ""
}

// propagate marks as secret everything that a secret local refers to, transitively.
func (o *outline) propagate() {
	for pending := slices.Collect(maps.Keys(o.secret)); len(pending) > 0; pending = pending[1:] {
		for _, name := range o.uses[pending[0]] {
			if !o.secret[name] {
				o.secret[name], pending = true, append(pending, name)
			}
		}
	}
}

func (o *outline) blank(text string, literals []literal) string {
	var out strings.Builder
	done := 0
	for _, l := range literals {
		if name := l.value.defines; o.secret[name] && o.last[name] != l.value {
			out.WriteString(text[done:l.at.Start.Byte])
			done = l.at.End.Byte
		}
	}
	return out.String() + text[done:]
}
