/* Runs a workload with OpenMP `depend` tasks on two threads.
 *
 *   openmp graph CELLS STEPS ROUNDS   reads the steps from standard input, as graph.rs writes them;
 *                                     prints the digest, the submitter's share and ns per task
 *   openmp round-trip COUNT           prints each round trip's ns
 */
#include <omp.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

struct step { uint32_t output, updates, input_count, inputs[3]; };
struct cell { _Alignas(64) uint64_t value; };

static struct cell *cells;
static struct step *steps;
static long step_count;
static _Thread_local long ran_here;

static int64_t now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000000000LL + time.tv_nsec;
}

static uint64_t mix(uint64_t hash, uint64_t value) {
    uint64_t product = (hash ^ value) * 0x100000001b3ULL;
    return product << 7 | product >> 57;
}

static void check(long number) {
    const struct step *step = &steps[number];
    uint64_t hash = mix(number, cells[step->output].value);
    for (uint32_t i = 0; i < step->input_count; i++) hash = mix(hash, cells[step->inputs[i]].value);
    cells[step->output].value = hash;
}

/* A task with an empty body would be compiled away, so even the timed one counts itself. */
#define KERNEL { if (checked) check(n); ran_here++; }

static void submit_all(int checked) {
    for (long n = 0; n < step_count; n++) {
        const struct step *step = &steps[n];
        struct cell *out = &cells[step->output], *a = &cells[step->inputs[0]],
                    *b = &cells[step->inputs[1]], *c = &cells[step->inputs[2]];
        /* OpenMP gives `out` and `inout` the same meaning. */
        switch (step->input_count) {
        case 0:
#pragma omp task depend(inout : out[0])
            KERNEL break;
        case 1:
#pragma omp task depend(in : a[0]) depend(inout : out[0])
            KERNEL break;
        case 2:
#pragma omp task depend(in : a[0], b[0]) depend(inout : out[0])
            KERNEL break;
        default:
#pragma omp task depend(in : a[0], b[0], c[0]) depend(inout : out[0])
            KERNEL break;
        }
    }
#pragma omp taskwait
}

static void graph(long cell_count, long rounds) {
    submit_all(1);
    uint64_t digest = 0;
    for (long i = 0; i < cell_count; i++) digest = mix(digest, cells[i].value);
    ran_here = 0;
    int64_t start = now();
    for (long round = 0; round < rounds; round++) submit_all(0);
    double elapsed = now() - start, tasks = (double)rounds * step_count;
    printf("%llu %f %f\n", (unsigned long long)digest, ran_here / tasks, elapsed / tasks);
}

/* Spins rather than calling `taskwait`, which would run the task on this thread. */
static void round_trips(long count) {
    static _Alignas(64) atomic_long done;
    int64_t *times = calloc(count, sizeof *times);
    for (long n = 0; times && n < count; n++) {
        int64_t start = now();
#pragma omp task
        atomic_store_explicit(&done, n + 1, memory_order_release);
        while (atomic_load_explicit(&done, memory_order_acquire) != n + 1) {}
        times[n] = now() - start;
    }
    for (long n = 0; times && n < count; n++) printf("%lld\n", (long long)times[n]);
    free(times);
}

int main(int argc, char **argv) {
    int is_graph = argc == 5 && !strcmp(argv[1], "graph");
    if (!is_graph && (argc != 3 || strcmp(argv[1], "round-trip"))) return 2;
    long count = atol(argv[2]);
    if (is_graph) {
        step_count = atol(argv[3]);
        cells = aligned_alloc(_Alignof(struct cell), count * sizeof *cells);
        steps = calloc(step_count, sizeof *steps);
        if (!cells || !steps || fread(steps, sizeof *steps, step_count, stdin) != (size_t)step_count) return 2;
        memset(cells, 0, count * sizeof *cells);
    }
#pragma omp parallel num_threads(2)
#pragma omp master
    {
        if (omp_get_num_threads() != 2) exit(3);
        if (is_graph) graph(count, atol(argv[4]));
        else round_trips(count);
    }
    return 0;
}
