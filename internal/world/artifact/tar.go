package artifact

import (
	"archive/tar"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	getter "github.com/hashicorp/go-getter/v2"

	"github.com/troupe/troupe/internal/sys/allocdir"
)

// decompressors returns go-getter's, except for tar, because its reader turns every
// link into an empty file.
func (c Config) decompressors() map[string]getter.Decompressor {
	// Allow one byte more, so that a file truncated at the limit is detected as too large.
	all := getter.LimitedDecompressors(c.MaxFiles, c.MaxSize+1)
	const entryOverhead = 2048 // headers and padding
	outer := getter.LimitedDecompressors(c.MaxFiles, c.MaxSize+entryOverhead*int64(c.MaxFiles+8))
	for compression, names := range map[string]string{"": "tar", "gz": "tar.gz tgz", "bz2": "tar.bz2 tbz2", "xz": "tar.xz txz", "zst": "tar.zst tzst"} {
		for name := range strings.FieldsSeq(names) {
			all[name] = tarReader{c, outer[compression]}
		}
	}
	return all
}

type tarReader struct {
	config      Config
	compression getter.Decompressor // may be nil
}

func (t tarReader) Decompress(dst, src string, dir bool, umask fs.FileMode) error {
	if err := os.MkdirAll(filepath.Dir(dst), 0o700); err != nil {
		return err
	}
	if t.compression != nil {
		plain := dst + ".tar"
		defer os.Remove(plain)
		if err := t.compression.Decompress(plain, src, false, umask); err != nil {
			return err
		}
		src = plain
	}
	if dir {
		_, err := t.unpack(dst, src)
		return err
	}
	tree := dst + ".tree"
	files, err := t.unpack(tree, src)
	if err == nil && len(files) != 1 {
		err = permanentf(`mode = "file" needs an archive of one file, and this has %d`, len(files))
	}
	if err != nil {
		return err
	}
	return os.Rename(filepath.Join(tree, files[0]), dst)
}

// unpack returns the names of the regular files.
func (t tarReader) unpack(dir, archive string) (files []string, err error) {
	in, err := os.Open(archive)
	if err != nil {
		return nil, err
	}
	defer in.Close()
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return nil, err
	}
	root, err := os.OpenRoot(dir)
	if err != nil {
		return nil, err
	}
	defer root.Close()

	entries, size := tar.NewReader(in), int64(0)
	for count := 0; ; {
		header, err := entries.Next()
		if errors.Is(err, io.EOF) {
			return files, nil
		} else if err != nil {
			return nil, err
		}
		name := filepath.Clean("./" + header.Name)
		if name == "." || header.Typeflag == tar.TypeXGlobalHeader {
			continue
		}
		if count++; count > t.config.MaxFiles {
			return nil, t.config.tooMany()
		}
		if header.Size > t.config.MaxSize-size {
			return nil, t.config.tooLarge()
		}
		size += max(header.Size, 0)
		if err := unpackEntry(root, name, header, entries); err != nil {
			if strings.Contains(err.Error(), "escapes") { // os.Root has no error value for it
				err = permanentf("the archive's entry %s leads outside the artifact", header.Name)
			}
			return nil, err
		}
		if header.Typeflag == tar.TypeReg {
			files = append(files, name)
		}
	}
}

func unpackEntry(root *os.Root, name string, header *tar.Header, content io.Reader) error {
	if header.Typeflag == tar.TypeDir {
		return root.MkdirAll(name, 0o755)
	}
	if _, err := root.Lstat(name); errors.Is(err, fs.ErrNotExist) {
		if err := root.MkdirAll(filepath.Dir(name), 0o755); err != nil {
			return err
		}
	} else if err := root.Remove(name); err != nil { // a later entry wins
		return err
	}
	switch header.Typeflag {
	case tar.TypeSymlink:
		return root.Symlink(header.Linkname, name)
	case tar.TypeLink:
		return root.Link(header.Linkname, name)
	case tar.TypeReg, tar.TypeGNUSparse:
		return allocdir.Create(root, name, content, header.FileInfo().Mode().Perm()&^0o022|0o400, allocdir.Self(), false)
	default:
		return permanentf("the archive's entry %s is not a file, a directory or a link", header.Name)
	}
}
