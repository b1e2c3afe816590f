package ui

import (
	_ "embed"
	"io"
	"net/http"

	"github.com/troupe/troupe/internal/agent/ui/theme"
	"github.com/troupe/troupe/internal/agent/ui/timeline"
)

var (
	//go:embed static/ui.css
	style string
	//go:embed static/ui.js
	script string
	//go:embed static/icon.svg
	icon string
)

func serveAsset(w http.ResponseWriter, r *http.Request, name string) {
	var contentType, text string
	switch name {
	case "ui.css":
		contentType, text = "text/css", theme.CSS+timeline.CSS+style
	case "ui.js":
		contentType, text = "text/javascript", script
	case "timeline.js":
		contentType, text = "text/javascript", timeline.JS
	case "icon.svg":
		contentType, text = "image/svg+xml", icon
	default:
		http.NotFound(w, r)
		return
	}
	w.Header().Set("Content-Type", contentType+"; charset=utf-8")
	_, _ = io.WriteString(w, text)
}
