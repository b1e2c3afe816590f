// Package theme is the look that the agent's pages and a saved timeline share.
package theme

import _ "embed"

// CSS defines the colours, for light and dark, the fonts and the type scale as custom
// properties, and the base rules that use them. It loads nothing.
//
//go:embed theme.css
var CSS string
