package apicheck

import (
	"bytes"
	"encoding/json"
	"errors"
	"go/ast"
	"go/doc"
	"go/importer"
	"go/parser"
	"go/token"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
)

const (
	module   = "github.com/backtrail/backtrail"
	root     = "../.."
	promised = "api.txt"
)

// pkg is what go list says of a package.
type pkg struct {
	ImportPath, Name, Dir, Doc, Export string
	GoFiles, TestGoFiles, XTestGoFiles []string
}

func isInternal(path string) bool { return strings.Contains(path+"/", "/internal/") }

func goList(args ...string) (list []pkg, err error) {
	cmd := exec.Command("go", append([]string{"list", "-json=ImportPath,Name,Dir,Doc,Export,GoFiles,TestGoFiles,XTestGoFiles"}, args...)...)
	cmd.Dir, cmd.Env, cmd.Stderr = root, append(os.Environ(), "GOOS=linux", "GOARCH=amd64"), os.Stderr
	out, err := cmd.Output()
	for decoder := json.NewDecoder(bytes.NewReader(out)); err == nil && decoder.More(); {
		list = append(list, pkg{})
		err = decoder.Decode(&list[len(list)-1])
	}
	return list, err
}

var listPublic = sync.OnceValues(func() ([]pkg, error) {
	all, err := goList("./...")
	return slices.DeleteFunc(all, func(p pkg) bool { return isInternal(p.ImportPath) || p.Name == "main" || len(p.GoFiles) == 0 }), err
})

func publicPackages(t *testing.T) []pkg {
	t.Helper()
	public, err := listPublic()
	if err != nil {
		t.Fatal(err)
	}
	// The test cache notices a change only in what this process has looked at.
	_, _ = os.ReadDir(root)
	for _, p := range public {
		_, _ = os.ReadDir(p.Dir)
	}
	return public
}

func currentAPI(t *testing.T) (lines []string) {
	t.Helper()
	var paths []string
	for _, p := range publicPackages(t) {
		paths = append(paths, p.ImportPath)
	}
	compiled, err := goList(append([]string{"-export"}, paths...)...)
	if err != nil {
		t.Fatal(err)
	}
	for _, p := range compiled {
		open := func(string) (io.ReadCloser, error) { return os.Open(p.Export) }
		imported, err := importer.ForCompiler(token.NewFileSet(), "gc", open).Import(p.ImportPath)
		if err != nil {
			t.Fatal(err)
		}
		l := lister{pkg: imported}
		l.list()
		for _, name := range l.hidden {
			t.Errorf("the API of %s mentions %s, which its users can't name", p.Name, name)
		}
		lines = append(lines, l.lines...)
	}
	return lines
}

func without(lines, others []string) []string {
	return slices.DeleteFunc(slices.Clone(lines), func(line string) bool { return slices.Contains(others, line) })
}

func TestAPIOnlyGrows(t *testing.T) {
	data, err := os.ReadFile(promised)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		t.Fatal(err)
	}
	listed, current := strings.FieldsFunc(string(data), func(r rune) bool { return r == '\n' || r == '\r' }), currentAPI(t)
	if gone := without(listed, current); len(gone) > 0 {
		t.Errorf("users rely on these, which are gone or changed:\n%s", strings.Join(gone, "\n"))
	}
	switch added := without(current, listed); {
	case len(added) == 0:
	case os.Getenv("UPDATE") != "1":
		t.Errorf("these are new; hide them, or promise to keep them with UPDATE=1:\n%s", strings.Join(added, "\n"))
	case !t.Failed():
		slices.Sort(current)
		if err := os.WriteFile(promised, []byte(strings.Join(current, "\n")+"\n"), 0o644); err != nil {
			t.Fatal(err)
		}
	}
}

func TestEachPackageHasCommentAndExample(t *testing.T) {
	for _, p := range publicPackages(t) {
		if !strings.HasPrefix(p.Doc, "Package "+p.Name+" ") {
			t.Errorf("%s has no package comment", p.ImportPath)
		}
		var files []*ast.File
		for _, name := range slices.Concat(p.TestGoFiles, p.XTestGoFiles) {
			file, err := parser.ParseFile(token.NewFileSet(), filepath.Join(p.Dir, name), nil, parser.ParseComments)
			if err != nil {
				t.Fatal(err)
			}
			files = append(files, file)
		}
		if !slices.ContainsFunc(doc.Examples(files...), func(e *doc.Example) bool { return e.Output != "" }) {
			t.Errorf("%s has no example with output", p.ImportPath)
		}
	}
}
