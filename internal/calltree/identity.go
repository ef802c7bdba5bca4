// Package calltree builds a call tree from samples, adds up the trees of several
// recordings, and bounds the depth of one.
package calltree

import (
	"github.com/backtrail/backtrail/calls"
	"github.com/backtrail/backtrail/image"
)

// BinaryID tells binaries apart across recordings: by build ID, or else by path.
type BinaryID struct{ BuildID, Path string }

// Binary identifies a module, which may be nil.
func Binary(module *image.Module) BinaryID {
	if module == nil {
		return BinaryID{}
	}
	if file := module.Opened(); file != nil && len(file.BuildID) > 0 {
		return BinaryID{BuildID: string(file.BuildID)}
	}
	if len(module.BuildID) > 0 {
		return BinaryID{BuildID: string(module.BuildID)}
	}
	return BinaryID{Path: module.Path}
}

// functionID tells functions apart across recordings.
type functionID struct {
	binary BinaryID
	addr   uint64
	symbol string
}

func identify(f *calls.Function) functionID {
	if f.Symbol != "" && (f.Module == nil || f.Module.Opened() == nil) {
		// Generated code lies elsewhere in each run.
		return functionID{binary: Binary(f.Module), symbol: f.Symbol}
	}
	return functionID{binary: Binary(f.Module), addr: f.Addr}
}
