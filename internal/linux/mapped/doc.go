// Package mapped says which file is behind a mapping of a running process.
//
// A mapping's path may lead to another file, or to none: the file was deleted or
// replaced, or the process has its own root or mounts. So a file is taken only if
// the kernel shows that it is the mapped one, or if package loaded proves it a copy.
package mapped
