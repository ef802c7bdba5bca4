//go:build !unix

package outfile

import "io/fs"

func inherit(string, fs.FileInfo) {}
