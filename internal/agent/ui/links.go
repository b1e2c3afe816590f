package ui

import (
	"fmt"
	"maps"
	"net/url"
	"strconv"
	"strings"

	"github.com/troupe/troupe"
)

// address returns a path with a query of names and values in turn. It leaves out the empty values.
func address(path string, pairs ...string) string { return amend(path, nil, pairs...) }

func amend(path string, base url.Values, pairs ...string) string {
	query := url.Values{}
	maps.Copy(query, base)
	for i := 0; i < len(pairs); i += 2 {
		if query.Set(pairs[i], pairs[i+1]); pairs[i+1] == "" {
			query.Del(pairs[i])
		}
	}
	return strings.TrimSuffix(path+"?"+query.Encode(), "?")
}

// here returns the address of this page with some parameters changed.
func (c *call) here(pairs ...string) string { return amend(c.r.URL.Path, c.query, pairs...) }

// JobURL returns the path and query of a job's page.
func JobURL(key troupe.JobKey) string {
	if key.Namespace == "default" {
		key.Namespace = ""
	}
	return address(pathJob, "id", key.ID, "namespace", key.Namespace)
}

// TaskURL returns the path and query of a task's page.
func TaskURL(ref troupe.TaskRef) string {
	return address(pathTask, "alloc", string(ref.Alloc), "name", ref.Name)
}

func (c *call) jobKey() troupe.JobKey {
	return troupe.JobKey{Namespace: c.query.Get("namespace"), ID: c.query.Get("id")}
}

func (c *call) taskRef() troupe.TaskRef {
	return troupe.TaskRef{Alloc: troupe.AllocID(c.query.Get("alloc")), Name: c.query.Get("name")}
}

// maxFilter bounds the work that a link from another site can ask for, since each word is sought in each row.
const maxFilter = 200

// filter is what the user has typed to narrow a list.
func (c *call) filter() string { return fmt.Sprintf("%.*s", maxFilter, c.query.Get("q")) }

// matches reports whether each word of the filter is in one of the texts, in any case.
func (c *call) matches(texts ...string) bool {
	for word := range strings.FieldsSeq(strings.ToLower(c.filter())) {
		if !strings.Contains(strings.ToLower(strings.Join(texts, " ")), word) {
			return false
		}
	}
	return true
}

// choice is one of a few links that show the same page in different ways.
type choice struct {
	Label, URL string
	Chosen     bool
}

const pageSize = 50

// paged is the part of a list that a page shows. First and Last count from 1.
type paged[T any] struct {
	Rows               []T
	First, Last, Total int
	Previous, Next     string
	Filter             string
}

// paginate takes the nearest page to the one that was asked for, since a list may shrink while it is shown.
func paginate[T any](c *call, rows []T) paged[T] {
	number, _ := strconv.Atoi(c.query.Get("page"))
	number = max(1, min(number, (len(rows)+pageSize-1)/pageSize))
	p := paged[T]{First: (number-1)*pageSize + 1, Last: min(number*pageSize, len(rows)), Total: len(rows), Filter: c.filter()}
	p.Rows = rows[p.First-1 : p.Last]
	if number > 1 {
		p.Previous = c.here("page", strconv.Itoa(number-1))
	}
	if p.Last < p.Total {
		p.Next = c.here("page", strconv.Itoa(number+1))
	}
	return p
}

// head returns at most the first n of a list.
func head[T any](list []T, n int) []T { return list[:min(len(list), n)] }
