//go:build !linux

package cpuinfo

func kernelRelease() string { return "" }

func needsLinux(name string) Check {
	return Check{Name: name, Reason: "it needs Linux", Fix: "work on Linux, and read the files here"}
}

func tryPTEvent() Check { return needsLinux("pt") }

func checkFacilities() []Check { return []Check{needsLinux("sampling"), needsLinux("uprobes")} }
