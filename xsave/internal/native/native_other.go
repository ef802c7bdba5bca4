//go:build !amd64 && !386

package native

// X86 says whether the functions here do anything.
const X86 = false

// CPUID returns zeros.
func CPUID(_, _ uint32) (eax, ebx, ecx, edx uint32) { return 0, 0, 0, 0 }

// XCR0 returns 0.
func XCR0() uint64 { return 0 }

// Save does nothing.
func Save(*byte, uint64, bool) {}
