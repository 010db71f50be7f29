/* taskflow replay CELLS STEPS ROUNDS: builds a Taskflow graph from the steps and then the edges on
 * standard input, and runs it on THREADS workers. */
#include <taskflow/taskflow.hpp>

#include "steps.h"

static tf::Executor *executor;
static tf::Taskflow flow;
static int is_checked;

int main(int argc, char **argv) {
    if (argc != 5) return 2;
    read_steps(argv + 2);
    std::vector<tf::Task> tasks;
    for (long n = 0; n < step_count; n++) tasks.push_back(flow.emplace([n] { kernel(n, is_checked); }));
    for (uint32_t edge[2]; fread(edge, sizeof edge, 1, stdin);) tasks[edge[0]].precede(tasks[edge[1]]);
    tf::Executor workers(atoi(getenv("THREADS")));
    executor = &workers;
    /* Driven from a worker, so that no round waits for a thread to wake. */
    workers.async([rounds = atol(argv[4])] {
        measure([](int checked) { is_checked = checked; executor->corun(flow); }, rounds);
    }).wait();
}
