package api

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/troupe/troupe/internal/agent/access"
	"github.com/troupe/troupe/internal/test/testenv"
)

func TestEveryRequestNeedsTheToken(t *testing.T) {
	for _, test := range []struct {
		token, header, value string
		status               int
	}{
		{"right", "X-Nomad-Token", "right", 200},
		{"right", "Authorization", "Bearer right", 200},
		{"right", "Authorization", "bearer right", 200},
		{"right", "X-Nomad-Token", "righ", 403},
		{"right", "X-Nomad-Token", "right1", 403},
		{"right", "Authorization", "Basic right", 403},
		{"right", "Authorization", "right", 403},
		{"right", "Accept", "right", 403},
		{"", "X-Nomad-Token", "", 403},
		{"", "Authorization", "Bearer ", 403},
	} {
		reached := false
		tokens, err := access.OpenTokens(filepath.Join(t.TempDir(), "tokens"), test.token)
		testenv.Check(t, err)
		handler := tokens.Require(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if reached = access.From(r.Context()).May(access.Admin); !reached {
				w.WriteHeader(http.StatusForbidden)
			}
		}))
		request, answer := httptest.NewRequest("GET", "/v1/agent/health", nil), httptest.NewRecorder()
		request.Header.Set(test.header, test.value)
		handler.ServeHTTP(answer, request)
		if answer.Code != test.status || reached != (test.status == 200) || strings.Contains(answer.Body.String(), "right") {
			t.Errorf("%+v: status %d, reached %v, body %q", test, answer.Code, reached, answer.Body)
		}
	}
}

func TestBadRequestsGetAFittingStatusAndACause(t *testing.T) {
	r := newFixture(t, Options{})
	web := script{id: "web", run: idle}
	alloc := r.start(web)
	for _, test := range []struct {
		request, body string
		status        int
		text          string
	}{
		{"GET /v1/acl/tokens", "", 501, `Troupe does not have the route GET "/v1/acl/tokens"`},
		{"PUT /v1/job/web/tag", "{}", 501, "versions have only numbers"},
		{"DELETE /v1/jobs", "", 405, "only GET, POST, PUT"},
		{"GET /v1/job/nope", "", 404, `job "nope" not found`},
		{"GET /v1/job/web?namespace=other", "", 404, `job "web@other" not found`},
		{"GET /v1/jobs?index=soon", "", 400, `the parameter index is "soon"`},
		{"GET /v1/jobs?index=1&wait=5", "", 400, "a duration such as 30s"},
		{"GET /v1/jobs?filter=Type+is", "", 400, "cannot read the filter"},
		{"DELETE /v1/job/web?purge=perhaps", "", 400, "true or false"},
		{"PUT /v1/jobs", "{", 400, "not the JSON that /v1/jobs takes"},
		{"PUT /v1/jobs", `{"Job": "job \"a\" {}"}`, 400, "the request has no job"},
		{"PUT /v1/jobs", `{"Job": {"ID": "a", "TaskGroups": 3}}`, 400, "TaskGroups must be"},
		{"PUT /v1/jobs", `{"Job": {"ID": "web", "TaskGroups": [null, {"Name": "g", "Tasks": [null]}]}, "PreserveResources": true}`, 400, `job "web", group "g"`},
		{"PUT /v1/jobs", `{"Job": {"ID": "a", "TaskGroups": [` + strings.Repeat("{},", 100_000) + `{}]}}`, 400, "20000"},
		{"PUT /v1/job/other", web.request(), 400, `the path names job "other"`},
		{"PUT /v1/job/web/dispatch", "{}", 400, "not parameterized"},
		{"PUT /v1/job/web/periodic/force", "", 400, "not periodic"},
		{"PUT /v1/job/web/revert", "{}", 400, "no JobVersion"},
		{"PUT /v1/job/web/revert", `{"JobVersion": 7}`, 404, "no version 7"},
		{"PUT /v1/client/allocation/" + alloc + "/signal", `{"Signal": "LOUD"}`, 400, "not the name of a signal"},
		{"PUT /v1/client/allocation/" + alloc + "/restart", `{"TaskName": "u"}`, 404, `no task "u"`},
		{"GET /v1/client/allocation/" + alloc + "/exec?command=ls", "", 400, "a JSON list"},
		{"GET /v1/client/fs/logs/" + alloc + "?type=../../t/secrets/x", "", 400, "stdout or stderr"},
		{"GET /v1/event/stream?topic=ACLToken", "", 400, "only [Job Allocation Deployment Evaluation Service Node *]"},
	} {
		method, path, _ := strings.Cut(test.request, " ")
		r.want(method, path, test.body, test.status, test.text)
	}
	r.want("GET", "/v1/job/web", "", 200, `"Stop":false`, `"Version":0`)
}

// Whatever a route is asked about, with whatever body, it answers and meets no bug.
func TestNoRouteFailsOnOddInput(t *testing.T) {
	r := newFixture(t, Options{})
	deployment := r.submit(script{id: "web", run: idle}).DeploymentID
	alloc := r.start(script{id: "web", run: idle})
	for _, method := range []string{"GET", "PUT", "DELETE"} {
		for _, route := range routes() {
			if route.path == "/v1/event/stream" {
				continue // It has no end.
			}
			for _, name := range []string{"web", alloc, deployment, "%00%ff/.."} {
				for _, body := range []string{"", "null", `{"Job": {"ID": "web", "TaskGroups": [null]}}`} {
					path := strings.Replace(route.path, "*", name, 1) + "?follow=false"
					if status, text := r.do(method, path, body); status == 500 || status == 503 {
						t.Errorf("%s %s with %q: %d %s", method, path, body, status, text)
					}
				}
			}
		}
	}
}

func TestEveryRouteDeclaresWhatItNeeds(t *testing.T) {
	for _, route := range routes() {
		for method, endpoint := range route.endpoints() {
			if !access.Owner().May(endpoint.need) {
				t.Errorf("%s %s does not say what it needs", method, route.path)
			}
		}
	}
}

func TestEveryRouteIsDocumented(t *testing.T) {
	page, err := os.ReadFile("../../../docs/http.md")
	if err != nil {
		t.Fatal(err)
	}
	paths := strings.NewReplacer(":id", "*", ":name", "*", ":path", "*").Replace(string(page))
	for _, route := range routes() {
		if route.advice == "" && !strings.Contains(paths, "`"+route.path+"`") {
			t.Errorf("docs/http.md lacks %s", route.path)
		}
	}
}

type endless struct{}

func (endless) Read(p []byte) (int, error) { return len(p), nil }

func TestALargeRequestIsRefused(t *testing.T) {
	r := newFixture(t, Options{})
	for _, length := range []int64{-1, maxBody + 1} {
		request, answer := httptest.NewRequest("PUT", "/v1/jobs", endless{}), httptest.NewRecorder()
		request.ContentLength = length
		access.As(access.Owner(), r.server).ServeHTTP(answer, request)
		equal(t, "status", answer.Code, 413)
		wantText(t, "the refusal", answer.Body.String(), "limit of 8 MiB")
	}
}

func TestStreamsPastTheLimitAreRefusedAndPlainReadsGoOn(t *testing.T) {
	r := newFixture(t, Options{MaxStreams: 2})
	logs := "/v1/client/fs/logs/" + r.start(script{id: "web", run: idle}) + "?follow=true"
	open := []*http.Response{r.open("GET", PathEvents, ""), r.open("GET", logs, "")}
	for _, path := range []string{PathEvents, logs, "/v1/event/stream", fmt.Sprint("/v1/jobs?index=", r.node.Index()+1000)} {
		r.want("GET", path, "", 429, "limit of 2 streams")
	}
	r.want("GET", "/v1/jobs?index=1", "", 200, "web")
	for _, response := range open {
		response.Body.Close()
	}
	r.streamsOpen(0)
	r.want("GET", PathEvents+"?follow=false", "", 200)
}

func TestAPanicEndsOnlyItsRequest(t *testing.T) {
	r := newFixture(t, Options{})
	r.server.routes = slices.Insert(r.server.routes, 0,
		route{path: "/early", get: needs(access.Read, func(*call) error { panic("oops") })},
		route{path: "/late", get: needs(access.Read, func(c *call) error {
			return errors.Join(c.acquireStream(), c.stream(rawContent, "\n", func(*stream) error { panic("oops") }))
		})})
	r.want("GET", "/early", "", 500, "a bug in Troupe", "oops")
	if _, err := io.ReadAll(r.open("GET", "/late", "").Body); err == nil {
		t.Error("an answer that was cut short looks whole")
	}
	r.streamsOpen(0)
	r.want("GET", "/metrics", "", 200, `troupe_panics_total{part="http"} 2`)
	r.server.panics.Store(0)
}

func TestABlockingQueryWaitsForItsOwnObject(t *testing.T) {
	r := newFixture(t, Options{})
	r.submit(script{id: "a", job: quick, run: idle})
	r.shows("/v1/job/a/deployment", "successful")
	_, first, err := r.Jobs().Info("a", nil)
	r.ok(err)
	equal(t, "KnownLeader", first.KnownLeader, true)

	const wait = 50 * time.Millisecond
	began := time.Now()
	_, again, err := r.Jobs().Info("a", &nomad.QueryOptions{WaitIndex: first.LastIndex, WaitTime: wait})
	r.ok(err)
	if time.Since(began) < wait || again.LastIndex != first.LastIndex {
		t.Errorf("without a change it came back after %s with index %d, from %d", time.Since(began), again.LastIndex, first.LastIndex)
	}

	stopped := make(chan bool)
	go func() {
		job, meta, err := r.Jobs().Info("a", &nomad.QueryOptions{WaitIndex: first.LastIndex})
		stopped <- err == nil && *job.Stop && meta.LastIndex > first.LastIndex
	}()
	r.streamsOpen(1)
	r.start(script{id: "b", run: idle})
	r.want("DELETE", "/v1/job/a", "", 200)
	equal(t, "woken by the stop of its job and not before", <-stopped, true)
}

func TestABlockingListWakesWhenAnItemGoes(t *testing.T) {
	r := newFixture(t, Options{})
	r.want("PUT", "/v1/var/a", `{"Items": {"k": "v"}}`, 200)
	_, meta, err := r.Variables().List(nil)
	r.ok(err)
	left := make(chan string)
	go func() {
		list, _, err := r.Variables().List(&nomad.QueryOptions{WaitIndex: meta.LastIndex})
		left <- fmt.Sprint(list, err)
	}()
	r.streamsOpen(1)
	r.want("DELETE", "/v1/var/a", "", 204)
	equal(t, "the list", <-left, "[] <nil>")
}

func TestPagesCoverAListOnce(t *testing.T) {
	r := newFixture(t, Options{})
	for _, id := range []string{"c", "a", "e", "b", "d"} {
		r.submit(script{id: id, group: "count = 0", run: idle})
	}
	for reverse, want := range map[bool]string{false: "ab cd e ", true: "de bc a "} { // The client sorts each page.
		got := ""
		for query := (&nomad.QueryOptions{PerPage: 2, Reverse: reverse}); ; {
			jobs, meta, err := r.Jobs().List(query)
			r.ok(err)
			got += strings.Join(mapSlice(jobs, func(j *nomad.JobListStub) string { return j.ID }), "") + " "
			if query.NextToken = meta.NextToken; meta.NextToken == "" {
				break
			}
		}
		equal(t, "pages", got, want)
	}
}

func TestAVariableConflictShowsThePresentOne(t *testing.T) {
	r := newFixture(t, Options{})
	saved, _, err := r.Variables().CheckedCreate(&nomad.Variable{Path: "app/db", Items: nomad.VariableItems{"k": "one"}}, nil)
	r.ok(err)
	_, _, createErr := r.Variables().CheckedCreate(&nomad.Variable{Path: "app/db", Items: nomad.VariableItems{"k": "two"}}, nil)
	_, deleteErr := r.Variables().CheckedDelete("app/db", saved.ModifyIndex+1, nil)
	for _, err := range []error{createErr, deleteErr} {
		conflict, ok := errors.AsType[nomad.ErrCASConflict](err)
		if !ok || conflict.Conflict.ModifyIndex != saved.ModifyIndex {
			t.Errorf("got %v, want a conflict with index %d", err, saved.ModifyIndex)
		}
	}
	r.want("GET", "/v1/var/app/db", "", 200, `"k":"one"`)
	r.want("GET", "/v1/var/app/db?namespace=other", "", 404)
	if list := r.want("GET", "/v1/vars?prefix=app", "", 200, "app/db"); strings.Contains(list, "one") {
		t.Errorf("the list has the items: %s", list)
	}
}
