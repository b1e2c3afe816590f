package artifact

import (
	"net/http"
	"net/url"
	"path/filepath"
	"slices"
	"strings"

	getter "github.com/hashicorp/go-getter/v2"

	"github.com/troupe/troupe/internal/job/interp"
	"github.com/troupe/troupe/internal/state/secret"
	"github.com/troupe/troupe/internal/text/lazy"
	"github.com/troupe/troupe/messages"
)

// source is where an artifact comes from, with its credentials in the clear.
type source struct {
	git      bool
	url      *url.URL // with the options in its query
	subdir   string   // the part to keep, given after //; it may be a pattern
	header   http.Header
	insecure bool
}

var (
	scpForm    = lazy.Regexp(`^(\w[\w.-]*@\w[\w.-]*):/?(.+)$`)
	hostedForm = lazy.Regexp(`^(github\.com|gitlab\.com|bitbucket\.org)(/[^/?]+/[^/?]+?)(?:\.git)?(?:/+([^?]*))?(\?.*)?$`)
)

// parseSource expands the short forms of a git address, and refuses any source that
// is not on a server.
func parseSource(a messages.Artifact, credentials *credentials) (source, error) {
	text := credentials.reveal(a.Source)
	forced := ""
	if prefix, rest, ok := strings.Cut(text, "::"); ok && !strings.ContainsAny(prefix, ":/") {
		forced, text = prefix, rest
	}
	if m := scpForm().FindStringSubmatch(text); m != nil {
		forced, text = "git", "ssh://"+m[1]+"/"+m[2]
	} else if m := hostedForm().FindStringSubmatch(text); m != nil {
		forced, text = "git", strings.TrimSuffix("https://"+m[1]+m[2]+".git//"+m[3], "//")+m[4]
	}
	text, subdir := getter.SourceDirSubdir(text)
	if subdir != "" && !filepath.IsLocal(subdir) {
		return source{}, permanentf("the subdirectory %s leads outside the artifact", subdir)
	}
	u, err := url.Parse(text)
	if err != nil {
		return source{}, permanentf("the source is not a URL")
	}
	s := source{git: forced == "git" || u.Scheme == "git" || u.Scheme == "ssh", url: u, subdir: subdir, header: http.Header{}, insecure: a.Insecure}
	if !slices.Contains([]string{"", "git", "http", "https"}, forced) || !isRemote(u) {
		return source{}, permanentf("only http://, https:// and git:: addresses of a server are supported")
	}
	if len(a.Options) > 0 {
		query := u.Query()
		for name, value := range a.Options {
			query.Set(name, credentials.reveal(value))
		}
		u.RawQuery = query.Encode()
	}
	for name, value := range a.Headers {
		s.header.Set(name, credentials.reveal(value))
	}
	return s, nil
}

func isRemote(u *url.URL) bool {
	return slices.Contains([]string{"http", "https", "ssh", "git"}, u.Scheme) && u.Hostname() != "" && !strings.HasPrefix(u.Host, "-")
}

// credentials remembers the values that it has revealed, so that it can redact even the
// short and the URL-encoded ones from an error.
type credentials struct {
	secrets  *secret.Store
	ofTask   interp.Lookup // may be nil
	revealed []string
}

func (c *credentials) reveal(text string) string {
	return interp.Lookup(func(name string) (string, bool) {
		value, ok := c.secrets.Lookup(name)
		if !ok && c.ofTask != nil {
			value, ok = c.ofTask(name)
		}
		if value != "" {
			c.revealed = append(c.revealed, value, url.QueryEscape(value), url.PathEscape(value))
		}
		return value, ok
	}).Text(text)
}

var (
	userInfo = lazy.Regexp(`://[^/\s]*@`)
	urlQuery = lazy.Regexp(`(://[^\s?"']*)\?[^\s"']*[^\s"':]`)
)

func (c *credentials) redact(text string) string {
	slices.SortFunc(c.revealed, func(a, b string) int { return len(b) - len(a) })
	for _, value := range c.revealed {
		text = strings.ReplaceAll(text, value, "[redacted]")
	}
	text = urlQuery().ReplaceAllString(userInfo().ReplaceAllString(text, "://"), "$1")
	return strings.Join(strings.Fields(c.secrets.Redact(text)), " ")
}
