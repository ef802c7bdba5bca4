package choose

import (
	"debug/buildinfo"
	"go/version"
	"io"
	"strings"

	"github.com/backtrail/backtrail/abi"
	"github.com/backtrail/backtrail/image"
	"github.com/backtrail/backtrail/internal/binary/match"
)

// IsGo reports whether the function at a link address is Go's.
func (b *Binary) IsGo(addr uint64) bool { return match.IsGo(b.File, addr) }

// Convention returns how the function at a link address is called, unless the signature says.
func (b *Binary) Convention(s *abi.Signature, addr uint64) abi.Convention {
	if s.Convention != abi.Native || !b.IsGo(addr) {
		return s.Convention
	}
	if symbol, _ := b.File.Symbols().At(addr); strings.HasSuffix(symbol.Name, ".abi0") {
		return abi.GoStack
	}
	if b.goABI == abi.Native {
		b.goABI = goConvention(b.File)
	}
	return b.goABI
}

// goConvention says how a Go program's compiler passes arguments.
func goConvention(file *image.File) abi.Convention {
	if info, err := buildinfo.Read(fileReader{file}); err == nil {
		since := map[abi.Arch]string{abi.AMD64: "go1.17", abi.ARM64: "go1.18", abi.S390X: "go1.26"}[file.Machine.Arch()]
		release, _, _ := strings.Cut(info.GoVersion, " ")
		if version.IsValid(release) && version.Compare(version.Lang(release), since) < 0 || strings.Contains(info.GoVersion, "noregabi") {
			return abi.GoStack
		}
	}
	return abi.Go
}

type fileReader struct{ *image.File }

func (f fileReader) ReadAt(buf []byte, offset int64) (int, error) {
	data, err := f.Bytes(uint64(offset), uint64(len(buf)))
	if err == nil && len(data) < len(buf) {
		err = io.EOF
	}
	return copy(buf, data), err
}
