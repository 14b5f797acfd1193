// Preloaded into the broker, this sets its calendar CLOCK_AHEAD_MS ahead, so that a test can
// restart it "three days later".
#define _GNU_SOURCE
#include <stdlib.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

static long long ahead_ms;

__attribute__((constructor)) static void read_setting(void) {
  const char *setting = getenv("CLOCK_AHEAD_MS");
  ahead_ms = setting ? atoll(setting) : 0;
}

int clock_gettime(clockid_t clock, struct timespec *now) {
  int status = syscall(SYS_clock_gettime, clock, now);
  if (status == 0 && (clock == CLOCK_REALTIME || clock == CLOCK_REALTIME_COARSE)) {
    long long nanoseconds = now->tv_nsec + ahead_ms % 1000 * 1000000;
    now->tv_sec += ahead_ms / 1000 + nanoseconds / 1000000000;
    now->tv_nsec = nanoseconds % 1000000000;
  }
  return status;
}
