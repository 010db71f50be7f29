/* Runs a workload with OpenMP `depend` tasks on two threads.
 *
 *   openmp graph CELLS STEPS ROUNDS   infers the order of the steps on standard input
 *   openmp round-trip COUNT           prints each round trip's ns
 */
#include <omp.h>
#include <stdatomic.h>

#include "steps.h"

static void submit_all(int checked) {
    for (long n = 0; n < step_count; n++) {
        const struct step *step = &steps[n];
        struct cell *out = &cells[step->output], *a = &cells[step->inputs[0]],
                    *b = &cells[step->inputs[1]], *c = &cells[step->inputs[2]];
        /* OpenMP gives `out` and `inout` the same meaning. */
        switch (step->input_count) {
        case 0:
#pragma omp task depend(inout : out[0])
            kernel(n, checked);
            break;
        case 1:
#pragma omp task depend(in : a[0]) depend(inout : out[0])
            kernel(n, checked);
            break;
        case 2:
#pragma omp task depend(in : a[0], b[0]) depend(inout : out[0])
            kernel(n, checked);
            break;
        default:
#pragma omp task depend(in : a[0], b[0], c[0]) depend(inout : out[0])
            kernel(n, checked);
            break;
        }
    }
#pragma omp taskwait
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
    if (is_graph) read_steps(argv + 2);
#pragma omp parallel num_threads(2)
#pragma omp master
    {
        if (omp_get_num_threads() != 2) exit(3);
        if (is_graph) measure(submit_all, atol(argv[4]));
        else round_trips(atol(argv[2]));
    }
    return 0;
}
