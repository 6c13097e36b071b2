/* Exits with 0 if this process can have a hardware watchpoint signal it, and with 1 if not. */
#include <linux/hw_breakpoint.h>
#include <linux/perf_event.h>
#include <signal.h>
#include <stdint.h>
#include <sys/syscall.h>
#include <unistd.h>

static void succeed(int number)
{
    _exit(number != SIGTRAP);
}

int main(void)
{
    static volatile uint64_t word;
    struct perf_event_attr watchpoint = {
        .type = PERF_TYPE_BREAKPOINT,
        .size = sizeof watchpoint,
        .bp_type = HW_BREAKPOINT_RW,
        .bp_addr = (uintptr_t)&word,
        .bp_len = sizeof word,
        .sample_period = 1,
        .exclude_kernel = 1,
        .exclude_hv = 1,
        .remove_on_exec = 1,
        .sigtrap = 1,
    };
    signal(SIGTRAP, succeed);
    syscall(SYS_perf_event_open, &watchpoint, 0, -1, -1, 0);
    word = 1;
    return 1;
}
