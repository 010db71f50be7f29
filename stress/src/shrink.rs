//! Making a failing case smaller while it still fails.

use crate::replay::Case;
use crate::scenario::{Access, Kernel, Scenario, Step};

/// Tries simpler cases until none `fails`, and returns the last that did.
pub fn shrink(mut case: Case, mut fails: impl FnMut(&Case) -> bool) -> Case {
    let mut is_shrinking = true;
    while std::mem::take(&mut is_shrinking) {
        let mut attempt = |case: &mut Case, simplify: &dyn Fn(&mut Case) -> bool| {
            let mut simpler = case.clone();
            let is_better =
                simplify(&mut simpler) && simpler.scenarios.iter().all(is_fair) && fails(&simpler);
            if is_better {
                (*case, is_shrinking) = (simpler, true);
            }
            is_better
        };
        attempt(&mut case, &|case| case.drop_after.take().is_some());
        for index in (0..case.scenarios.len()).rev() {
            attempt(&mut case, &|case| {
                case.scenarios.len() > 1 && {
                    case.scenarios.remove(index);
                    true
                }
            });
        }
        for index in 0..case.scenarios.len() {
            let mut attempt = |simplify: &dyn Fn(&mut Scenario) -> bool| {
                attempt(&mut case, &|case| simplify(&mut case.scenarios[index]));
                case.scenarios[index].clone()
            };
            let mut scenario = attempt(&drop_unused_tensors);
            let mut chunk = scenario.steps.len();
            while chunk > 0 {
                for start in (0..scenario.steps.len()).step_by(chunk).rev() {
                    scenario = attempt(&|it| drop_steps(it, start, chunk));
                }
                chunk /= 2;
            }
            for step in (0..scenario.steps.len()).rev() {
                for choice in (0..simpler(&scenario.steps[step]).len()).rev() {
                    attempt(&|it| {
                        let replacement = it
                            .steps
                            .get(step)
                            .and_then(|step| simpler(step).into_iter().nth(choice));
                        replacement
                            .map(|steps| it.steps.splice(step..=step, steps).count())
                            .is_some()
                    });
                }
            }
        }
    }
    case
}

/// Whether a scenario is valid, and blames the runtime for no deadlock or race of its own making.
fn is_fair(scenario: &Scenario) -> bool {
    let nodes = || scenario.steps.iter().filter_map(Step::node);
    let is_released = |name: &String| {
        scenario
            .steps
            .iter()
            .any(|step| matches!(step, Step::Release { names } if names.contains(name)))
    };
    let is_awaited = |name: &String| {
        nodes().any(|node| node.after.contains(name) && !node.kernels[0].args.is_empty())
    };
    let is_fair = |kernel: &Kernel| {
        let is_unguarded = kernel.args.iter().any(|arg| arg.access == Access::ReadUnguarded);
        (!kernel.hold || kernel.name.iter().any(is_released))
            && (!is_unguarded || kernel.name.iter().any(is_awaited))
    };
    scenario.check().is_ok() && nodes().flat_map(|node| node.kernels).all(is_fair)
}

/// Drops up to `count` steps, and the releases of what they held, as neither can go alone.
fn drop_steps(Scenario { steps, .. }: &mut Scenario, start: usize, count: usize) -> bool {
    let dropped: Vec<_> =
        steps.drain(start.min(steps.len())..steps.len().min(start + count)).collect();
    let kernels = || dropped.iter().filter_map(Step::node).flat_map(|node| node.kernels);
    steps.retain_mut(|step| {
        let Step::Release { names } = step else { return true };
        names.retain(|name| kernels().all(|kernel| kernel.name.as_ref() != Some(name)));
        !names.is_empty()
    });
    !dropped.is_empty()
}

fn drop_unused_tensors(scenario: &mut Scenario) -> bool {
    let before = scenario.tensors.len();
    for name in scenario.tensors.clone().into_keys() {
        let shape = scenario.tensors.remove(&name);
        if scenario.check().is_err() {
            scenario.tensors.extend(shape.map(|shape| (name, shape)));
        }
    }
    scenario.tensors.len() < before
}

/// What a step could be replaced with, the boldest last.
fn simpler(step: &Step) -> Vec<Vec<Step>> {
    let mut steps = Vec::new();
    match step {
        Step::Task(task) if !task.refused => steps.extend(simpler_kernels(task).map(Step::Task)),
        Step::Group(group) if !group.refused => {
            for (rank, member) in group.members.iter().enumerate() {
                let others = (group.members.len() > 1).then_some(None);
                for replacement in simpler_kernels(member).map(Some).chain(others) {
                    let mut group = group.clone();
                    group.members.splice(rank..=rank, replacement);
                    steps.push(Step::Group(group));
                }
            }
            steps.extend((!group.after.is_empty()).then(|| {
                Step::Group(crate::scenario::Group { after: Vec::new(), ..group.clone() })
            }));
        }
        Step::Repeat { times, graph, steps: body } => {
            for (index, inner) in body.iter().enumerate() {
                for replacement in simpler(inner).into_iter().chain([Vec::new()]) {
                    let mut body = body.clone();
                    body.splice(index..=index, replacement);
                    steps.push(Step::Repeat { times: *times, graph: *graph, steps: body });
                }
            }
            steps.extend((*times > 1).then(|| Step::Repeat {
                times: times / 2,
                graph: *graph,
                steps: body.clone(),
            }));
            return steps.into_iter().map(|step| vec![step]).chain([body.clone()]).collect();
        }
        _ => {}
    }
    steps.into_iter().map(|step| vec![step]).collect()
}

fn simpler_kernels(kernel: &Kernel) -> impl Iterator<Item = Kernel> {
    let without_arg = |index| {
        let mut kernel = kernel.clone();
        kernel.args.remove(index);
        kernel
    };
    let plainer =
        [Kernel { ends: None, ..kernel.clone() }, Kernel { after: Vec::new(), ..kernel.clone() }];
    (0..kernel.args.len()).map(without_arg).chain(plainer).filter(move |other| other != kernel)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::generate;
    use crate::oracle::Oracle;
    use crate::scenario::Digest;

    #[test]
    fn a_case_that_spoils_a_tensor_shrinks_to_the_one_failing_write() {
        let spoils = |case: &Case| {
            let results = case.scenarios.iter().filter_map(Oracle::result);
            results.flat_map(|result| result.into_values()).any(|digest| digest == Digest::Spoiled)
        };
        for case in (0..).map(|seed| generate::case(seed, None)).filter(spoils).take(5) {
            let shrunk = shrink(case, spoils);
            let [scenario] = &shrunk.scenarios[..] else { panic!("{shrunk:?}") };
            assert!(
                spoils(&shrunk) && scenario.steps.len() <= 2 && scenario.tensors.len() <= 1,
                "{scenario:?}"
            );
        }
    }
}
