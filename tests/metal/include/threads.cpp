// Runs a grid on one x86-64 core. A thread that reaches a barrier is set aside until the rest of its group has too.

typedef unsigned long Word;
enum { GROUP = -1, LANE = -2, THREADS = -3, MOST_ARGUMENTS = 34, MOST_THREADS = 1024, STACK_WORDS = 8192 };

static void (*entry)(...);
static Word arguments[MOST_ARGUMENTS];
static int lane_argument;

static Word stacks[MOST_THREADS][STACK_WORDS + 8] __attribute__((aligned(16)));
static Word *parked[MOST_THREADS], *scheduler;
static int lane, finished;
static bool on_own_stack, diverged;

__attribute__((naked)) static void swap(Word **save, Word *resume) {
    asm("push %rbx; push %rbp; push %r12; push %r13; push %r14; push %r15; mov %rsp, (%rdi); mov %rsi, %rsp;"
        "pop %r15; pop %r14; pop %r13; pop %r12; pop %rbp; pop %rbx; ret");
}

// Every argument of a kernel is a pointer or a uint, and so takes one word. Spare ones do no harm.
static void run_thread() {
    if (lane_argument >= 0) arguments[lane_argument] = lane;
    const Word *a = arguments;
#define EIGHT(i) a[i], a[i + 1], a[i + 2], a[i + 3], a[i + 4], a[i + 5], a[i + 6], a[i + 7]
    entry(EIGHT(0), EIGHT(8), EIGHT(16), EIGHT(24), a[32], a[33]);
}

static void run_and_leave() {
    run_thread();
    finished++;
    swap(&parked[lane], scheduler);
}

static void start_on_own_stack() {
    Word *top = stacks[lane] + STACK_WORDS - 2;
    *top = (Word)run_and_leave;
    swap(&scheduler, top - 6);
}

extern "C" void standin_barrier() {
    if (on_own_stack) swap(&parked[lane], scheduler);
    else diverged = true;
}

static void run_group(int threads) {
    on_own_stack = true, finished = lane = 0;
    start_on_own_stack();
    // If the first thread met no barrier then no other may, and they need no stacks.
    on_own_stack = !finished;
    for (lane = 1; lane < threads; lane++) on_own_stack ? start_on_own_stack() : run_thread();
    if (!on_own_stack) return;
    while (!finished)
        for (lane = 0; lane < threads; lane++) swap(&scheduler, parked[lane]);
    diverged |= finished < threads;
}

// `given` holds addresses, and GROUP, LANE or THREADS for a built-in. Returns whether some thread missed a barrier.
extern "C" bool standin_dispatch(void (*function)(...), const long *given, int count, Word groups, int threads) {
    entry = function, lane_argument = -1, diverged = false;
    for (Word group = 0; group < groups && !diverged; group++) {
        for (int i = 0; i < count; i++) {
            arguments[i] = given[i] == GROUP ? group : given[i] == THREADS ? threads : given[i];
            if (given[i] == LANE) lane_argument = i;
        }
        run_group(threads);
    }
    return diverged;
}

namespace metal::precise {
float divide(float a, float b) { return a / b; }
float pow(float a, float b) { return __builtin_powf(a, b); }
float sqrt(float v) { return __builtin_sqrtf(v); }
float exp(float v) { return __builtin_expf(v); }
float log(float v) { return __builtin_logf(v); }
float tanh(float v) { return __builtin_tanhf(v); }
}
