package perfdata

import "io"

// A part is a file that holds nothing but further records.
type part struct {
	name string
	file io.ReaderAt
	size int64
}

// MayHaveParts reports whether records may lie in other files: the header says
// so, or the list of features that would is missing.
func (r *Reader) MayHaveParts() bool { return r.hasParts || !r.hasFeatures }

// AddPart adds a file that perf record --threads wrote beside the one being read,
// such as data.0. Its records follow those of the files before it, and their
// offsets are into it. The name is for warnings.
func (r *Reader) AddPart(name string, file io.ReaderAt, size int64) {
	r.parts = append(r.parts, part{name, file, size})
}

// nextPart goes on to the next file, and reports whether there is one.
func (r *Reader) nextPart() bool {
	if len(r.parts) == 0 {
		if r.hasParts && r.partName == "" {
			r.warn("directory", "this file is part of a folder made by perf record --threads, whose other files hold the samples; name that folder")
		}
		return false
	}
	next := r.parts[0]
	r.parts, r.partName, r.size, r.inflater = r.parts[1:], next.name, next.size, nil
	r.records = scanner{file: next.file, order: r.order, end: next.size, skipSamples: r.records.skipSamples}
	return true
}
