/* What the drivers share: the steps as graph.rs writes them, and the kernel that checks their order. */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

struct step { uint32_t output, updates, input_count, inputs[3]; };
struct __attribute__((aligned(64))) cell { uint64_t value; };

static struct cell *cells;
static struct step *steps;
static long cell_count, step_count;
static __thread long ran_here;

static int64_t now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000000000LL + time.tv_nsec;
}

static uint64_t mix(uint64_t hash, uint64_t value) {
    uint64_t product = (hash ^ value) * 0x100000001b3ULL;
    return product << 7 | product >> 57;
}

/* A task with an empty body could be compiled away, so even the timed one counts itself. */
static inline void kernel(long number, int checked) {
    ran_here++;
    if (!checked) return;
    const struct step *step = &steps[number];
    uint64_t hash = mix(number, cells[step->output].value);
    for (uint32_t i = 0; i < step->input_count; i++) hash = mix(hash, cells[step->inputs[i]].value);
    cells[step->output].value = hash;
}

/* Reads the steps from standard input, given the arguments CELLS and STEPS. */
static void read_steps(char **counts) {
    cell_count = atol(counts[0]);
    step_count = atol(counts[1]);
    cells = (struct cell *)aligned_alloc(sizeof *cells, cell_count * sizeof *cells);
    steps = (struct step *)calloc(step_count, sizeof *steps);
    if (!cells || !steps || fread(steps, sizeof *steps, step_count, stdin) != (size_t)step_count) exit(2);
    memset(cells, 0, cell_count * sizeof *cells);
}

/* Runs the steps once checked and ROUNDS times timed. Prints the digest, this thread's share of the
 * tasks, and ns per task. */
static void measure(void (*run)(int checked), long rounds) {
    run(1);
    uint64_t digest = 0;
    for (long i = 0; i < cell_count; i++) digest = mix(digest, cells[i].value);
    ran_here = 0;
    int64_t start = now();
    for (long round = 0; round < rounds; round++) run(0);
    double elapsed = now() - start, tasks = (double)rounds * step_count;
    printf("%llu %f %f\n", (unsigned long long)digest, ran_here / tasks, elapsed / tasks);
}
