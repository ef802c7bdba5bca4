package image

import (
	"fmt"
	"strings"

	"github.com/backtrail/backtrail/internal/buildid"
	"github.com/backtrail/backtrail/internal/debuginfod"
	"github.com/backtrail/backtrail/internal/innards"
)

// fetchBinary returns where debuginfod has put a binary, or "".
func fetchBinary(recorded string, buildID []byte) string {
	// Servers have no vDSO, and a kernel's file is not the code that ran.
	if len(buildID) == 0 || strings.HasPrefix(recorded, "[") {
		return ""
	}
	return debuginfod.Find(debuginfod.Executable, unpadded(buildID), baseName(recorded), func(path string) error {
		file, err := openBuild(path, buildID)
		if err != nil {
			return err
		}
		defer file.Close()
		return checkFetched(file)
	})
}

// unpadded returns a build ID without the zeros that perf may have added.
func unpadded(buildID []byte) []byte {
	spellings := buildid.Spellings(buildID)
	return spellings[len(spellings)-1]
}

func checkFetched(file *File) error {
	if warnings := file.Warnings(); len(warnings) > 0 || file.Dump {
		return fmt.Errorf("%s: is cut short or damaged", file.Path)
	}
	return nil
}

// FetchDebugFile returns the debug file with a build ID from the debuginfod
// servers in $DEBUGINFOD_URLS, or nil. name is for messages.
func FetchDebugFile(name string, buildID []byte) *File {
	if allZero(buildID) {
		return nil
	}
	path := debuginfod.Find(debuginfod.DebugInfo, unpadded(buildID), name, func(path string) error {
		file, err := Open(path)
		if err != nil {
			return err
		}
		defer file.Close()
		switch {
		case file.elf == nil:
			return fmt.Errorf("%s: is not an ELF file", path)
		case !buildid.Same(buildID, file.BuildID):
			return &MismatchError{path, buildID, file.BuildID}
		case file.elf.sections == nil:
			return fmt.Errorf("%s: is cut short or damaged", path)
		}
		return nil
	})
	if path == "" {
		return nil
	}
	file, _ := Open(path)
	return file
}

type fetchedKey struct{}

// fetchedDebugFile is the last resort of those who need names or source lines.
func (f *File) fetchedDebugFile() *File {
	return innards.Memo(f, fetchedKey{}, func() *File { return FetchDebugFile(f.Name, f.BuildID) })
}

func (f *File) fetchedSymbols() (list []candidate) {
	if debug := f.fetchedDebugFile(); debug != nil {
		list, _ = f.symtab(debug.elf, "debug file "+debug.Path)
	}
	return list
}
