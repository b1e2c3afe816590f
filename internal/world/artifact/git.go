package artifact

import (
	"cmp"
	"context"
	"encoding/base64"
	"errors"
	"io"
	"maps"
	"net/url"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	getter "github.com/hashicorp/go-getter/v2"

	"github.com/troupe/troupe/internal/sys/allocdir"
	"github.com/troupe/troupe/internal/text/lazy"
)

// gitGetter runs git itself, because go-getter would give git the whole environment and
// put the login on its command line. It validates each request, because a checksum file
// may name a repository too.
type gitGetter struct {
	*getter.GitGetter // only for its detection of repository addresses
	config            Config
	scratch           string // a private directory whose size is watched
}

// gitOptions are the options in a source's query.
type gitOptions struct {
	ref    string
	depth  []string // as arguments; none for the whole history
	sshKey []byte
}

func parseGitOptions(query url.Values) (o gitOptions, err error) {
	for _, name := range slices.Sorted(maps.Keys(query)) {
		switch value := query.Get(name); name {
		case "ref":
			if o.ref = value; strings.HasPrefix(value, "-") { // git would take it for an option
				return o, permanentf("the ref %q must not start with -", value)
			}
		case "depth":
			if n, err := strconv.Atoi(cmp.Or(value, "0")); err != nil {
				return o, permanentf("the depth %q is not a number", value)
			} else if n > 0 {
				o.depth = []string{"--depth", strconv.Itoa(n)}
			}
		case "sshkey":
			if o.sshKey, err = base64.StdEncoding.DecodeString(value); err != nil {
				return o, permanentf("sshkey must be a private key in base64")
			}
		default: // It could be a credential, and would be on git's command line.
			return o, permanentf("a repository has no option %q; there are ref, depth and sshkey", name)
		}
	}
	return o, nil
}

func (g gitGetter) Get(ctx context.Context, r *getter.Request) error {
	from := *r.URL()
	if !isRemote(&from) {
		return permanentf("a repository must be on a server")
	}
	options, err := parseGitOptions(from.Query())
	if err != nil {
		return err
	}
	from.RawQuery = ""
	home, err := os.MkdirTemp(g.scratch, "home")
	if err != nil {
		return err
	}
	defer os.RemoveAll(home)
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	git, err := g.config.newGit(ctx, home)
	if err != nil {
		return err
	}
	if err := git.admit(ctx, &from); err != nil {
		return err
	}
	address, err := git.extractLogin(from)
	if err != nil {
		return err
	}
	if len(options.sshKey) > 0 {
		file := filepath.Join(home, "sshkey")
		if err := os.WriteFile(file, options.sshKey, 0o600); err != nil {
			return err
		}
		git.useKey(file)
	}
	return git.clone(ctx, address, r.Dst, options)
}

func (g *git) clone(ctx context.Context, address, dir string, o gitOptions) error {
	clone := func(more ...string) error {
		return g.run(ctx, "", slices.Concat([]string{"clone", "--quiet"}, o.depth, more, []string{"--", address, dir})...)
	}
	var err error
	if o.depth == nil || o.ref == "" {
		err = clone()
	} else if err = clone("--branch", o.ref); err != nil && strings.Contains(err.Error(), "not found in upstream") {
		err = clone() // A shallow clone has one branch, and the ref names neither a branch nor a tag.
	}
	if err != nil {
		return err
	}
	if o.ref != "" {
		err := g.run(ctx, dir, "checkout", "--quiet", o.ref, "--")
		if err != nil && o.depth != nil { // It may lie beyond the depth.
			if err = g.run(ctx, dir, slices.Concat([]string{"fetch", "--quiet"}, o.depth, []string{"origin", o.ref})...); err == nil {
				err = g.run(ctx, dir, "checkout", "--quiet", "FETCH_HEAD", "--")
			}
		}
		if err != nil {
			return err
		}
	}
	g.env = append(g.env, serverProtocols)
	return g.cloneSubmodules(ctx, dir, o.depth)
}

// cloneSubmodules goes down one level at a time, so that each address is admitted before git uses it.
func (g *git) cloneSubmodules(ctx context.Context, dir string, depth []string) error {
	if _, err := os.Lstat(filepath.Join(dir, ".gitmodules")); err != nil {
		return allocdir.IgnoreNotExist(err)
	}
	if err := g.run(ctx, dir, "submodule", "--quiet", "init"); err != nil {
		return err
	}
	addresses, err := g.settings(ctx, dir, `^submodule\..*\.url$`)
	if err != nil {
		return err
	}
	for _, address := range addresses {
		if m := submoduleSCPForm().FindStringSubmatch(address.value); m != nil {
			address.value = "ssh://" + m[1]
		}
		u, err := url.Parse(address.value)
		if err != nil || !isRemote(u) {
			return permanentf("%s is not the http, https, ssh or git address of a server", address.key)
		}
		if err := g.admit(ctx, u); err != nil {
			return err
		}
	}
	if err := g.run(ctx, dir, slices.Concat([]string{"submodule", "--quiet", "update"}, depth)...); err != nil {
		return err
	}
	listing, err := g.output(ctx, dir, "submodule", "--quiet", "foreach", `printf '%s\0' "$sm_path"`)
	for _, inner := range splitAtNUL(listing) {
		if err == nil {
			err = g.cloneSubmodules(ctx, filepath.Join(dir, inner), depth)
		}
	}
	return err
}

var (
	submoduleSCPForm = lazy.Regexp(`^(?:[\w.+-]+@)?([\w.-]+):(?:[^:/]|/[^/])`)
	plainHost        = lazy.Regexp(`^\w[\w.-]*$|^[[:xdigit:]:.]+(%\w+)?$`)
)

// admit checks a server that git reaches without the gate, and prepares ssh for it.
func (g *git) admit(ctx context.Context, server *url.URL) error {
	if server.Scheme == "http" || server.Scheme == "https" {
		return nil
	}
	// git decodes an address before it splits it, and takes the host from any brackets that follow an @.
	text, _ := url.PathUnescape(server.String())
	host := server.Hostname()
	if !plainHost().MatchString(host) || strings.ContainsAny(server.User.Username(), "/[]") || strings.Contains(strings.Replace(text, "["+host+"]", "", 1), "@[") ||
		server.RawQuery != "" || server.Fragment != "" {
		return permanentf("%q does not name a server plainly", server.Redacted())
	}
	if err := g.guard.Check(ctx, host); err != nil || server.Scheme != "ssh" || g.sshConfig == "" {
		return err
	}
	return g.copyHostKeySettings(ctx, host)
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
		return permanentf("%s is not a file inside the repository", name)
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
