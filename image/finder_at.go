package image

import "github.com/backtrail/backtrail/internal/regular"

// FindAt is like [Finder.Find] for a binary whose place is known, such as
// /proc/PID/exe. The file takes its name from the recorded path, and its
// separate debug file is looked for as if it were there.
func (f *Finder) FindAt(place, recorded string, buildID []byte) (*File, error) {
	file, err := openBuild(place, buildID)
	if err != nil {
		return nil, err
	}
	file.Name = baseName(recorded)
	file.debugDirs = f.trees()
	file.recordedPath = regular.Undeleted(recorded)
	return file, nil
}
