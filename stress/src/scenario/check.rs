//! What makes a well-formed file a valid scenario: its names resolve, and it is of a size to run.
//!
//! Boxes, workers and groups are not judged here. That is the runtime's job.

use std::collections::HashMap;

use super::{Kernel, Node, Scenario, State, Step};

/// Steps and members, with repeats written out.
const MAX_STEPS: u64 = 1_000_000_000;
/// In all the tensors that exist at one time. The oracle keeps a copy of each.
const MAX_ELEMENTS: usize = 1 << 26;

#[derive(Clone, Copy, PartialEq)]
enum Named {
    Task { is_held: bool },
    Member { is_held: bool },
    Group,
}

#[derive(Default)]
struct Scope<'s> {
    tensors: HashMap<&'s str, usize>,
    elements: usize,
    names: HashMap<&'s str, Named>,
    /// The tensors made or dropped so far, in order, so that a repeat can tell what its body did.
    changes: Vec<(&'s str, Option<usize>)>,
    is_repeating: bool,
}

type Verdict<T = ()> = Result<T, String>;

fn require(holds: bool, complaint: impl FnOnce() -> String) -> Verdict {
    if holds { Ok(()) } else { Err(complaint()) }
}

impl Scenario {
    pub fn check(&self) -> Verdict {
        let mut scope = Scope::default();
        for (name, shape) in &self.tensors {
            scope.allocate(name, shape).map_err(|why| format!("tensors: {why}"))?;
        }
        scope.steps(&self.steps)?;
        self.result
            .keys()
            .try_for_each(|name| scope.tensor(name).map_err(|why| format!("result: {why}")))
    }
}

impl<'s> Scope<'s> {
    /// Returns how many steps these come to.
    fn steps(&mut self, steps: &'s [Step]) -> Verdict<u64> {
        steps.iter().enumerate().try_fold(0, |total: u64, (index, step)| {
            let place = |why: String| {
                let separator = if why.starts_with("steps[") { "." } else { ": " };
                format!("steps[{index}]{separator}{why}")
            };
            let total = total.saturating_add(self.step(step).map_err(place)?);
            require(total <= MAX_STEPS, || {
                place(format!("that makes more than {MAX_STEPS} steps"))
            })?;
            Ok(total)
        })
    }

    fn step(&mut self, step: &'s Step) -> Verdict<u64> {
        if let Some(node) = step.node() {
            return self.node(node).map(|()| node.kernels.len().max(1) as u64);
        }
        match step {
            Step::Release { names } => names.iter().try_for_each(|name| {
                let is_held = matches!(
                    self.named(name)?,
                    Named::Task { is_held: true } | Named::Member { is_held: true }
                );
                require(is_held, || format!("{name:?} is not a held kernel"))
            })?,
            Step::Expect { state, names } => names.iter().try_for_each(|name| {
                let is_of_kernels = matches!(state, State::Waiting | State::Running);
                match self.named(name)? {
                    Named::Group if is_of_kernels => {
                        Err(format!("only a member of group {name:?} can be {state}"))
                    }
                    Named::Member { .. } if !is_of_kernels => {
                        Err(format!("only the group of {name:?} can be {state}"))
                    }
                    _ => Ok(()),
                }
            })?,
            Step::Set { tensor, .. } => self.tensor(tensor)?,
            Step::Alloc { tensor, shape, refused: false } => self.allocate(tensor, shape)?,
            Step::Drop { tensor } => {
                self.tensor(tensor)?;
                self.change(tensor, None);
            }
            Step::Repeat { times, steps, graph } => {
                let is_plain = |node: Node<'_>| {
                    !node.refused && node.kernels.iter().all(|it| !it.bulk && !it.cancelled)
                };
                let can_record =
                    !graph || steps.iter().all(|step| step.node().is_some_and(is_plain));
                require(can_record, || {
                    "a graph holds only tasks and groups that are not refused, bulk or cancelled"
                        .into()
                })?;
                return self.repeat(*times, steps);
            }
            _ => {}
        }
        Ok(1)
    }

    fn repeat(&mut self, times: u64, steps: &'s [Step]) -> Verdict<u64> {
        let (start, was_repeating) =
            (self.changes.len(), std::mem::replace(&mut self.is_repeating, true));
        let count = self.steps(steps)?;
        self.is_repeating = was_repeating;
        // Walking the body again would take exponential time for nested repeats. If it leaves the
        // same tensors as it found, every round is as valid as the first.
        let mut found = HashMap::new();
        for &(name, before) in &self.changes[start..] {
            found.entry(name).or_insert(before);
        }
        for (name, before) in found {
            if times == 0 {
                self.change(name, before);
            }
            let is_kept = times == 1 || before.is_some() == self.tensors.contains_key(name);
            require(is_kept, || {
                format!("tensor {name:?} would be made or dropped again in the next round")
            })?;
        }
        Ok(times.saturating_mul(count.max(1)))
    }

    fn node(&mut self, node: Node<'s>) -> Verdict {
        for name in node.after {
            let is_member = matches!(self.named(name)?, Named::Member { .. });
            require(!is_member, || format!("`after` names member {name:?} instead of its group"))?;
        }
        for Kernel { name, on, args, hold, after, refused, bulk, cancelled, .. } in node.kernels {
            args.iter().try_for_each(|arg| self.tensor(&arg.tensor))?;
            let is_clear = |arg: &super::Arg| {
                arg.pages.is_none()
                    || (arg.bounds.is_none() && arg.access != super::Access::ReadUnguarded)
            };
            require(args.iter().all(is_clear), || {
                "`pages` goes with neither `box` nor `read_unguarded`".into()
            })?;
            if node.is_group {
                require(!bulk && !cancelled, || "only a task is `bulk` or `cancelled`".into())?;
                require(on.is_some(), || "a member needs `on`".into())?;
                require(after.is_empty() && !refused, || {
                    "`after` and `refused` belong on the group".into()
                })?;
            }
            let named = if node.is_group {
                Named::Member { is_held: *hold }
            } else {
                Named::Task { is_held: *hold }
            };
            self.define(name.as_deref().filter(|_| !node.refused), named)?;
        }
        self.define(node.name.filter(|_| node.is_group && !node.refused), Named::Group)
    }

    fn define(&mut self, name: Option<&'s str>, named: Named) -> Verdict {
        let Some(name) = name else { return Ok(()) };
        require(!self.is_repeating, || format!("a step inside a repeat has the name {name:?}"))?;
        require(self.names.insert(name, named).is_none(), || format!("the name {name:?} is taken"))
    }

    fn named(&self, name: &str) -> Verdict<Named> {
        self.names
            .get(name)
            .copied()
            .ok_or_else(|| format!("nothing earlier has the name {name:?}"))
    }

    fn tensor(&self, name: &str) -> Verdict {
        require(self.tensors.contains_key(name), || format!("there is no tensor {name:?}"))
    }

    fn allocate(&mut self, name: &'s str, shape: &[usize]) -> Verdict {
        require(!self.tensors.contains_key(name), || {
            format!("there is a tensor {name:?} already")
        })?;
        let elements = shape.iter().fold(1, |product: usize, &len| product.saturating_mul(len));
        let fits = elements <= MAX_ELEMENTS - self.elements;
        require(fits, || format!("with {name:?} there are more than {MAX_ELEMENTS} elements"))?;
        self.change(name, Some(elements));
        Ok(())
    }

    fn change(&mut self, name: &'s str, elements: Option<usize>) {
        let before = match elements {
            Some(elements) => self.tensors.insert(name, elements),
            None => self.tensors.remove(name),
        };
        self.elements = self.elements + elements.unwrap_or(0) - before.unwrap_or(0);
        self.changes.push((name, before));
    }
}
