package regular

import "strings"

// DeletedSuffix is what Linux adds to the path of a file that was unlinked.
const DeletedSuffix = " (deleted)"

// Undeleted returns the path that a file had before it was unlinked, if it was.
func Undeleted(path string) string { return strings.TrimSuffix(path, DeletedSuffix) }
