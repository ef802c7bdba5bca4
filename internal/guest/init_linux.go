package guest

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"
)

// As a guest's first process, the test binary prepares the machine and runs itself.
func init() {
	if os.Getpid() != 1 || os.Args[0] != initPath || !Inside() {
		return
	}
	if err := serve(); err != nil {
		fmt.Println("guest:", err)
	}
	fmt.Println("guest:", syscall.Reboot(syscall.LINUX_REBOOT_CMD_POWER_OFF))
	os.Exit(1)
}

func serve() error {
	var j job
	data, err := os.ReadFile(jobPath)
	if err := errors.Join(err, json.Unmarshal(data, &j), prepare()); err != nil {
		return err
	}
	log, err := os.Create(filepath.Join(keptDir, logName))
	if err != nil {
		return err
	}
	pid, err := syscall.ForkExec(initPath, append([]string{initPath}, j.Args...), &syscall.ProcAttr{
		Dir: "/work", Env: j.Env, Files: []uintptr{os.Stdin.Fd(), log.Fd(), log.Fd()},
		Sys: &syscall.SysProcAttr{Setsid: true},
	})
	if err != nil {
		return err
	}
	if status := reapUntil(pid); status == 0 {
		err = os.WriteFile(filepath.Join(keptDir, passName), nil, 0o644)
	} else {
		_, err = fmt.Fprintf(log, "wait status %#x\n", status)
	}
	return errors.Join(err, log.Close(), pack(keptDir, func(size int) ([]byte, error) {
		return syscall.Mmap(-1, 0, size, syscall.PROT_READ|syscall.PROT_WRITE, syscall.MAP_PRIVATE|syscall.MAP_ANON)
	}))
}

func prepare() error {
	syscall.Umask(0)
	defer syscall.Umask(0o022)
	var errs []error
	for _, dir := range []string{"/work", "/tmp", keptDir} {
		errs = append(errs, os.MkdirAll(dir, 0o777))
	}
	for dir, kind := range map[string]string{"/proc": "proc", "/sys": "sysfs", "/dev": "devtmpfs"} {
		errs = append(errs, os.MkdirAll(dir, 0o755), syscall.Mount(kind, dir, kind, 0, ""))
	}
	const unlimited = ^uint64(0)
	return errors.Join(append(errs,
		os.Symlink("/proc/self/fd", "/dev/fd"),
		syscall.Setrlimit(syscall.RLIMIT_CORE, &syscall.Rlimit{Cur: unlimited, Max: unlimited}),
	)...)
}

// reapUntil waits for pid, and meanwhile for the orphans that come to a first process.
func reapUntil(pid int) (status syscall.WaitStatus) {
	for {
		if ended, _ := syscall.Wait4(-1, &status, 0, nil); ended == pid {
			return status
		}
	}
}

// endWithParent keeps qemu from outliving a test that is killed or times out.
func endWithParent(cmd *exec.Cmd) {
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
}

// memoryDir returns a folder for the guest's memory. On a disk, writing it back
// would slow the guest down.
func memoryDir(tb testing.TB) string {
	const shared, enough = "/dev/shm", 4 << 30
	var space syscall.Statfs_t
	if syscall.Statfs(shared, &space) == nil && space.Bavail*uint64(space.Bsize) >= enough {
		if dir, err := os.MkdirTemp(shared, "guest"); err == nil {
			tb.Cleanup(func() { _ = os.RemoveAll(dir) })
			return dir
		}
	}
	return tb.TempDir()
}
