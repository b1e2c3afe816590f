package parse

// Location is the position of a block or key in the file, with the locations of its children.
// Children are looked up by their HCL names, in JSON files too. A job that has no file has the zero Location.
type Location struct {
	line     int
	textLine int
	children map[step]*Location
}

// step names a child. Repeated blocks are told apart by their index in the api.Job.
type step struct {
	name  string
	index int
}

// Line is 0 when there is no file.
func (p *Location) Line() int { return p.line }

// TextLine returns the file's line for line n of a heredoc value, and the key's own line for any other value.
func (p *Location) TextLine(n int) int {
	if p.textLine == 0 || n < 1 {
		return p.Line()
	}
	return p.textLine + n - 1
}

// Key returns the location of a key, a map entry or a single block.
func (p *Location) Key(name string) *Location { return p.Item(name, 0) }

// Item returns the location of one of several blocks. One that is not in the file gets its parent's line.
func (p *Location) Item(name string, index int) *Location {
	if child := p.children[step{name, index}]; child != nil {
		return child
	}
	return &Location{line: p.line}
}

func (p *Location) put(name string, index int, child *Location) *Location {
	if p.children == nil {
		p.children = map[step]*Location{}
	}
	p.children[step{name, index}] = child
	return child
}
