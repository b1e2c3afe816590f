package testenv

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"runtime"
	"strings"
	"sync"
	"testing"
)

const manifestType = "application/vnd.docker.distribution.manifest.v2+json"

// Registry is a stand-in for an image registry, on loopback.
type Registry struct {
	// Host is what the names of its images start with.
	Host string

	layer, zipped string
	contents      sync.Map // by digest, or by a manifest's path
}

// StartRegistry serves images whose entrypoint is a program. Allow, if not nil, sees each request
// first, and answers it itself if it returns false.
func StartRegistry(t testing.TB, program string, allow func(http.ResponseWriter, *http.Request) bool) *Registry {
	t.Helper()
	content, err := os.ReadFile(program)
	Check(t, err)
	var layer, zipped bytes.Buffer
	archive := tar.NewWriter(&layer)
	Check(t, archive.WriteHeader(&tar.Header{Name: "pulled", Mode: 0o755, Size: int64(len(content))}))
	_, err = archive.Write(content)
	Check(t, err)
	Check(t, archive.Close())
	w, _ := gzip.NewWriterLevel(&zipped, gzip.NoCompression)
	fmt.Fprint(w, layer.String())
	Check(t, w.Close())

	r := &Registry{layer: layer.String(), zipped: zipped.String()}
	r.contents.Store("/v2/", "{}")
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		w.Header().Set("Docker-Distribution-Api-Version", "registry/2.0")
		if allow == nil || allow(w, req) {
			r.serve(w, req.URL.Path)
		}
	}))
	t.Cleanup(server.Close)
	r.Host = server.Listener.Addr().String()
	return r
}

// Push publishes an image as NAME:TAG, and returns its whole name. It has $VERSION, and
// images of different versions have different ids.
func (r *Registry) Push(ref, version string) string {
	config := fmt.Sprintf(`{"architecture":%q,"os":"linux","config":{"Entrypoint":["/pulled"],"Env":[%q]},"rootfs":{"type":"layers","diff_ids":[%q]}}`,
		runtime.GOARCH, "VERSION="+version, digest(r.layer))
	manifest := fmt.Sprintf(`{"schemaVersion":2,"mediaType":%q,
		"config":{"mediaType":"application/vnd.docker.container.image.v1+json","size":%d,"digest":%q},
		"layers":[{"mediaType":"application/vnd.docker.image.rootfs.diff.tar.gzip","size":%d,"digest":%q}]}`,
		manifestType, len(config), digest(config), len(r.zipped), digest(r.zipped))
	for _, content := range []string{config, manifest, r.zipped} {
		r.contents.Store(digest(content), content)
	}
	r.contents.Store("/v2/"+strings.Replace(ref, ":", "/manifests/", 1), manifest)
	return r.Host + "/" + ref
}

func (r *Registry) serve(w http.ResponseWriter, path string) {
	found, ok := r.contents.Load(path[max(strings.Index(path, "sha256:"), 0):])
	if !ok {
		http.Error(w, `{"errors":[{"code":"MANIFEST_UNKNOWN","message":"manifest unknown"}]}`, http.StatusNotFound)
		return
	}
	content := found.(string)
	w.Header().Set("Content-Type", manifestType)
	w.Header().Set("Content-Length", fmt.Sprint(len(content)))
	w.Header().Set("Docker-Content-Digest", digest(content))
	fmt.Fprint(w, content)
}

func digest(content string) string { return fmt.Sprintf("sha256:%x", sha256.Sum256([]byte(content))) }

// RequireLogin answers a registry's request with a refusal unless it has this login, and reports whether it has.
func RequireLogin(w http.ResponseWriter, req *http.Request, user, password string) bool {
	gotUser, gotPassword, _ := req.BasicAuth()
	if gotUser == user && gotPassword == password {
		return true
	}
	w.Header().Set("WWW-Authenticate", `Basic realm="test"`)
	// It quotes the password, as a careless registry might.
	http.Error(w, fmt.Sprintf(`{"errors":[{"code":"UNAUTHORIZED","message":%q}]}`, "log in, and not with "+gotPassword), http.StatusUnauthorized)
	return false
}
