// Package launch starts a program as if our own parent had: it is run as by execvp,
// and inherits what this process inherited.
package launch
