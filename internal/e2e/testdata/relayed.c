// relayed HOW [alone] prints each signal that it gets, with its sigqueue value, until its input ends.
// HOW is "handler", "signalfd" or "sigwait"; in the last way it ends at signal 64. With "alone" it leaves its process group first.
#define _GNU_SOURCE
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/signalfd.h>
#include <sys/syscall.h>
#include <unistd.h>

static void say(int signal, int value) {
  char line[32], *at = line + sizeof line;
  *--at = '\n';
  do *--at = '0' + value % 10; while (value /= 10);
  *--at = ' ';
  do *--at = '0' + signal % 10; while (signal /= 10);
  if (write(1, at, line + sizeof line - at) < 0) _exit(1);
}

static void handle(int signal, siginfo_t *info, void *context) { say(signal, info->si_code == SI_QUEUE ? info->si_int : 0); }

int main(int argc, char **argv) {
  if (argc > 2) setpgid(0, 0);
  // The C library would refuse the two signals that it keeps for itself.
  unsigned long all = -1, none = 0;
  struct pollfd fds[2] = {{0, POLLIN}, {-1, POLLIN}};
  if (!strcmp(argv[1], "sigwait")) {
    siginfo_t info = {0};
    syscall(SYS_rt_sigprocmask, SIG_SETMASK, &all, 0, 8);
    for (say(0, getpid()); info.si_signo != 64;)
      if (syscall(SYS_rt_sigtimedwait, &all, &info, 0, 8) > 0) handle(info.si_signo, &info, 0);
    return 0;
  } else if (!strcmp(argv[1], "signalfd")) {
    syscall(SYS_rt_sigprocmask, SIG_SETMASK, &all, 0, 8);
    fds[1].fd = syscall(SYS_signalfd4, -1, &all, 8, 0);
  } else {
    unsigned long action[4];
    struct sigaction handling = {.sa_sigaction = handle, .sa_flags = SA_SIGINFO | SA_RESTART};
    sigfillset(&handling.sa_mask);
    for (int signal = 1; signal <= 64; signal++) sigaction(signal, &handling, 0);
    syscall(SYS_rt_sigaction, SIGUSR1, 0, action, 8);
    for (int signal = 32; signal <= 33; signal++) syscall(SYS_rt_sigaction, signal, action, 0, 8);
    syscall(SYS_rt_sigprocmask, SIG_SETMASK, &none, 0, 8);
  }
  say(0, getpid());
  for (;;) {
    struct signalfd_siginfo info;
    if (poll(fds, 2, -1) <= 0) continue;
    if (!fds[1].revents) return 0;
    if (read(fds[1].fd, &info, sizeof info) > 0) say(info.ssi_signo, info.ssi_code == SI_QUEUE ? info.ssi_int : 0);
  }
}
