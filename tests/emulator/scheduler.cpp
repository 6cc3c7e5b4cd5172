// Runs a block's threads as fibers. Each warp runs as far ahead of the next as barriers allow, so a
// missing barrier reads poison or stale data.
#include "scheduler.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <ucontext.h>

dim3 threadIdx, blockIdx, blockDim, gridDim;

namespace {

constexpr unsigned WARP = 32, MOST_THREADS = 1024, STACK_BYTES = 128 * 1024;
constexpr unsigned MOST_SHARED = 48 * 1024, GUARD_BYTES = 4096, POISON = 0xa5;

enum State { RUNNABLE, AT_EXCHANGE, AT_BARRIER, FINISHED };

struct Fiber {
    jmp_buf context;
    char* stack;
    bool started;
    State state;
    int line;
    unsigned long long value;
};

Fiber fibers[MOST_THREADS];
jmp_buf scheduler, abandon;
void (*kernel)(void**);
void** kernel_arguments;
unsigned long long exchanged[WARP];
bool any_predicate;
char fault[256];
alignas(16) unsigned char shared[GUARD_BYTES + MOST_SHARED + GUARD_BYTES];

[[noreturn]] void fail(const char* format, ...) {
    va_list values;
    va_start(values, format);
    vsnprintf(fault, sizeof fault, format, values);
    va_end(values);
    for (Fiber& fiber : fibers) fiber.started = false;
    _longjmp(abandon, 1);
}

// ucontext only starts a fiber. Switches use _longjmp, which makes no system call.
void pause(State state, int line, unsigned long long value) {
    Fiber& fiber = fibers[threadIdx.x];
    fiber.state = state;
    fiber.line = line;
    fiber.value = value;
    if (!_setjmp(fiber.context)) _longjmp(scheduler, 1);
}

void fiber_main() {
    for (;;) {
        kernel(kernel_arguments);
        pause(FINISHED, 0, 0);
    }
}

void resume(unsigned thread) {
    Fiber& fiber = fibers[thread];
    threadIdx.x = thread;
    if (_setjmp(scheduler)) return;
    if (fiber.started) _longjmp(fiber.context, 1);
    if (!fiber.stack) fiber.stack = (char*)malloc(STACK_BYTES);
    fiber.started = true;
    static ucontext_t start;
    getcontext(&start);
    start.uc_stack = {};
    start.uc_stack.ss_sp = fiber.stack;
    start.uc_stack.ss_size = STACK_BYTES;
    makecontext(&start, fiber_main, 0);
    setcontext(&start);
}

void require_together(unsigned first, unsigned count, const char* what) {
    for (unsigned thread = first; thread < first + count; ++thread)
        if (fibers[thread].state != fibers[first].state || fibers[thread].line != fibers[first].line)
            fail("threads %u and %u of block %u do not reach the same %s (lines %d and %d; 0 is the end)", first,
                 thread, blockIdx.x, what, fibers[first].line, fibers[thread].line);
}

void run_warp(unsigned first, bool reverse) {
    for (;;) {
        bool exchanging = false;
        for (unsigned i = 0; i < WARP; ++i) {
            const unsigned thread = first + (reverse ? WARP - 1 - i : i);
            resume(thread);
            exchanging |= fibers[thread].state == AT_EXCHANGE;
        }
        if (!exchanging) return;
        require_together(first, WARP, "shuffle");
        for (unsigned lane = 0; lane < WARP; ++lane) exchanged[lane] = fibers[first + lane].value;
    }
}

void run_block(bool reverse) {
    const unsigned warps = blockDim.x / WARP;
    do {
        for (unsigned i = 0; i < warps; ++i) run_warp((reverse ? warps - 1 - i : i) * WARP, reverse);
        require_together(0, blockDim.x, "barrier");
        any_predicate = false;
        for (unsigned thread = 0; thread < blockDim.x; ++thread) any_predicate |= fibers[thread].value;
    } while (fibers[0].state != FINISHED);
}

}  // namespace

bool emulator::block_barrier(int line, bool predicate) {
    pause(AT_BARRIER, line, predicate);
    return any_predicate;
}

const unsigned long long* emulator::warp_exchange(int line, unsigned mask, unsigned long long value) {
    if (mask != ~0u) fail("only full warp masks are emulated (line %d)", line);
    pause(AT_EXCHANGE, line, value);
    return exchanged;
}

void* dynamic_shared() { return shared + GUARD_BYTES; }

const char* emulator::run(const Launch& launch, void (*body)(void**), void** arguments, char* shared_begin,
                          char* shared_end) {
    if (_setjmp(abandon)) return fault;
    if (launch.threads == 0 || launch.threads % WARP || launch.threads > MOST_THREADS)
        fail("a block of %u threads", launch.threads);
    if (launch.dynamic_shared_bytes > MOST_SHARED) fail("%u bytes of shared memory", launch.dynamic_shared_bytes);
    kernel = body;
    kernel_arguments = arguments;
    gridDim = {launch.blocks, 1, 1};
    blockDim = {launch.threads, 1, 1};
    const unsigned char* const after = shared + GUARD_BYTES + launch.dynamic_shared_bytes;
    for (unsigned i = 0; i < launch.blocks; ++i) {
        blockIdx.x = launch.reverse ? launch.blocks - 1 - i : i;
        memset(shared, POISON, 2 * GUARD_BYTES + launch.dynamic_shared_bytes);
        memset(shared_begin, POISON, shared_end - shared_begin);
        run_block(launch.reverse);
        if (shared[0] != POISON || memcmp(shared, shared + 1, GUARD_BYTES - 1) || memcmp(shared, after, GUARD_BYTES))
            fail("block %u wrote outside its shared memory", blockIdx.x);
    }
    return nullptr;
}

// Kernels are compiled with -fsanitize=alignment and no sanitizer library, so g++ calls this.
struct Mismatch { const char* file; unsigned line; };
extern "C" void __ubsan_handle_type_mismatch_v1(const Mismatch* where, void* address) {
    fail("misaligned access to %p at %s:%u", address, where->file, where->line);
}
