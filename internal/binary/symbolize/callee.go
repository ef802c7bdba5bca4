package symbolize

import (
	"encoding/binary"
	"strings"

	"github.com/backtrail/backtrail/image"
	"github.com/backtrail/backtrail/internal/flow"
	"github.com/backtrail/backtrail/internal/mangled"
)

// DirectCallee returns the target of the x86 call before a return address in a
// mapping, or 0 unless that call is direct.
func DirectCallee(m *image.Mapping, resume uint64) uint64 {
	const callSize, callOpcode = 5, 0xe8
	code, _ := m.Code()
	end := resume - m.Start
	if end < callSize || end > uint64(len(code)) || code[end-callSize] != callOpcode {
		return 0
	}
	return resume + uint64(int32(binary.LittleEndian.Uint32(code[end-4:])))
}

// IsStub reports whether a symbol is that of a PLT entry or a retpoline thunk.
func IsStub(symbol string) bool {
	return strings.HasSuffix(symbol, mangled.PLTSuffix) || flow.IsThunkName(symbol)
}
