package artifact

import (
	"bytes"
	"context"
	"errors"
	"io"
	"io/fs"
	"net/url"
	"os"
	"path"
	"path/filepath"
	"strings"

	getter "github.com/hashicorp/go-getter/v2"
)

// gitGetter guards go-getter's. It judges each request, as a checksum file may name a repository too.
type gitGetter struct {
	*getter.GitGetter
	scratch string // a private directory whose size is watched
}

func (g gitGetter) Get(ctx context.Context, r *getter.Request) error {
	from := *r.URL()
	if !remote(&from) {
		return refuse("a repository must be on a server")
	}
	if ref := from.Query().Get("ref"); strings.HasPrefix(ref, "-") { // git would take it for an option
		return refuse("the ref %q must not start with -", ref)
	}
	if err := g.GitGetter.Get(ctx, r); err != nil {
		return err
	}
	return forgetLogin(r.Dst, from)
}

// forgetLogin takes the credentials out of the addresses that a clone and its submodules keep.
func forgetLogin(clone string, from url.URL) error {
	if from.User == nil || !strings.HasPrefix(from.Scheme, "http") {
		return nil
	}
	login := []byte("://" + from.User.String() + "@")
	return filepath.WalkDir(filepath.Join(clone, ".git"), func(file string, entry fs.DirEntry, err error) error {
		if err != nil || entry.Name() != "config" || !entry.Type().IsRegular() {
			return err
		}
		config, err := os.ReadFile(file)
		if err != nil {
			return err
		}
		return os.WriteFile(file, bytes.ReplaceAll(config, login, []byte("://")), 0o644)
	})
}

// GetFile replaces go-getter's, which follows a link in the repository to any file of the host.
func (g gitGetter) GetFile(ctx context.Context, r *getter.Request) error {
	dir, err := os.MkdirTemp(g.scratch, "clone")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	name, whole := path.Base(r.URL().Path), *r
	whole.Dst, whole.URL().Path = filepath.Join(dir, "repository"), path.Dir(r.URL().Path)
	if err := g.Get(ctx, &whole); err != nil {
		return err
	}
	in, err := os.OpenInRoot(whole.Dst, name)
	if err != nil {
		return refuse("%s is not a file inside the repository", name)
	}
	defer in.Close()
	if err := os.MkdirAll(filepath.Dir(r.Dst), 0o755); err != nil {
		return err
	}
	out, err := os.OpenFile(r.Dst, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o644)
	if err != nil {
		return err
	}
	_, err = io.Copy(out, in)
	return errors.Join(err, out.Close())
}
