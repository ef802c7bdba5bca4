// inherits prints its signal settings, its limit on open files, and whether an alarm is set.
// "inherits CMD..." sets an alarm and a limit, and becomes CMD.
#include <signal.h>
#include <stdio.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

int main(int argc, char **argv) {
  struct rlimit files;
  getrlimit(RLIMIT_NOFILE, &files);
  if (argc > 1) {
    files.rlim_cur = 345;
    setrlimit(RLIMIT_NOFILE, &files);
    alarm(1000);
    return execvp(argv[1], argv + 1);
  }
  unsigned long blocked, ignored = 0;
  syscall(SYS_rt_sigprocmask, 0, 0, &blocked, 8);
  struct sigaction action;
  for (int signal = 1; signal <= 64; signal++)
    if (!sigaction(signal, 0, &action) && action.sa_handler == SIG_IGN) ignored |= 1ul << (signal - 1);
  printf("blocked %lx, ignored %lx, %lu files, alarm %d\n", blocked, ignored, files.rlim_cur, alarm(0) > 900);
}
