package diff

import (
	"bytes"

	"github.com/backtrail/backtrail/image"
)

// The stubs of a procedure linkage table are told by their code, since not all have names.

func withoutBND(code []byte) []byte { return bytes.TrimPrefix(code, []byte{0xf2}) }

// jumpsThroughSlot reports whether code begins with a jump through a pointer at a
// fixed place, or at one that counts from ebx.
func jumpsThroughSlot(code []byte) bool {
	code = withoutBND(code)
	return len(code) >= 6 && code[0] == 0xff && (code[1] == 0x25 || code[1] == 0xa3)
}

// asksLoader reports whether code begins by pushing a stub's number, or the table's, and jumping on.
func asksLoader(code []byte) bool {
	if len(code) < 10 {
		return false
	}
	return code[0] == 0x68 && withoutBND(code[5:])[0] == 0xe9 ||
		code[0] == 0xff && (code[1] == 0x35 || code[1] == 0xb3) && jumpsThroughSlot(code[6:])
}

// inStub reports whether an instruction belongs to a stub. What that does depends
// on whether another thread has had the loader fill its slot.
func inStub(m *image.Mapping, addr uint64) bool {
	const endBranchSize, pushSize = 4, 5
	code, _ := m.Code()
	at := addr - m.Start
	if at >= pushSize && code[at-pushSize] == 0x68 && asksLoader(code[at-pushSize:]) {
		return true
	}
	if code = code[at:]; len(code) >= endBranchSize && string(code[:3]) == "\xf3\x0f\x1e" {
		code = code[endBranchSize:]
	}
	return jumpsThroughSlot(code) || asksLoader(code)
}
