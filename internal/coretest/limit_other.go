//go:build !linux

package coretest

import "os/exec"

func startWithCores(cmd *exec.Cmd) error { return cmd.Start() }
