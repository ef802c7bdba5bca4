// Package e2e tests the built backtrail program with the soft engine, as a user
// would run it. The truth is a native run of the same command, or a stepped one.
//
// To hunt for races, repeat the cases with threads and signals:
//
//	go test ./internal/e2e -timeout 1h -repeat 100
//
// -seeds sets the number of random programs.
package e2e
