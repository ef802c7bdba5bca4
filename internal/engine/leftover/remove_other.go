//go:build !(linux && amd64)

package leftover

// Remove does nothing here, where nothing is left that it could find.
func Remove(int) {}

// RemoveFromTree does nothing here either.
func RemoveFromTree(int) {}
