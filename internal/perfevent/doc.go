// Package perfevent opens Linux performance events and reads the rings that the
// kernel fills. When the kernel refuses, the error names the remedy.
//
// It knows nothing of what records mean: package perfdata does.
package perfevent
