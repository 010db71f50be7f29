//! A repeat as a graph: its steps are recorded once, and each round is a launch.
//!
//! The oracle knows nothing of that, so a launch must give what submitting the steps again would.

use std::collections::HashMap;

use doorbell::{Graph, ListParameter, Stream, Tensor};

use super::{Player, Record, Stop, args};
use crate::scenario::{Node, Step};

/// What each launch binds.
#[derive(Default)]
struct Parameters<'c> {
    tensors: HashMap<&'c str, Tensor<u64>>,
    lists: Vec<(ListParameter, &'c [u32])>,
}

impl<'c> Player<'c> {
    pub(super) fn launch(
        &mut self,
        times: u64,
        steps: &'c [Step],
        stream: &mut Stream,
    ) -> Result<(), Stop> {
        let nodes: Vec<_> = steps.iter().filter_map(Step::node).collect();
        // Half of the graphs capture their tensors and lists, and half have them bound.
        let recorded = self.record(&nodes, times.is_multiple_of(2), stream);
        let (graph, Parameters { tensors, lists }) =
            recorded.map_err(|error| self.refusal(&error))?;
        for _ in 0..times {
            self.begin_step()?;
            let mut forecasts = Vec::new();
            for (index, &node) in nodes.iter().enumerate() {
                self.position.push(index);
                let mut forecast = self.oracle.run(node).ok_or_else(|| self.bad_box())?;
                forecasts.push((forecast.state, self.probes(node, Some(&mut forecast))));
                self.position.pop();
            }
            let probes = forecasts.iter().flat_map(|(_, probes)| probes);
            let keys: Vec<_> =
                probes.map(|probe| self.stage.launcher.probes.leave(probe)).collect();
            let run = stream.run(|run| {
                let launch = tensors.iter().fold(run.launch(&graph), |launch, (name, it)| {
                    launch.bind(it, &self.tensors[name].0)
                });
                lists
                    .iter()
                    .fold(launch, |launch, &(list, pages)| launch.list(list, pages))
                    .scalars(&keys)
                    .spawn()
            });
            let run = run.map_err(|error| self.refusal(&error))?;
            let launch_fails =
                Some(forecasts.iter().any(|(state, _)| *state != crate::scenario::State::Done));
            for (forecast, probes) in forecasts {
                self.note_submitted(Record { run: run.clone(), forecast, probes, launch_fails })?;
            }
        }
        Ok(())
    }

    fn record(
        &self,
        nodes: &[Node<'c>],
        binds: bool,
        stream: &Stream,
    ) -> doorbell::Result<(Graph, Parameters<'c>)> {
        let launcher = &self.stage.launcher;
        stream.record(|graph| {
            let (mut bound, mut scalars) = (Parameters::default(), 0..);
            for (&name, (tensor, _)) in self.tensors.iter().filter(|_| binds) {
                bound.tensors.insert(name, graph.parameter(tensor.shape().collect::<Vec<_>>())?);
            }
            for node in nodes {
                let handles = args::handles(*node, |name| {
                    bound.tensors.get(name).unwrap_or(&self.tensors[name].0)
                })?;
                let lists = node
                    .kernels
                    .iter()
                    .flat_map(|kernel| &kernel.args)
                    .filter_map(|arg| arg.pages.as_deref());
                let first = bound.lists.len();
                bound.lists.extend(lists.filter(|_| binds).map(|pages| (graph.list(), pages)));
                let mut parameters = bound.lists[first..].iter().map(|(list, _)| *list);
                let mut kernels = node.kernels.iter().zip(&handles).zip(&mut scalars).map(
                    |((kernel, handles), scalar)| {
                        let list = |pages| {
                            parameters.next().map_or(doorbell::Indices::Given(pages), Into::into)
                        };
                        (
                            kernel.on,
                            args::declare(kernel, handles, launcher.takes_lists(), list),
                            scalar,
                        )
                    },
                );
                let after = node.after.iter().map(|name| &self.events[&**name]);
                if !node.is_group
                    && let Some((on, args, scalar)) = kernels.next()
                {
                    let task = after.fold(graph.task(args), |task, event| task.after(event));
                    launcher.record_single(
                        on.into_iter().fold(task, |task, worker| task.on(worker)),
                        scalar,
                    )?;
                    continue;
                }
                let mut group = graph.group();
                after.for_each(|event| _ = group.after(event));
                kernels.for_each(|(on, args, scalar)| {
                    launcher.record_member(&mut group, on.unwrap_or(0), args, scalar)
                });
                group.spawn()?;
            }
            Ok(bound)
        })
    }
}
