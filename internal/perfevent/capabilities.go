package perfevent

import (
	"io/fs"
	"strconv"
	"strings"
)

// Capabilities reads the numbers in the caps folder of a PMU's description, which
// for intel_pt are hexadecimal.
func Capabilities(pmu fs.FS) map[string]uint64 {
	caps := map[string]uint64{}
	files, _ := fs.ReadDir(pmu, "caps")
	for _, file := range files {
		data, _ := fs.ReadFile(pmu, "caps/"+file.Name())
		if value, err := strconv.ParseUint(strings.TrimSpace(string(data)), 16, 64); err == nil {
			caps[file.Name()] = value
		}
	}
	return caps
}
