package artifact

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"net/http"
	"net/url"
	"os"
	"path"
	"path/filepath"
	"strings"
	"time"

	getter "github.com/hashicorp/go-getter/v2"
)

// measureEvery is how often a clone's size is measured, as git has no limit of its own.
const measureEvery = time.Second

func (c Config) download(ctx context.Context, from source, mode getter.Mode, staged string) error {
	ctx, abort := context.WithCancelCause(ctx)
	defer abort(nil)
	transport := &http.Transport{
		DialContext:         (&net.Dialer{Timeout: 30 * time.Second}).DialContext,
		TLSClientConfig:     &tls.Config{InsecureSkipVerify: from.insecure},
		TLSHandshakeTimeout: 30 * time.Second,
		DisableKeepAlives:   true,
		DisableCompression:  true, // a checksum is of the file as the server has it
	}
	client := getter.Client{
		Getters: []getter.Getter{&getter.HttpGetter{
			Client:                &http.Client{Transport: fetcher{transport, from, c, abort}},
			XTerraformGetDisabled: true,
			DoNotCheckHeadFirst:   true,
		}},
		Decompressors:   map[string]getter.Decompressor{}, // see get
		DisableSymlinks: true,
	}
	if from.git {
		client.Getters = append([]getter.Getter{gitGetter{new(getter.GitGetter), filepath.Dir(staged)}}, client.Getters...)
		go c.watchSize(ctx, filepath.Dir(staged), abort)
	}
	err := c.get(ctx, &client, from, mode, staged)
	switch {
	case ctx.Err() != nil:
		return context.Cause(ctx)
	case err == nil:
		return nil
	case strings.Contains(err.Error(), "contains too many files"):
		return c.tooMany()
	case strings.Contains(err.Error(), "larger than limit"):
		return c.tooLarge()
	case strings.Contains(err.Error(), "contains '..'"):
		return refusal{err}
	}
	return err
}

// get fetches an archive or a list of checksums to a file beside staged. Left to
// itself, go-getter would put them in TMPDIR, where a crash leaves them for good.
func (c Config) get(ctx context.Context, client *getter.Client, from source, mode getter.Mode, staged string) error {
	const umask = 0o022
	fetch := func(address string, mode getter.Mode, to string) error {
		_, err := client.Get(ctx, &getter.Request{Src: address, Dst: to, GetMode: mode, Umask: umask})
		return err
	}
	// unpack is fetch, but for an address that names an archive.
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
		return decompressor.Decompress(to, archive, mode != getter.ModeFile, umask)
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

// decompressorFor goes by an address's archive option, or else by its longest known suffix.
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
	return refuse("it is larger than %d bytes (artifact.max_size)", c.MaxSize)
}

func (c Config) tooMany() error {
	return refuse("it has more than %d files (artifact.max_files)", c.MaxFiles)
}

func (c Config) watchSize(ctx context.Context, dir string, abort context.CancelCauseFunc) {
	for ticks := time.Tick(measureEvery); ; {
		select {
		case <-ctx.Done():
			return
		case <-ticks:
		}
		if err := c.measure(dir); err != nil {
			abort(err)
		}
	}
}

// measure refuses a tree that is over a limit. The tree may be changing.
func (c Config) measure(dir string) error {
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

// fetcher bounds each answer, and sends the job's headers to the source's server
// alone, wherever a redirect or a checksum file leads.
type fetcher struct {
	transport http.RoundTripper
	from      source
	config    Config
	abort     context.CancelCauseFunc
}

func (f fetcher) RoundTrip(r *http.Request) (*http.Response, error) {
	r = r.Clone(r.Context())
	r.Header.Del("Referer") // After a redirect it holds the source's query.
	if r.URL.Host == f.from.url.Host && (r.URL.Scheme == "https" || f.from.url.Scheme == "http") {
		for name, values := range f.from.header {
			r.Header[name] = values
		}
	}
	resp, err := f.transport.RoundTrip(r)
	if err == nil {
		resp.Body = boundedBody{http.MaxBytesReader(nil, resp.Body, f.config.MaxSize), f}
	}
	return resp, err
}

type boundedBody struct {
	io.ReadCloser
	fetcher fetcher
}

func (b boundedBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	if _, over := errors.AsType[*http.MaxBytesError](err); over {
		b.fetcher.abort(b.fetcher.config.tooLarge())
	}
	return n, err
}
