package config

import (
	"fmt"
	"strings"
)

// reference returns the manual's tables of all keys, in Markdown.
func reference() string {
	var page strings.Builder
	c, section := new(Config), "?"
	for _, s := range c.settings() {
		block, name, inBlock := strings.Cut(s.key, ".")
		if !inBlock {
			block, name = "", s.key
		}
		if block != section {
			section = block
			title := "`" + block + "`"
			if !inBlock {
				title = "Top level"
			}
			fmt.Fprintf(&page, "\n### %s\n\n%s", title, tableHead)
		}
		page.WriteString(s.row(name))
	}
	for _, e := range c.repeatedBlocks() {
		label := ""
		if e.named {
			label = ` "NAME"`
		}
		fmt.Fprintf(&page, "\n### `%s%s`\n\n%s The block may be repeated.\n\n%s", e.key, label, e.doc, tableHead)
		settings, _ := e.begin("")
		for i, s := range settings {
			if i < e.required {
				s.defaultDoc = "required"
			}
			page.WriteString(s.row(s.key))
		}
	}
	return page.String()
}

const tableHead = "| Key | Type | Default | Meaning | Flag, standard variable |\n|---|---|---|---|---|\n"

func (s setting) row(name string) string {
	var also []string
	if flag, _, _ := strings.Cut(s.flag, " "); flag != "" {
		also = append(also, "`--"+flag+"`")
	}
	if s.standardVar != "" {
		also = append(also, "`"+s.standardVar+"`")
	}
	if s.defaultDoc == "" && s.value.kind == "bool" {
		s.defaultDoc = "`false`"
	}
	return fmt.Sprintf("| `%s` | %s | %s | %s | %s |\n", name, s.value.kind, s.defaultDoc, s.doc, strings.Join(also, ", "))
}
