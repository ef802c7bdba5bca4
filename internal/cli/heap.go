package cli

import (
	"os"
	"runtime"
	"runtime/debug"
)

// hugePages is the annotation of a command that soon fills the start of the heap. See useHugePages.
const hugePages = "huge pages"

func withHugePages() map[string]string { return map[string]string{hugePages: "yes"} }

// postponeCollection lets the heap grow to 32 MB before its first collection. A
// short run mostly loads tables that it keeps, and collecting those three times
// over would take a fifth of its time.
func postponeCollection() {
	if os.Getenv("GOGC") == "" {
		usual := debug.SetGCPercent(800)
		runtime.AddCleanup(new([64]byte), func(percent int) { debug.SetGCPercent(percent) }, usual)
	}
}
