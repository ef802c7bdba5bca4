// Package native holds the x86 instructions that package xsave runs.
package native
