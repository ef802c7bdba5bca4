// Package perfmap follows the files in which JIT compilers name their code for perf.
package perfmap
