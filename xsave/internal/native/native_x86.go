//go:build amd64 || 386

package native

// X86 says whether the functions here do anything.
const X86 = true

// CPUID runs that instruction.
func CPUID(leaf, subleaf uint32) (eax, ebx, ecx, edx uint32)

// XCR0 runs XGETBV, which the operating system must have enabled.
func XCR0() uint64

// Save runs XSAVE or XSAVEC. The area must be aligned to 64 bytes.
//
//go:noescape
func Save(area *byte, components uint64, compacted bool)
