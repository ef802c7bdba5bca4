package image_test

import (
	"strings"
	"testing"

	"github.com/backtrail/backtrail/image"
	"github.com/backtrail/backtrail/internal/testenv"
)

func TestGoFunctionsMatchNM(t *testing.T) {
	testenv.LinuxAMD64(t)
	for name, flags := range map[string][]string{
		"plain":       nil,
		"pie":         {"-buildmode=pie"},
		"by gcc":      {"-ldflags=-linkmode=external"},
		"pie, by lld": {"-buildmode=pie", "-ldflags=-linkmode=external -extldflags=-fuse-ld=lld"},
	} {
		t.Run(name, func(t *testing.T) {
			if t.Parallel(); strings.HasPrefix(name, "pie") {
				testenv.Slow(t) // it compiles the runtime again
			}
			env := "CGO_ENABLED=0"
			if strings.Contains(name, "by ") {
				env = "CGO_ENABLED=1"
				testenv.Tool(t, "gcc")
			}
			if strings.HasSuffix(name, "lld") {
				testenv.Tool(t, "ld.lld")
			}
			path := t.TempDir() + "/goprogram"
			args := append([]string{env, testenv.Tool(t, "go"), "build", "-buildvcs=false", "-o", path}, flags...)
			testenv.Output(t, "env", append(args, "./testdata/goprogram")...)

			stripped := objcopy(t, path, "--strip-all")
			files := []*image.File{openFile(t, stripped), parseFile(t, withoutSections(readFile(t, stripped)))}
			rows := toolRows(t, "go", "tool", "nm", "-size", path)
			for _, f := range files {
				checked := 0
				for _, row := range rows {
					if len(row) != 4 || !strings.EqualFold(row[2], "t") || !strings.HasPrefix(row[3], "main.") && !strings.HasPrefix(row[3], "runtime.gc") {
						continue
					}
					start, want := hexNumber(t, row[0]), strings.TrimSuffix(row[3], ".abi0")
					if got, _ := f.Symbols().At(start); got.Start != start || got.Name != want {
						t.Fatalf("%s: got %v, want %s at %d; warnings: %q", f.Name, got, want, start, f.Warnings())
					}
					checked++
				}
				if checked < 20 {
					t.Errorf("nm lists only %d functions", checked)
				}
				only(t, f, "main.(*counter).add")
				wantWarning(t, f, "")
			}
		})
	}
}
