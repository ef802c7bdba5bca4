// Package apicheck tests that the public packages still offer all that api.txt lists.
package apicheck
