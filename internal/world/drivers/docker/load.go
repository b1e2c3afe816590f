package docker

import (
	"archive/tar"
	"bufio"
	"bytes"
	"compress/bzip2"
	"compress/gzip"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"slices"

	"github.com/klauspost/compress/zstd"
	"github.com/ulikunitz/xz"

	"github.com/troupe/troupe/driver"
	"github.com/troupe/troupe/internal/sys/allocdir"
	"github.com/troupe/troupe/internal/text/lazy"
)

// The files of an image archive that give names to images.
const (
	dockerIndex = "manifest.json"
	ociIndex    = "index.json"
	legacyIndex = "repositories"

	maxIndexSize = 4 * mib
)

// openArchive opens an image archive in the task's local/.
func openArchive(task *driver.Task, archive string) (*os.File, error) {
	file, err := allocdir.TaskAt(task.Dir).Open("local/" + archive)
	if err != nil {
		return nil, driver.Fatal(fmt.Errorf("load the image: %w", err))
	}
	return file, nil
}

var loadedID = lazy.Regexp(`sha256:[0-9a-f]+`)

// load loads a task's image without any name, and returns its id. With names, an archive could take
// the place of the image that another job runs, or of the helpers'.
func (d *Driver) load(ctx context.Context, task *driver.Task, c taskConfig) (string, error) {
	file, err := openArchive(task, c.Load)
	if err != nil {
		return "", err
	}
	defer file.Close()
	id, err := d.fetch(ctx, true, func() (string, error) {
		reader, writer := io.Pipe()
		copied := make(chan error, 1)
		go func() {
			err := copyUnnamed(writer, file, imageName(c.Image))
			writer.CloseWithError(err)
			copied <- err
		}()
		said, err := d.transfer(ctx, "/images/load?quiet=true", nil, reader, func(string) {})
		reader.Close()
		if bad := <-copied; bad != nil && !errors.Is(bad, io.ErrClosedPipe) {
			return "", driver.Fatal(bad)
		}
		id := loadedID().FindString(said)
		if err == nil && id == "" {
			err = fmt.Errorf("the engine did not say which image it has loaded: %q", said)
		}
		return id, err
	})
	if err != nil {
		return "", fmt.Errorf("load the image in local/%s: %w", c.Load, err)
	}
	d.noteUse(ctx, id, task.Namespace)
	return id, nil
}

// copyUnnamed copies an image archive, with indexes that list one image and give it no name.
// They go last, and the archive's own are left out at any depth, since a link can lead to the top.
func copyUnnamed(to io.Writer, from io.Reader, image string) error {
	plain, err := decompress(bufio.NewReader(from))
	if err != nil {
		return err
	}
	defer plain.Close()
	in, out, indexes := tar.NewReader(plain), tar.NewWriter(to), map[string][]byte{}
	for {
		header, err := in.Next()
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return err
		}
		switch name := path.Clean("/" + header.Name)[1:]; {
		case name == dockerIndex, name == ociIndex:
			indexes[name], err = io.ReadAll(io.LimitReader(in, maxIndexSize))
		case slices.Contains([]string{dockerIndex, ociIndex, legacyIndex}, path.Base(name)):
		default:
			if err = out.WriteHeader(header); err == nil {
				_, err = io.Copy(out, in)
			}
		}
		if err != nil {
			return err
		}
	}
	if len(indexes) == 0 {
		return errors.New("it is not an image archive; make one with docker save")
	}
	for _, name := range []string{dockerIndex, ociIndex} {
		if indexes[name] == nil {
			continue
		}
		text, err := unnamedIndex(name, indexes[name], image)
		if err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
		if err := out.WriteHeader(&tar.Header{Name: name, Mode: 0o644, Size: int64(len(text))}); err != nil {
			return err
		}
		if _, err := out.Write(text); err != nil {
			return err
		}
	}
	return out.Close()
}

// indexEntry has the fields of both kinds of index.
type indexEntry struct {
	Config   string   `json:",omitempty"`
	Layers   []string `json:",omitempty"`
	RepoTags []string `json:",omitempty"`

	MediaType   string            `json:"mediaType,omitempty"`
	Digest      string            `json:"digest,omitempty"`
	Size        int64             `json:"size,omitempty"`
	Annotations map[string]string `json:"annotations,omitempty"`
}

func unnamedIndex(name string, text []byte, image string) ([]byte, error) {
	var oci struct {
		SchemaVersion int          `json:"schemaVersion"`
		Manifests     []indexEntry `json:"manifests"`
	}
	var index any = &oci
	if name == dockerIndex {
		index = &oci.Manifests
	}
	if err := json.Unmarshal(text, index); err != nil {
		return nil, err
	}
	i := slices.IndexFunc(oci.Manifests, func(e indexEntry) bool {
		return hasName(append(e.RepoTags, e.Annotations["io.containerd.image.name"]), image)
	})
	if i < 0 && len(oci.Manifests) != 1 {
		return nil, fmt.Errorf("none of its %d images is %s", len(oci.Manifests), image)
	}
	chosen := oci.Manifests[max(i, 0)]
	chosen.RepoTags, chosen.Annotations = nil, nil
	oci.Manifests = []indexEntry{chosen}
	return json.Marshal(index)
}

// decompress knows the formats that the engine does.
func decompress(r *bufio.Reader) (io.ReadCloser, error) {
	start, _ := r.Peek(6) // The tar reader reports a file that is too short.
	switch {
	case bytes.HasPrefix(start, []byte("\x1f\x8b")):
		return gzip.NewReader(r)
	case bytes.HasPrefix(start, []byte("BZh")):
		return io.NopCloser(bzip2.NewReader(r)), nil
	case bytes.HasPrefix(start, []byte("\xfd7zXZ")):
		plain, err := xz.NewReader(r)
		return io.NopCloser(plain), err
	case bytes.HasPrefix(start, []byte("\x28\xb5\x2f\xfd")):
		plain, err := zstd.NewReader(r, zstd.WithDecoderConcurrency(1))
		if err != nil {
			return nil, err
		}
		return plain.IOReadCloser(), nil
	}
	return io.NopCloser(r), nil
}
