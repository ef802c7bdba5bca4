package match

import (
	"fmt"
	"os"
	"path"
	"strings"

	"github.com/backtrail/backtrail/image"
)

// CheckModule returns an error if a MODULE is malformed.
func CheckModule(name string) error {
	if _, err := path.Match(name, ""); err != nil || name == "" {
		return fmt.Errorf("module %q is neither a name nor a glob", name)
	}
	return nil
}

// Module reports whether a MODULE means a module, which may be nil: by its name,
// the start of that up to a dot, a path that leads to its file, or a glob.
func Module(name string, module *image.Module) bool {
	base := module.Name()
	if name == base || strings.HasPrefix(base, name+".") {
		return true
	}
	if module != nil && (name == module.Path || sameFile(name, module.Path)) {
		return true
	}
	if module != nil && strings.Contains(name, "/") {
		base = module.Path
	}
	matches, _ := path.Match(name, base)
	return matches
}

func sameFile(a, b string) bool {
	first, err := os.Stat(a)
	if err != nil {
		return false
	}
	second, err := os.Stat(b)
	return err == nil && os.SameFile(first, second)
}

// inModule reports whether the pattern is an offset into a module. An offset is
// meant for one file, so app+0x10 is not held against app.so once app was seen.
func (p *Pattern) inModule(module *image.Module) bool {
	if p.Module == "" {
		return false
	}
	if p.Module == module.Name() {
		p.metModule = true
		return true
	}
	return !p.metModule && Module(p.Module, module)
}
