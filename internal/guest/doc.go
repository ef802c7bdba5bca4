// Package guest runs a package's tests on Debian's real s390x and arm64 kernels,
// under qemu. Write a test once, for whatever machine it finds itself on:
//
//	var crash = guest.Program{Name: "crash", Args: []string{"-O2", "testdata/crash.c"}}
//
//	func TestCrash(t *testing.T) {
//		for _, arch := range guest.Targets() { // x86-64 and i386; s390x and s390; arm64
//			program := crash.Path(t, arch)
//			command := guest.Backtrail.Path(t, guest.Native())
//			…
//			guest.Keep(t, "core-"+arch.String(), coreFile)
//		}
//	}
//
// Then have one test boot both kernels and run it there:
//
//	func TestOnRealKernels(t *testing.T) {
//		config := guest.Config{Run: "^TestCrash$", Programs: []guest.Program{crash, guest.Backtrail}}
//		guest.Each(t, config, func(t *testing.T, result guest.Result) {
//			for _, arch := range result.Targets {
//				core, program := result.Kept("core-"+arch.String()), result.Program(crash, arch)
//				…
//			}
//		})
//	}
//
// In the guest the tests run as root with CI=true, in /work. /proc, /sys, /dev and
// /tmp are there, but no shell, compiler or network. A program that crashes leaves
// "core" in its working directory.
//
// A boot costs several seconds and emulated code is slow: boot once for each package,
// and do on the host whatever can be done there. With -short nothing boots.
//
// The kernels come from .ci/kernels; tests never download. Without them, qemu or
// the cross compilers a test skips, or fails if CI=true.
package guest
