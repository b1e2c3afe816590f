package artifact

import (
	"archive/tar"
	"archive/zip"
	"bytes"
	"cmp"
	"errors"
	"io"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"strings"
	"time"

	getter "github.com/hashicorp/go-getter/v2"

	"github.com/troupe/troupe/internal/sys/allocdir"
)

// decompressors returns go-getter's, except for tar and zip, because its readers turn links into files.
func (c Config) decompressors() map[string]getter.Decompressor {
	// Allow one byte more, so that a file truncated at the limit is detected as too large.
	all := getter.LimitedDecompressors(c.MaxFiles, c.MaxSize+1)
	const entryOverhead = 2048 // headers and padding
	outer := getter.LimitedDecompressors(c.MaxFiles, c.MaxSize+entryOverhead*int64(c.MaxFiles+8))
	for compression, names := range map[string]string{"": "tar", "gz": "tar.gz tgz", "bz2": "tar.bz2 tbz2", "xz": "tar.xz txz", "zst": "tar.zst tzst"} {
		for name := range strings.FieldsSeq(names) {
			all[name] = unpacker{c, readTar, outer[compression]}
		}
	}
	all["zip"] = unpacker{c, readZip, nil}
	return all
}

// visit takes one entry of an archive. Those of a zip are described as tar would.
type visit func(header *tar.Header, content io.Reader) error

func readTar(path string, visit visit) error {
	in, err := os.Open(path)
	if err != nil {
		return err
	}
	defer in.Close()
	for entries := tar.NewReader(in); ; {
		header, err := entries.Next()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err == nil && header.Typeflag != tar.TypeXGlobalHeader {
			err = visit(header, entries)
		}
		if err != nil {
			return err
		}
	}
}

func readZip(path string, visit visit) error {
	archive, err := zip.OpenReader(path)
	if err != nil {
		return err
	}
	defer archive.Close()
	for _, file := range archive.File {
		if err := visitZipEntry(file, visit); err != nil {
			return err
		}
	}
	return nil
}

func visitZipEntry(file *zip.File, visit visit) error {
	const fromUnix, fromMacOS, maxLink = 3, 19, 4096
	content, err := file.Open() // It fails if there is more than the size that the entry gives.
	if err != nil {
		return err
	}
	defer content.Close()
	mode := file.Mode()
	header := &tar.Header{Typeflag: tar.TypeReg, Name: file.Name, Size: int64(min(file.UncompressedSize64, math.MaxInt64)), Mode: int64(file.ExternalAttrs >> 16 & 0o7777), ModTime: file.Modified}
	if mode.IsDir() {
		header.Typeflag = tar.TypeDir
	}
	if creator := file.CreatorVersion >> 8; creator != fromUnix && creator != fromMacOS || header.Mode == 0 {
		header.Mode = int64(plainMode(mode.IsDir()))
	}
	if mode&fs.ModeSymlink == 0 || header.Size > maxLink {
		return visit(header, content)
	}
	target, err := io.ReadAll(content)
	if err != nil {
		return err
	}
	// Nomad makes a file of each link in a zip, so one that leads outside is no reason to refuse the archive.
	if header.Mode = int64(plainMode(false)); staysInside(file.Name, string(target)) {
		header.Typeflag, header.Linkname = tar.TypeSymlink, string(target)
	}
	return visit(header, bytes.NewReader(target))
}

// unpacker keeps an archive's links, times and modes, whatever the umask. It drops owners and set-id bits.
type unpacker struct {
	config      Config
	read        func(path string, visit visit) error
	compression getter.Decompressor // may be nil
}

func (u unpacker) Decompress(dst, src string, dir bool, umask fs.FileMode) error {
	if err := os.MkdirAll(filepath.Dir(dst), 0o700); err != nil {
		return err
	}
	if u.compression != nil {
		plain := dst + ".tar"
		defer os.Remove(plain)
		if err := u.compression.Decompress(plain, src, false, umask); err != nil {
			return err
		}
		src = plain
	}
	if dir {
		_, err := u.unpack(dst, src)
		return err
	}
	tree := dst + ".tree"
	files, err := u.unpack(tree, src)
	if err == nil && len(files) != 1 {
		err = permanentf(`mode = "file" needs an archive of one file, and this has %d`, len(files))
	}
	if err != nil {
		return err
	}
	return os.Rename(filepath.Join(tree, files[0]), dst)
}

// unpack returns the names of the regular files.
func (u unpacker) unpack(dir, archive string) (files []string, err error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	root, err := os.OpenRoot(dir)
	if err != nil {
		return nil, err
	}
	defer root.Close()

	dirs, count, size, empty := map[string]*tar.Header{}, 0, int64(0), true
	err = u.read(archive, func(header *tar.Header, content io.Reader) error {
		name := filepath.Clean("./" + header.Name)
		if empty = false; name == "." {
			return nil
		}
		if count++; count > u.config.MaxFiles {
			return u.config.tooMany()
		}
		if header.Size > u.config.MaxSize-size {
			return u.config.tooLarge()
		}
		size += max(header.Size, 0)
		switch header.Typeflag {
		case tar.TypeDir:
			dirs[name] = header
		case tar.TypeReg, tar.TypeGNUSparse:
			files = append(files, name)
		}
		err := unpackEntry(root, name, header, content)
		if err != nil && strings.Contains(err.Error(), "escapes") { // os.Root has no error value for it
			return permanentf("the archive's entry %s leads outside the artifact", header.Name)
		}
		return err
	})
	if err != nil || empty {
		return nil, cmp.Or(err, errors.New("the archive is empty"))
	}
	// This comes last, as each new entry changes its directory's time. The agent must be able to empty a directory.
	return files, fs.WalkDir(root.FS(), ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.IsDir() {
			return err
		}
		if header := dirs[name]; header != nil {
			return errors.Join(root.Chmod(name, header.FileInfo().Mode()&dirModeBits|0o700), setTime(root, name, header.ModTime))
		}
		return root.Chmod(name, plainMode(true))
	})
}

func unpackEntry(root *os.Root, name string, header *tar.Header, content io.Reader) error {
	if header.Typeflag == tar.TypeDir {
		return root.MkdirAll(name, 0o700)
	}
	if _, err := root.Lstat(name); errors.Is(err, fs.ErrNotExist) {
		if err := root.MkdirAll(filepath.Dir(name), 0o700); err != nil {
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
		if err := allocdir.Create(root, name, content, header.FileInfo().Mode().Perm()|0o400, allocdir.Self(), false); err != nil {
			return err
		}
		return setTime(root, name, header.ModTime)
	default:
		return permanentf("the archive's entry %s is not a file, a directory or a link", header.Name)
	}
}

// setTime sets a modification time, unless the archive has none: tar then gives 1970, and zip 1979.
func setTime(root *os.Root, name string, modified time.Time) error {
	if modified.Unix() <= 0 || modified.Year() == 1979 {
		return nil
	}
	return root.Chtimes(name, time.Time{}, modified)
}

// dirModeBits are those that a directory keeps.
const dirModeBits = fs.ModePerm | fs.ModeSticky

// plainMode is for what comes without a mode.
func plainMode(executable bool) fs.FileMode {
	if executable {
		return 0o755
	}
	return 0o644
}

// setPlainModes undoes the umask in a download or a clone, which say at most what is executable.
func setPlainModes(path string) error {
	return allocdir.IgnoreNotExist(filepath.WalkDir(path, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.Type()&fs.ModeSymlink != 0 {
			return err
		}
		info, err := entry.Info()
		if err != nil {
			return err
		}
		return os.Chmod(path, plainMode(info.Mode()&0o100 != 0))
	}))
}
