// Package load puts known values into registers with ordinary instructions, for
// the tests of capturing them. A test file cannot hold assembly.
package load
