package variables

import (
	"errors"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/troupe/troupe/internal/state/store"
	"github.com/troupe/troupe/messages"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func open(t *testing.T) (*Store, *store.Store) {
	disk := must(must(store.Inspect(filepath.Join(t.TempDir(), "state.db"))).Open())
	t.Cleanup(func() { disk.Close() })
	return must(Open(disk)), disk
}

func TestCheckAndSetAndIndexSurviveReopening(t *testing.T) {
	s, disk := open(t)
	items := map[string]string{"k": "v"}
	woken := make(chan uint64)
	go func() { woken <- s.Wait(t.Context(), 1) }()
	first := must(s.Put("", "a/b", items, new(uint64)))
	if index := <-woken; index != first.ModifyIndex {
		t.Errorf("woken at %d, not at %d", index, first.ModifyIndex)
	}
	current, err := s.Put("default", "a/b", items, new(uint64))
	if !errors.Is(err, ErrConflict) || current.ModifyIndex != first.ModifyIndex {
		t.Errorf("creating it twice: %v", err)
	}
	if same := must(s.Put("", "a/b", items, nil)); same.ModifyIndex != first.ModifyIndex {
		t.Error("equal items moved the index")
	}
	second := must(s.Put("", "a/b", map[string]string{"k": "w"}, &first.ModifyIndex))
	if second.CreateIndex != first.CreateIndex || second.CreateTime != first.CreateTime || s.Delete("", "a/b", &first.ModifyIndex) == nil {
		t.Errorf("%+v then %+v", first, second)
	}
	must(s.Put("other", "a/b", items, nil))
	must(s.Put("", "a/gone", items, nil))
	if err := s.Delete("", "a/gone", nil); err != nil {
		t.Fatal(err)
	}

	again := must(Open(disk))
	if v, _ := again.Get("", "a/b"); v.Items["k"] != "w" || again.Index() != s.Index() {
		t.Errorf("reopened: %+v at %d, not %d", v, again.Index(), s.Index())
	}
	if own, all := again.List("", "a/"), again.List(AllNamespaces, ""); len(own) != 1 || own[0].Items != nil || len(all) != 2 {
		t.Errorf("listed %+v and %+v", own, all)
	}
}

func TestBadVariablesAreRefused(t *testing.T) {
	s, _ := open(t)
	ok := map[string]string{"k": "v"}
	for path, items := range map[string]map[string]string{
		"": ok, "a b": ok, "a//b": ok, "a/../b": ok, "nomad": ok, "nomad/x": ok, strings.Repeat("a", 129): ok,
		"empty": nil, "unnamed": {"": "v"}, "large": {"k": strings.Repeat("v", MaxSize)},
	} {
		if _, err := s.Put("", path, items, nil); !errors.Is(err, ErrInvalid) {
			t.Errorf("%q: %v", path, err)
		}
	}
}

func TestTaskReadsOnlyItsOwnPathsAndGrants(t *testing.T) {
	r := Reader{Job: messages.JobKey{Namespace: "default", ID: "web"}, Group: "g", Task: "t", Grants: []Grant{
		{Job: "w*", Paths: []string{"shared/*"}}, {Job: "db", Paths: []string{"*"}}, {Namespace: "prod", Job: "*", Paths: []string{"*"}},
	}}
	for path, want := range map[string]bool{
		"nomad/jobs": true, "nomad/jobs/web": true, "nomad/jobs/web/g": true, "nomad/jobs/web/g/t": true, "shared/a/b": true,
		"nomad/jobs/web2": false, "nomad/jobs/web/h": false, "nomad/jobs/web/g/u": false, "private": false,
	} {
		if r.CanRead("default", path) != want || r.CanRead("prod", path) {
			t.Errorf("%s: want %t, and only in the job's namespace", path, want)
		}
	}
}

func TestChoiceOutlivesOtherInstances(t *testing.T) {
	all := []Instance{{ID: "a"}, {ID: "b"}, {ID: "c"}, {ID: "d"}}
	chosen := map[string]bool{}
	for key := range strings.SplitSeq("abcdefghij", "") {
		ranked := Choose(all, 9, key)
		fewer := slices.DeleteFunc(slices.Clone(all), func(i Instance) bool { return i.ID == ranked[3].ID })
		if got := Choose(fewer, 1, key); len(got) != 1 || got[0].ID != ranked[0].ID {
			t.Errorf("key %s moved from %s to %v", key, ranked[0].ID, got)
		}
		chosen[ranked[0].ID] = true
	}
	if len(chosen) < 2 {
		t.Error("every key chose the same instance")
	}
}
