package image_test

import (
	"debug/elf"
	"encoding/binary"
	"os/exec"
	"runtime"
	"testing"

	"github.com/backtrail/backtrail/image"
	"github.com/backtrail/backtrail/internal/testenv"
)

// addCompiledSeeds adds small real binaries, where the tools to make them exist.
func addCompiledSeeds(f *testing.F) {
	for _, tool := range []string{"gcc", "objcopy", "xz"} {
		if _, err := exec.LookPath(tool); err != nil || runtime.GOOS != "linux" || runtime.GOARCH != "amd64" {
			return
		}
	}
	path := buildProgram(f, "-rdynamic -Wl,-z,noseparate-code,-z,norelro testdata/labels.s")
	data := readFile(f, path)
	f.Add(data)
	f.Add(withoutSections(data))
	f.Add(data[:4096])
	f.Add(readFile(f, withMiniDebug(f, path, testenv.Output(f, "xz", "-c", putFile(f, tinyProgram(), f.TempDir(), "tiny")))))
	f.Add(readFile(f, buildPE(f, "i386pep", "--64")))
}

func FuzzParse(f *testing.F) {
	f.Add(tinyProgram(1, 2, 3, 4))
	f.Add(tinyELF(binary.BigEndian, elf.EM_S390, nil))
	addCompiledSeeds(f)
	f.Fuzz(func(t *testing.T, data []byte) {
		file, err := image.Parse("fuzz", data)
		if err != nil {
			return
		}
		for _, s := range file.Segments {
			if got, err := file.Bytes(s.Offset, s.Size); err != nil || uint64(len(got)) != s.Size || s.Addr+s.Size < s.Addr {
				t.Fatalf("segment %v gives %d bytes, %v", s, len(got), err)
			}
		}
		checkOrder(t, file.Symbols())
	})
}
