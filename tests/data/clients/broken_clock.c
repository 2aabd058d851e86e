/* Preloaded, it makes clock_gettime fail in the threads that ask for that. */
#include <errno.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

static __thread int is_broken;

void break_clock(int on) { is_broken = on; }

int clock_gettime(clockid_t clock, struct timespec *now) {
    if (!is_broken) return syscall(SYS_clock_gettime, clock, now);
    errno = EINVAL;
    return -1;
}
