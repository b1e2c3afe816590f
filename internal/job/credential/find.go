package credential

import (
	"cmp"
	"regexp"
	"slices"
	"strings"

	"github.com/troupe/troupe/internal/text/lazy"
)

// span is the place of a credential in a text.
type span struct{ start, end int }

// maxValue bounds the search for the end of a value, which keeps the work linear.
const maxValue = 8 << 10

// The bytes that stand for a reference, and for a template's action, while a text is searched.
const (
	referenceByte = "\x01"
	actionByte    = "\x02"
)

var (
	embeddedURL = lazy.Regexp(`[A-Za-z][\w+.-]*://[^\s"'<>]+`)
	// logins have the password as their first group.
	logins = []func() *regexp.Regexp{
		// Go's drivers: user:password@tcp(host)/db, user:password@/db and user:password@host:port/db.
		lazy.Regexp(`(?:^|[\s="'])[\w.\x01\x02-]+:([^\s/]\S*)@(?:\w+\(|/|[\w.\x01\x02-]+(?:/|:[\d\x01\x02]+(?:$|[\s/?"'])))`),
		// Oracle: user/password@host.
		lazy.Regexp(`(?:oracle:\w+:\w+|^\w+)/([^\s/@]+)@(?://|\(|[\w.-]+:\d+[:/])`),
		lazy.Regexp(`(?i)oracle:\w+:\w+/([^\s@]+)@`),
		lazy.Regexp(`(?i)authorization["']?: *["']?(?:bearer|basic|token) ([^\s"']+)`),
	}
	userFlag = lazy.Regexp(`(?:^|\s)(?:-u|--user)[ =]["']?([^\s:"']+):([^\s"']+)`)
	element  = lazy.Regexp(`<([\w.-]+)>([^<]+)</`)
	// assignment matches a name and what parts it from its value.
	assignment = lazy.Regexp(`([\w.-]+)(["']?=|["']?[ \t]+=[ \t]*|["']?:[ \t]*|[ \t]+)`)
	nextPair   = lazy.Regexp(`[;&,] ?[\w ]+=|;$`)
)

// find returns the credentials in a text, in order. In a file, a setting that starts a line has all the rest of it.
func find(text string, isFile bool) (found []span) {
	offset := 0
	for line := range strings.Lines(text) {
		spans := findInLine(strings.TrimRight(line, "\r\n"), isFile)
		slices.SortFunc(spans, func(a, b span) int { return cmp.Compare(a.start, b.start) })
		for _, s := range spans {
			switch last := len(found) - 1; {
			case s.start == s.end, strings.Contains(line[s.start:s.end], actionByte):
			case last >= 0 && offset+s.start < found[last].end:
				found[last].end = max(found[last].end, offset+s.end)
			default:
				found = append(found, span{offset + s.start, offset + s.end})
			}
		}
		offset += len(line)
	}
	return found
}

func findInLine(line string, isFile bool) (found []span) {
	lower := strings.ToLower(line)
	has := func(word string) bool { return strings.Contains(lower, word) }
	if has("://") {
		for _, m := range embeddedURL().FindAllStringIndex(line, -1) {
			for _, s := range findInURL(line[m[0]:m[1]]) {
				found = append(found, span{m[0] + s.start, m[0] + s.end})
			}
		}
	}
	if has("@") || has("authorization") {
		for _, login := range logins {
			for _, m := range login().FindAllStringSubmatchIndex(line, -1) {
				found = append(found, span{m[2], m[3]})
			}
		}
	}
	if has("-u") {
		for _, m := range userFlag().FindAllStringSubmatchIndex(line, -1) {
			if isPassword(line[m[2]:m[3]], line[m[4]:m[5]]) {
				found = append(found, span{m[4], m[5]})
			}
		}
	}
	if slices.ContainsFunc([]string{"pass", "pw", "secret", "token", "key", "auth"}, has) {
		found = append(found, findSettings(line, isFile)...)
		for _, m := range element().FindAllStringSubmatchIndex(line, -1) {
			if isCertain(line[m[2]:m[3]]) {
				found = append(found, span{m[4], m[5]})
			}
		}
	}
	return slices.DeleteFunc(found, func(s span) bool { return harmless().MatchString(line[s.start:s.end]) })
}

// isPassword reports whether what follows a name and a colon is neither a group nor the rest of an address.
func isPassword(name, rest string) bool {
	beforePath, _, _ := strings.Cut(rest, "/")
	return rest != name && rest != "nogroup" && strings.Trim(beforePath, "0123456789"+referenceByte) != ""
}

// findInURL finds a URL's password, or a token given as its user, and the credentials in its query.
func findInURL(url string) (found []span) {
	scheme, rest, ok := strings.Cut(url, "://")
	if !ok {
		return findInQuery(url)
	}
	start, authority := len(url)-len(rest), rest[:lengthBefore(rest, "/?")]
	at := strings.LastIndexByte(authority, '@')
	if _, port, ok := strings.Cut(authority, ":"); at < 0 && ok && authority[0] != '[' && !strings.ContainsAny(port, "$;,:"+referenceByte+actionByte) && strings.Trim(port, "0123456789") != "" {
		at = strings.LastIndexByte(rest, '@') // That is no port, but a password with a slash in it.
	}
	switch user, password, ok := strings.Cut(rest[:max(at, 0)], ":"); {
	case at < 0:
	case ok && password != "" && password != "x-oauth-basic":
		found = append(found, span{start + len(user) + 1, start + at})
	case ok:
		found = append(found, span{start, start + len(user)}, span{start + len(user) + 1, start + at})
	case strings.Contains(scheme, "http"):
		found = append(found, span{start, start + at})
	}
	for _, s := range findInQuery(rest[at+1:]) {
		found = append(found, span{start + at + 1 + s.start, start + at + 1 + s.end})
	}
	return found
}

func findInQuery(address string) (found []span) {
	_, query, _ := strings.Cut(address, "?")
	start := len(address) - len(query)
	for pair := range strings.SplitSeq(query, "&") {
		if name, _, ok := strings.Cut(pair, "="); ok && IsSensitive(name) {
			found = append(found, span{start + len(name) + 1, start + len(pair)})
		}
		start += len(pair) + 1
	}
	return found
}

// findSettings finds values by their names: name=value, "name": "value", --name value, and a line of a config file.
func findSettings(line string, isFile bool) (found []span) {
	indent, done := len(line)-len(strings.TrimLeft(line, " \t")), 0
	for _, m := range assignment().FindAllStringSubmatchIndex(line, -1) {
		name, sign, value := line[m[2]:m[3]], strings.Trim(line[m[4]:m[5]], " \t\"'"), line[m[1]:min(m[1]+maxValue, len(line))]
		before := line[max(0, m[0]-2):m[0]]
		isPair, startsLine := strings.Contains(before, ";"), isFile && m[0] == indent
		if m[0] < done || value == "" || !isCertain(name) && (!strings.EqualFold(name, "pwd") || strings.HasPrefix(value, "/")) {
			continue
		}
		s, quoted := quotedValue(value, isPair)
		switch {
		case sign == ":" && !quoted && (!startsLine || m[5]-m[4] == 1), // prose, or an address
			sign == "" && (value[0] == '-' || name[0] != '-' && (!startsLine || !quoted && strings.ContainsAny(strings.TrimSpace(value), " \t"))),
			strings.HasSuffix(before, "/"), strings.HasSuffix(before, "$"), strings.ContainsAny(value[:1], "=|>{[<") && !quoted:
			continue
		case quoted:
		case startsLine:
			s.end = len(strings.TrimRight(value, " \t"))
		case isPair:
			s.end = lengthBefore(value, `;"'`)
		default:
			s.end = lengthBefore(value, " \t\"'")
		}
		if next := nextPair().FindStringIndex(value[:s.end]); next != nil && !quoted && !startsLine {
			s.end = next[0]
		}
		done = m[1] + s.end
		found = append(found, span{m[1] + s.start, done})
	}
	return found
}

// lengthBefore returns how much of a text comes before the first of these characters.
func lengthBefore(text, chars string) int {
	if i := strings.IndexAny(text, chars); i >= 0 {
		return i
	}
	return len(text)
}

// quotedValue finds what is inside the quotes that a text starts with. Among ODBC's pairs, braces are quotes too.
func quotedValue(text string, isPair bool) (_ span, ok bool) {
	quote := text[0]
	if isPair && quote == '{' {
		quote = '}'
	} else if quote != '"' && quote != '\'' {
		return span{}, false
	}
	for i := 1; i < len(text); i++ {
		switch {
		case text[i] == '\\', text[i] == quote && i+1 < len(text) && text[i+1] == quote && i > 1:
			i++
		case text[i] == quote:
			return span{1, i}, true
		}
	}
	return span{}, false
}

// mask overwrites each part of a text from left to right with a byte, which keeps every offset.
func mask(text, left, right, with string) string {
	var out strings.Builder
	for {
		before, rest, opens := strings.Cut(text, left)
		inside, after, closes := strings.Cut(rest, right)
		if !opens || !closes {
			return out.String() + text
		}
		out.WriteString(before + strings.Repeat(with, len(left)+len(inside)+len(right)))
		text = after
	}
}

func maskReferences(text string) string { return mask(text, "${", "}", referenceByte) }
