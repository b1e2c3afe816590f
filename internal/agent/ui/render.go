package ui

import (
	"bytes"
	"cmp"
	"embed"
	"fmt"
	"html/template"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/troupe/troupe/internal/agent/access"
	"github.com/troupe/troupe/internal/agent/explain"
	"github.com/troupe/troupe/messages"
)

//go:embed templates
var templateFiles embed.FS

var templates = sync.OnceValue(func() *template.Template {
	functions := template.FuncMap{
		"jobURL": JobURL, "taskURL": TaskURL, "ports": explain.Ports, "count": explain.Count, "clock": clock, "clip": clip, "join": strings.Join, "pips": pips,
		"ago": func(t messages.Time) string { return cmp.Or(explain.Ago(t, time.Now()), "–") },
	}
	return template.Must(template.New("").Funcs(functions).ParseFS(templateFiles, "templates/*.html"))
})

// view is the main part of a page: a template, and its data.
type view struct {
	title, template string
	data            any
}

func missing(why string) view { return view{"Not found", "missing", why} }

// frame is what surrounds a view. Its zero value is the page without data.
type frame struct {
	Title, Node, Version, Zone, Path string
	Caller                           access.Caller
	Main                             template.HTML
}

func (c *call) show(status int, v view) {
	render(c.w, status, frame{Title: v.title, Node: c.node.Info().Name, Version: c.options.Version, Zone: c.now.Format("MST"), Path: c.r.URL.Path, Caller: c.caller}, v)
}

func render(w http.ResponseWriter, status int, f frame, v view) {
	var main, page bytes.Buffer
	var err error
	if v.template != "" {
		err = templates().ExecuteTemplate(&main, v.template, v.data)
	}
	f.Main = template.HTML(main.String()) // html/template has escaped it
	if err = cmp.Or(err, templates().ExecuteTemplate(&page, "frame", f)); err != nil {
		http.Error(w, "this page hit a bug in Troupe: "+err.Error(), http.StatusInternalServerError)
		return
	}
	w.Header().Set("Content-Type", "text/html; charset=utf-8")
	w.WriteHeader(status)
	_, _ = page.WriteTo(w)
}

// clock gives the time of day, after the date unless that is today's.
func clock(t messages.Time) string {
	if t.Std().Format(time.DateOnly) == time.Now().Format(time.DateOnly) {
		return t.Std().Format(time.TimeOnly)
	}
	return t.Std().Format(time.Stamp)
}

// clip bounds a text that a task has written.
func clip(text string) string {
	const most = 2000
	if text = strings.TrimSpace(text); len(text) > most {
		return strings.ToValidUTF8(text[:most], "") + "…"
	}
	return text
}

func size(bytes uint64) string {
	if bytes < 1<<30 {
		return fmt.Sprintf("%.0f MiB", float64(bytes)/(1<<20))
	}
	return fmt.Sprintf("%.1f GiB", float64(bytes)/(1<<30))
}
