package artifact

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"net"
	"net/http"
	"net/url"
	"os"
	"path"
	"path/filepath"
	"strings"
	"time"

	getter "github.com/hashicorp/go-getter/v2"
	"golang.org/x/net/http/httpproxy"

	"github.com/troupe/troupe/driver"
	"github.com/troupe/troupe/internal/sys/linklocal"
	"github.com/troupe/troupe/internal/sys/wait"
)

// checkSizeEvery is how often a clone's size is measured, as git has no limit of its own.
const checkSizeEvery = time.Second

func (c Config) download(ctx context.Context, from source, mode getter.Mode, staged string) error {
	ctx, abort := context.WithCancelCause(ctx)
	defer abort(nil)
	transport := &http.Transport{
		TLSClientConfig:     &tls.Config{InsecureSkipVerify: from.insecure},
		TLSHandshakeTimeout: 30 * time.Second,
		DisableKeepAlives:   true,
		DisableCompression:  true, // a checksum covers the file as the server stores it
	}
	client := getter.Client{
		Getters: []getter.Getter{&getter.HttpGetter{
			Client:                &http.Client{Transport: roundTripper{transport, c.LinkLocal, from, c.MaxSize}},
			XTerraformGetDisabled: true,
			DoNotCheckHeadFirst:   true,
		}},
		Decompressors:   map[string]getter.Decompressor{}, // see get
		DisableSymlinks: true,
	}
	if from.git {
		client.Getters = append([]getter.Getter{gitGetter{new(getter.GitGetter), c, filepath.Dir(staged)}}, client.Getters...)
		go c.watchSize(ctx, filepath.Dir(staged), abort)
	}
	err := c.get(ctx, &client, from, mode, staged)
	switch {
	case ctx.Err() != nil:
		return context.Cause(ctx)
	case err == nil:
		return nil
	case errors.As(err, new(*http.MaxBytesError)):
		return c.tooLarge()
	case strings.Contains(err.Error(), linklocal.Consent):
		return driver.Fatal(err)
	}
	return err
}

// get downloads and unpacks a source. It puts an archive or a checksum file beside staged,
// because go-getter would put them in TMPDIR, where a crash would leave them forever.
func (c Config) get(ctx context.Context, client *getter.Client, from source, mode getter.Mode, staged string) error {
	const umask = 0o022
	fetch := func(address string, mode getter.Mode, to string) error {
		_, err := client.Get(ctx, &getter.Request{Src: address, Dst: to, GetMode: mode, Umask: umask})
		if err != nil {
			return err
		}
		return setPlainModes(to)
	}
	// unpack is fetch that also extracts the download if the address names an archive.
	unpack := func(address string, mode getter.Mode, to string) error {
		decompressor := c.decompressorFor(address)
		if decompressor == nil {
			return fetch(address, mode, to)
		}
		archive := to + ".archive"
		defer os.Remove(archive)
		if err := fetch(address, getter.ModeFile, archive); err != nil {
			return err
		}
		err := decompressor.Decompress(to, archive, mode != getter.ModeFile, umask)
		if _, hasModes := decompressor.(unpacker); err != nil || hasModes {
			return err
		}
		return setPlainModes(to)
	}

	address, query := *from.url, from.url.Query()
	if list, ok := strings.CutPrefix(query.Get("checksum"), "file:"); ok {
		sum, err := "", unpack(list, getter.ModeFile, staged+".sums")
		if err == nil {
			sum, err = findChecksum(staged+".sums", address.Path)
		}
		if err != nil {
			return fmt.Errorf("the checksum file %s: %w", list, err)
		}
		query.Set("checksum", sum)
		address.RawQuery = query.Encode()
	}
	if from.git {
		return unpack("git::"+address.String(), mode, staged)
	}
	return unpack(address.String(), mode, staged)
}

// decompressorFor chooses by an address's archive option, or else by its longest known suffix.
func (c Config) decompressorFor(address string) getter.Decompressor {
	u, err := url.Parse(strings.TrimPrefix(address, "git::"))
	if err != nil {
		return nil
	}
	all := c.decompressors()
	if name := u.Query().Get("archive"); name != "" {
		return all[name]
	}
	for _, suffix, ok := strings.Cut(path.Base(u.Path), "."); ok; _, suffix, ok = strings.Cut(suffix, ".") {
		if all[suffix] != nil {
			return all[suffix]
		}
	}
	return nil
}

func (c Config) tooLarge() error {
	return permanentf("it is larger than %d bytes (artifact.max_size)", c.MaxSize)
}

func (c Config) tooMany() error {
	return permanentf("it has more than %d files (artifact.max_files)", c.MaxFiles)
}

func (c Config) watchSize(ctx context.Context, dir string, abort context.CancelCauseFunc) {
	for ticks := time.Tick(checkSizeEvery); wait.For(ctx, ticks) == nil; {
		if err := c.checkSize(dir); err != nil {
			abort(err)
		}
	}
}

// checkSize refuses a tree that is over a limit. The tree may be changing.
func (c Config) checkSize(dir string) error {
	size, files := int64(0), -1 // dir itself is not counted
	return filepath.WalkDir(dir, func(_ string, entry fs.DirEntry, err error) error {
		if err != nil {
			return nil
		}
		if info, err := entry.Info(); err == nil && info.Mode().IsRegular() {
			size += info.Size()
		}
		if files++; files > c.MaxFiles {
			return c.tooMany()
		}
		if size > c.MaxSize {
			return c.tooLarge()
		}
		return nil
	})
}

// roundTripper limits the size of each response, and sends the job's headers only to the
// source's own server, wherever a redirect or a checksum file leads.
type roundTripper struct {
	transport *http.Transport
	guard     linklocal.Guard
	from      source
	maxSize   int64
}

func (f roundTripper) RoundTrip(r *http.Request) (*http.Response, error) {
	r = r.Clone(r.Context())
	r.Header.Del("Referer") // After a redirect it holds the source's query.
	if r.URL.Host == f.from.url.Host && (r.URL.Scheme == "https" || f.from.url.Scheme == "http") {
		maps.Copy(r.Header, f.from.header)
	}
	transport := f.transport.Clone()
	proxy, err := httpproxy.FromEnvironment().ProxyFunc()(r.URL)
	if err == nil {
		err = route(r.Context(), transport, f.guard, proxy, r.URL)
	}
	if err != nil {
		return nil, err
	}
	resp, err := transport.RoundTrip(r)
	if err == nil {
		resp.Body = http.MaxBytesReader(nil, resp.Body, f.maxSize)
	}
	return resp, err
}

// route leads a transport to target, through the operator's proxy unless that is nil. A proxy does
// the dialling, so the guard then checks the target's name.
func route(ctx context.Context, transport *http.Transport, guard linklocal.Guard, proxy, target *url.URL) error {
	if proxy == nil {
		transport.DialContext = guard.DialContext
		return nil
	}
	transport.Proxy, transport.DialContext = http.ProxyURL(proxy), (&net.Dialer{Timeout: 30 * time.Second}).DialContext
	return guard.Check(ctx, target.Hostname())
}
