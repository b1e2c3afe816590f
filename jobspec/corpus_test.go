package jobspec_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/troupe/troupe/jobspec"
	"github.com/troupe/troupe/messages"
)

// corpus holds public job files, which cannot be part of this project.
const corpus = "../../shared/jobs"

const extension = ".nomad.hcl"

func corpusFiles(t testing.TB, folder string) []string {
	t.Helper()
	paths, _ := filepath.Glob(filepath.Join(corpus, folder, "*"+extension))
	if len(paths) == 0 {
		t.Skip("the public job files are not beside this checkout")
	}
	return paths
}

func read(t testing.TB, path string) []byte {
	t.Helper()
	content, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return content
}

// tree returns v as decoded JSON.
func tree(t testing.TB, v any) any {
	t.Helper()
	text, err := json.Marshal(v)
	if err != nil {
		t.Fatal(err)
	}
	var decoded any
	if err := json.Unmarshal(text, &decoded); err != nil {
		t.Fatal(err)
	}
	return decoded
}

// differences compares decoded JSON, in which null, zero and absent are equal.
func differences(path string, got, want any) []string {
	var found []string
	gotMap, gotIsMap := got.(map[string]any)
	wantMap, wantIsMap := want.(map[string]any)
	gotList, _ := got.([]any)
	wantList, _ := want.([]any)
	switch {
	case gotIsMap && wantIsMap:
		for key := range gotMap {
			found = append(found, differences(path+"."+key, gotMap[key], wantMap[key])...)
		}
		for key := range wantMap {
			if _, ok := gotMap[key]; !ok {
				found = append(found, differences(path+"."+key, nil, wantMap[key])...)
			}
		}
	case len(gotList) > 0 && len(gotList) == len(wantList):
		for i := range gotList {
			found = append(found, differences(fmt.Sprintf("%s[%d]", path, i), gotList[i], wantList[i])...)
		}
	case !reflect.DeepEqual(got, want) && (!isZero(got) || !isZero(want)):
		found = append(found, fmt.Sprintf("%s: got %#v, want %#v", path, got, want))
	}
	return found
}

func isZero(v any) bool {
	switch v := v.(type) {
	case map[string]any:
		return len(v) == 0
	case []any:
		return len(v) == 0
	}
	return v == nil || reflect.ValueOf(v).IsZero()
}

func TestPublicJobsParseAsOnNomad(t *testing.T) {
	for _, path := range corpusFiles(t, "") {
		t.Run(filepath.Base(path), func(t *testing.T) {
			jsonPath := strings.TrimSuffix(path, extension) + ".json"
			want := tree(t, json.RawMessage(read(t, jsonPath)))
			for _, source := range []string{path, jsonPath} {
				file, err := jobspec.ParseFile(source, jobspec.Options{})
				if err != nil {
					t.Fatal(err)
				}
				for _, d := range differences("", tree(t, map[string]any{"Job": file.Job}), want) {
					t.Errorf("%s: %s", filepath.Base(source), d)
				}
			}
		})
	}
}

func TestPublicJobsThatNomadRejectsAreRejectedOnTheSameLines(t *testing.T) {
	position := regexp.MustCompile(`(?m)^\S+\.hcl:(\d+),`)
	for _, path := range corpusFiles(t, "rejected") {
		t.Run(filepath.Base(path), func(t *testing.T) {
			_, err := jobspec.ParseFile(path, jobspec.Options{})
			problems, ok := errors.AsType[jobspec.Problems](err)
			if !ok {
				t.Fatalf("got %v, want problems", err)
			}
			var want []int
			for _, match := range position.FindAllSubmatch(read(t, strings.TrimSuffix(path, extension)+".err"), -1) {
				line, _ := strconv.Atoi(string(match[1]))
				want = append(want, line)
			}
			if len(want) == 0 { // Nomad gives no line for an unset variable; Troupe gives its declaration.
				lines := strings.Split(string(read(t, path)), "\n")
				want = []int{1 + slices.IndexFunc(lines, func(l string) bool { return strings.HasPrefix(l, "variable ") })}
			}
			for _, line := range want {
				if !slices.ContainsFunc(problems, func(p jobspec.Problem) bool { return p.File == path && p.Line == line }) {
					t.Errorf("no problem on line %d in:\n%v", line, err)
				}
			}
		})
	}
}

func TestEachGroupOfAPublicJobCompilesToTheSameTasksOnceItIsDecided(t *testing.T) {
	groups := 0
	for _, path := range corpusFiles(t, "") {
		file, err := jobspec.ParseFile(path, jobspec.Options{})
		if err != nil {
			t.Fatal(err)
		}
		whole, _ := file.Compile(jobspec.CompileOptions{})
		if whole == nil {
			continue
		}
		for _, want := range whole.Groups {
			groups++
			where := filepath.Base(path) + ", group " + want.Name
			decided, problems := file.Decided(want.Name).Compile(jobspec.CompileOptions{})
			if decided == nil || len(decided.Groups) != 1 {
				t.Errorf("%s: %v", where, problems)
				continue
			}
			for _, d := range differences("", tree(t, whatRuns(decided, decided.Groups[0])), tree(t, whatRuns(whole, want))) {
				t.Errorf("%s: %s", where, d)
			}
		}
	}
	t.Logf("%d groups", groups)
	if groups == 0 {
		t.Error("no job compiles")
	}
}

// whatRuns leaves of a job one group, in a fixed order and without what only a scheduler acts on.
func whatRuns(job *messages.Job, g messages.Group) messages.Job {
	g.Count, g.Scaling, g.Constraints, g.Reschedule = 0, nil, nil, messages.Reschedule{}
	if g.Update = (messages.Update{Health: g.Update.Health, MinHealthyTime: g.Update.MinHealthyTime, HealthyDeadline: g.Update.HealthyDeadline}); job.Type.Finite() {
		g.Update = messages.Update{}
	}
	g.Tasks = slices.SortedFunc(slices.Values(g.Tasks), func(a, b messages.Task) int { return strings.Compare(a.Name, b.Name) })
	g.Network.Ports = slices.SortedFunc(slices.Values(g.Network.Ports), func(a, b messages.Port) int {
		return strings.Compare(a.Task+"/"+a.Label, b.Task+"/"+b.Label)
	})
	return messages.Job{Key: job.Key, Name: job.Name, Type: job.Type, Meta: job.Meta, Groups: []messages.Group{g}}
}
