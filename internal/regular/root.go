package regular

import (
	"os"
	"path"
	"path/filepath"
	"strings"
)

// InRoot returns where a Linux path leads if root is taken for "/". It follows
// symbolic links itself, since an absolute one would lead out of the root. If
// they go round in circles it returns "", where there is no file.
func InRoot(root, name string) string {
	const maxLinks = 40
	done, rest := "/", name
	for links := 0; rest != ""; {
		var part string
		part, rest, _ = strings.Cut(rest, "/")
		next := path.Join(done, part)
		if next == "/" {
			done = next
			continue
		}
		target, err := os.Readlink(filepath.Join(root, next))
		if err != nil {
			done = next
			continue
		}
		if links++; links > maxLinks {
			return ""
		}
		if rest = filepath.ToSlash(target) + "/" + rest; path.IsAbs(rest) {
			done = "/"
		}
	}
	return filepath.Join(root, done)
}
