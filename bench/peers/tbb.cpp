/* tbb replay CELLS STEPS ROUNDS: builds a oneTBB flow graph from the steps and then the edges on
 * standard input, and runs it on THREADS threads. */
#include <deque>
#include <oneapi/tbb/flow_graph.h>
#include <oneapi/tbb/global_control.h>
#include <vector>

#include "steps.h"

using namespace oneapi::tbb;
using Message = flow::continue_msg;

static flow::graph *graph;
static std::deque<flow::continue_node<Message>> *nodes;
static std::vector<long> sources;
static int is_checked;

int main(int argc, char **argv) {
    if (argc != 5) return 2;
    read_steps(argv + 2);
    global_control threads(global_control::max_allowed_parallelism, atoi(getenv("THREADS")));
    flow::graph the_graph;
    std::deque<flow::continue_node<Message>> the_nodes;
    graph = &the_graph, nodes = &the_nodes;
    std::vector<bool> has_predecessor(step_count);
    for (long n = 0; n < step_count; n++) the_nodes.emplace_back(the_graph, [n](Message) { kernel(n, is_checked); });
    for (uint32_t edge[2]; fread(edge, sizeof edge, 1, stdin);) {
        make_edge(the_nodes[edge[0]], the_nodes[edge[1]]);
        has_predecessor[edge[1]] = true;
    }
    for (long n = 0; n < step_count; n++) if (!has_predecessor[n]) sources.push_back(n);
    measure([](int checked) {
        is_checked = checked;
        for (long n : sources) (*nodes)[n].try_put(Message());
        graph->wait_for_all();
    }, atol(argv[4]));
}
