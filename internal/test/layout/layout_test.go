// Package layout_test holds the tree to the layers that docs/architecture.md describes.
package layout_test

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/tools/go/packages"

	"github.com/troupe/troupe/internal/test/testenv"
)

const module = "github.com/troupe/troupe"

// layers says what each folder may import, besides the packages in it and messages. A
// name stands for a package and all below it, and the longest name that matches a package
// is its layer. "." is the root package alone.
var layers = map[string]string{
	"messages":         "",
	"driver":           "",
	"internal/text":    "",
	"internal/version": "",
	"internal/sys":     "driver",
	"internal/engine":  "internal/version",
	"internal/job":     "internal/text internal/engine/codec",
	"internal/state":   "internal/sys internal/engine/codec internal/engine/loop internal/job/interp",

	// The actors and the world never import each other. The model of the world imports neither.
	"actors":             "internal/engine/loop internal/engine/codec internal/job/interp internal/job/taskenv internal/job/consulrules internal/job/waits",
	"internal/world":     "driver internal/text internal/sys internal/state internal/job internal/engine/codec internal/engine/loop",
	"internal/sim/model": "internal/job internal/engine/codec",
	"internal/sim/trial": "internal/sim/model internal/job internal/text internal/world/template/renderer",
	"internal/sim/check": "internal/sim/model internal/job internal/engine",

	// A backend joins the actors to a world.
	"internal/engine/backend": "internal/engine internal/state",
	"internal/live":           "actors driver internal/world internal/engine internal/state internal/sys internal/job internal/version",
	"internal/sim":            "actors internal/engine internal/job/taskenv internal/job/waits internal/world/drivers",

	"jobspec": "internal/job internal/text internal/sys/linklocal internal/world/drivers internal/world/template/renderer",
	".":       "actors/job/scheduler driver jobspec internal/live internal/world internal/engine internal/state internal/sys internal/job",
	"sim":     ". actors jobspec internal/sim internal/engine internal/state",

	// The daemon and its commands reach a node only through the root package.
	"internal/agent": ". driver jobspec internal/engine/timeline internal/job internal/sys internal/text internal/version internal/world/keeper internal/world/host",
	"internal/cli":   ". actors driver jobspec sim internal/agent internal/engine internal/job internal/sys internal/text internal/version",
	"cmd":            ". internal/cli internal/world/keeper",
	"examples":       ". driver jobspec sim",
}

// unchecked are the folders of test support, which may import anything. No layer may import them.
var unchecked = []string{"internal/test", "e2e", "bench"}

func within(pkg, folder string) bool { return pkg == folder || strings.HasPrefix(pkg, folder+"/") }

func layerOf(pkg string) (layer string) {
	for folder := range layers {
		if within(pkg, folder) && len(folder) > len(layer) {
			layer = folder
		}
	}
	return layer
}

func relative(importPath string) (pkg string, ours bool) {
	rest, ours := strings.CutPrefix(importPath, module)
	return filepath.Join(".", rest), ours
}

func TestImportsPointOneWay(t *testing.T) {
	loaded, err := packages.Load(&packages.Config{Mode: packages.NeedName | packages.NeedImports | packages.NeedFiles}, module+"/...")
	if err != nil || len(loaded) < 50 {
		t.Fatalf("%d packages were loaded: %v", len(loaded), err)
	}
	for _, p := range loaded {
		pkg, _ := relative(p.PkgPath)
		// The test cache knows only of the files that this process has looked at.
		_, _ = os.ReadDir(p.Dir)
		if slices.ContainsFunc(unchecked, func(folder string) bool { return within(pkg, folder) }) {
			continue
		}
		layer := layerOf(pkg)
		if layer == "" {
			t.Errorf("%s is in no layer", pkg)
			continue
		}
		allowed := append(strings.Fields(layers[layer]), layer, "messages")
		for importPath := range p.Imports {
			imported, ours := relative(importPath)
			if ours && !slices.ContainsFunc(allowed, func(folder string) bool { return within(imported, folder) }) {
				t.Errorf("%s imports %s, but %s may import only: %s", pkg, imported, layer, strings.Join(allowed, ", "))
			}
		}
	}
}

func TestInternalHasFewFolders(t *testing.T) {
	const most = 14
	folders, err := os.ReadDir(filepath.Join(testenv.Root(t), "internal"))
	if err != nil || len(folders) > most {
		t.Errorf("internal has %d folders, and may have %d: %v", len(folders), most, err)
	}
}
