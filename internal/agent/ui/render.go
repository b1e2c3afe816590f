package ui

import (
	"bytes"
	"embed"
	"html/template"
	"net/http"
	"sync"
)

//go:embed templates
var templateFiles embed.FS

var templates = sync.OnceValue(func() *template.Template {
	return template.Must(template.ParseFS(templateFiles, "templates/*.html"))
})

// frame is what surrounds every page. Its zero value is the page without data.
type frame struct {
	Title, Node, Version string
}

func render(w http.ResponseWriter, status int, f frame) {
	var page bytes.Buffer
	if err := templates().ExecuteTemplate(&page, "frame", f); err != nil {
		http.Error(w, "this page hit a bug in Troupe: "+err.Error(), http.StatusInternalServerError)
		return
	}
	w.Header().Set("Content-Type", "text/html; charset=utf-8")
	w.WriteHeader(status)
	_, _ = page.WriteTo(w)
}
