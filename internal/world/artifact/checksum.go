package artifact

import (
	"bufio"
	"cmp"
	"fmt"
	"os"
	"path"
	"regexp"
	"strings"

	"github.com/troupe/troupe/internal/text/lazy"
)

var (
	gnuChecksum = lazy.Regexp(`^(?P<sum>[[:xdigit:]]+)(?:\s+[*?]?(?P<name>.+))?$`)
	bsdChecksum = lazy.Regexp(`^(?i:md5|sha1|sha256|sha512)\s+\((?P<name>.+)\)\s+=\s+(?P<sum>[[:xdigit:]]+)$`)
)

// findChecksum reads a list in the format of GNU's or BSD's sha256sum, and returns the checksum
// of the file at a URL's path. If no name matches, it takes an entry that has no usable name.
func findChecksum(list, urlPath string) (string, error) {
	file, err := os.Open(list)
	if err != nil {
		return "", err
	}
	defer file.Close()
	unnamed, lines := "", bufio.NewScanner(file)
	for lines.Scan() {
		for _, form := range []*regexp.Regexp{gnuChecksum(), bsdChecksum()} {
			m := form.FindStringSubmatch(strings.TrimSpace(lines.Text()))
			if m == nil {
				continue
			}
			switch sum, name := m[form.SubexpIndex("sum")], m[form.SubexpIndex("name")]; {
			case len(sum) < 32 || len(sum) > 128: // shorter than MD5's, or longer than SHA-512's
			case strings.HasSuffix(urlPath, path.Clean("/"+name)):
				return sum, nil
			case name == "", name == "-", strings.ContainsAny(name, " \t"):
				unnamed = cmp.Or(unnamed, sum)
			}
		}
	}
	if unnamed == "" {
		return "", cmp.Or(lines.Err(), fmt.Errorf("it has no checksum for %s", path.Base(urlPath)))
	}
	return unnamed, nil
}
