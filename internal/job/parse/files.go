package parse

import (
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/hashicorp/go-cty-funcs/filesystem"
	"github.com/zclconf/go-cty/cty"
	"github.com/zclconf/go-cty/cty/function"
)

// addFileFunctions adds the functions that read the file system. Relative paths start at the job file's folder.
func (p *parser) addFileFunctions(all map[string]function.Function) {
	files := map[string]function.Function{
		"abspath": filesystem.AbsPathFunc,
		"fileset": filesystem.MakeFileSetFunc(filepath.Dir(p.name)),
		"pathexpand": pathFunc(func(path string) (cty.Value, error) {
			path, err := p.expandHome(path)
			return cty.StringVal(path), err
		}),
		"fileexists": pathFunc(func(path string) (cty.Value, error) {
			_, err := p.findFile(path)
			if errors.Is(err, fs.ErrNotExist) {
				return cty.False, nil
			}
			return cty.True, err
		}),
		"file": pathFunc(func(path string) (cty.Value, error) {
			content, err := p.readFile(path)
			if err == nil && !utf8.Valid(content) {
				err = fmt.Errorf("%s is not UTF-8; save it as UTF-8, or use filebase64", path)
			}
			return cty.StringVal(string(content)), err
		}),
		"filebase64": pathFunc(func(path string) (cty.Value, error) {
			content, err := p.readFile(path)
			return cty.StringVal(base64.StdEncoding.EncodeToString(content)), err
		}),
	}
	for name, f := range files {
		if p.options.NoFiles {
			f = newFunc(nil, &pathParam, func([]cty.Value) (cty.Value, error) {
				return cty.NilVal, errors.New("file functions are off here; parse the job where its files are, and submit the JSON")
			})
		}
		all[name] = f
	}
}

var pathParam = function.Parameter{Name: "path", Type: cty.String}

func pathFunc(impl func(path string) (cty.Value, error)) function.Function {
	return newFunc([]function.Parameter{pathParam}, nil, func(args []cty.Value) (cty.Value, error) { return impl(args[0].AsString()) })
}

// expandHome replaces a leading ~ by HOME from the caller's environment.
func (p *parser) expandHome(path string) (string, error) {
	if path != "~" && !strings.HasPrefix(path, "~/") {
		return path, nil
	}
	for _, entry := range slices.Backward(p.options.Environ) {
		if home, ok := strings.CutPrefix(entry, "HOME="); ok && home != "" {
			return filepath.Join(home, path[1:]), nil
		}
	}
	return "", fmt.Errorf("cannot expand %s, as HOME is not set", path)
}

// findFile resolves the path of a regular file. Reading any other kind could block, or never end.
func (p *parser) findFile(path string) (string, error) {
	path, err := p.expandHome(path)
	if err != nil {
		return "", err
	}
	if !filepath.IsAbs(path) {
		path = filepath.Join(filepath.Dir(p.name), path)
	}
	info, err := os.Stat(path)
	if err == nil && !info.Mode().IsRegular() {
		err = fmt.Errorf("%s is not a regular file", path)
	}
	return path, err
}

// readFile returns the bytes as they are: a file that a job embeds may need its line endings.
func (p *parser) readFile(path string) ([]byte, error) {
	path, err := p.findFile(path)
	if err != nil {
		return nil, err
	}
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	content, err := io.ReadAll(io.LimitReader(f, MaxFileSize+1))
	if len(content) > MaxFileSize {
		return nil, fmt.Errorf("%s is larger than the limit of %d MiB; fetch it with an artifact block", path, MaxFileSize>>20)
	}
	p.charge(p.budget.last, len(content))
	return content, err
}
