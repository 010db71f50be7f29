//! What a scenario must come to: its steps carried out one by one, element by element.
//!
//! It shares no code with the runtime.

use std::collections::{BTreeMap, HashSet};

use crate::scenario::{Arg, Bounds, Digest, Node, Scenario, State, Step};

pub fn mix(hash: u64, value: u64) -> u64 {
    (hash ^ value).wrapping_mul(0x100_0000_01b3).rotate_left(7)
}

/// A spoiled element is `None`.
struct Tensor {
    shape: Vec<usize>,
    elements: Vec<Option<u64>>,
}

#[derive(Default)]
pub struct Oracle {
    tensors: BTreeMap<String, Tensor>,
    unsuccessful: HashSet<String>,
    kernels: u64,
}

/// How a task or group must end.
pub struct Forecast {
    pub state: State,
    pub kernels: Vec<KernelForecast>,
}

pub struct KernelForecast {
    pub number: u64,
    /// Its hash of what it reads, unless that is spoiled.
    pub hash: Option<u64>,
    /// Where the elements of each argument lie in their tensor.
    pub offsets: Vec<Vec<usize>>,
}

impl Oracle {
    /// The digests that `scenario` ends with, or `None` if it has a step that cannot be right.
    pub fn result(scenario: &Scenario) -> Option<BTreeMap<String, Digest>> {
        let mut oracle = Self::default();
        scenario.tensors.iter().for_each(|(name, shape)| oracle.allocate(name, shape));
        oracle.steps(&scenario.steps)?;
        Some(oracle.digests())
    }

    fn steps(&mut self, steps: &[Step]) -> Option<()> {
        for step in steps {
            match step {
                Step::Set { tensor, bounds, value, refused: false } => {
                    self.set(tensor, bounds.as_ref(), *value)?
                }
                Step::Alloc { tensor, shape, refused: false } => self.allocate(tensor, shape),
                Step::Drop { tensor } => self.drop(tensor),
                Step::Repeat { times, steps, .. } => {
                    (0..*times).try_for_each(|_| self.steps(steps))?
                }
                _ => step
                    .node()
                    .iter()
                    .filter(|node| !node.refused)
                    .try_for_each(|&node| self.run(node).map(drop))?,
            }
        }
        Some(())
    }

    pub fn allocate(&mut self, name: &str, shape: &[usize]) {
        let elements =
            vec![Some(0); shape.iter().fold(1, |product: usize, &len| product.saturating_mul(len))];
        self.tensors.insert(name.into(), Tensor { shape: shape.into(), elements });
    }

    pub fn drop(&mut self, name: &str) {
        self.tensors.remove(name);
    }

    /// Returns `None`, and changes nothing, if the box is no box of the tensor.
    pub fn set(&mut self, name: &str, bounds: Option<&Bounds>, value: u64) -> Option<()> {
        let tensor = self.tensors.get_mut(name)?;
        tensor.offsets(None, bounds)?.into_iter().for_each(|at| tensor.elements[at] = Some(value));
        Some(())
    }

    /// Returns `None`, and changes nothing, if an argument is no box of its tensor.
    pub fn run(&mut self, node: Node<'_>) -> Option<Forecast> {
        let forecast = |(number, kernel): (u64, &crate::scenario::Kernel)| {
            let locate = |arg: &Arg| self.tensors.get(&arg.tensor)?.locate(arg);
            let offsets = kernel.args.iter().map(locate).collect::<Option<Vec<_>>>()?;
            let mut inputs = kernel.args.iter().zip(&offsets).filter(|(arg, _)| arg.access.reads());
            let hash = inputs.try_fold(number, |hash, (arg, offsets)| {
                let elements = &self.tensors[&arg.tensor].elements;
                offsets.iter().try_fold(hash, |hash, &at| Some(mix(hash, elements[at]?)))
            });
            Some(KernelForecast { number, hash, offsets })
        };
        let kernels =
            (self.kernels + 1..).zip(node.kernels).map(forecast).collect::<Option<Vec<_>>>()?;
        self.kernels += kernels.len() as u64;

        let follows_failure = node.after.iter().any(|name| self.unsuccessful.contains(name));
        let is_cancelled = node.kernels.iter().any(|kernel| kernel.cancelled);
        let state = if is_cancelled
            || follows_failure
            || kernels.iter().any(|kernel| kernel.hash.is_none())
        {
            State::Skipped
        } else if node.kernels.iter().any(|kernel| kernel.ends.is_some()) {
            State::Failed
        } else {
            State::Done
        };
        for (kernel, forecast) in node.kernels.iter().zip(&kernels) {
            let hash = forecast.hash.filter(|_| state == State::Done);
            for (arg, offsets) in
                kernel.args.iter().zip(&forecast.offsets).filter(|it| it.0.access.writes())
            {
                let elements = &mut self.tensors.get_mut(&arg.tensor)?.elements;
                (0..)
                    .zip(offsets)
                    .for_each(|(index, &at)| elements[at] = hash.map(|it| it.wrapping_add(index)));
            }
        }
        self.unsuccessful.extend(node.name.filter(|_| state != State::Done).map(String::from));
        Some(Forecast { state, kernels })
    }

    pub fn digests(&self) -> BTreeMap<String, Digest> {
        let digest =
            |tensor: &Tensor| tensor.elements.iter().try_fold(0, |hash, &it| Some(mix(hash, it?)));
        let entry = |(name, tensor): (&String, _)| {
            (name.clone(), digest(tensor).map_or(Digest::Spoiled, Digest::Sound))
        };
        self.tensors.iter().map(entry).collect()
    }
}

impl Tensor {
    /// The offsets of an argument's elements, in the order that its kernel sees them.
    fn locate(&self, arg: &Arg) -> Option<Vec<usize>> {
        let Some(pages) = &arg.pages else {
            return self.offsets(arg.shape.as_ref(), arg.bounds.as_ref());
        };
        let shape = arg.shape.as_ref().unwrap_or(&self.shape);
        let page = |&page: &u32| {
            let first = [page as usize, page as usize + 1];
            self.offsets(
                Some(shape),
                Some(
                    &std::iter::once(first)
                        .chain(shape.iter().skip(1).map(|&len| [0, len]))
                        .collect(),
                ),
            )
        };
        Some(pages.iter().map(page).collect::<Option<Vec<_>>>()?.concat())
    }

    /// The offsets of a box's elements, in row-major order.
    fn offsets(&self, shape: Option<&Vec<usize>>, bounds: Option<&Bounds>) -> Option<Vec<usize>> {
        let shape = shape.unwrap_or(&self.shape);
        let len = shape.iter().try_fold(1, |product: usize, &len| product.checked_mul(len))?;
        let Some(bounds) = bounds else {
            return (len == self.elements.len()).then(|| (0..len).collect());
        };
        let is_inside = |(&[from, to], &len): (&[usize; 2], &usize)| from <= to && to <= len;
        if len != self.elements.len()
            || bounds.len() != shape.len()
            || !bounds.iter().zip(shape).all(is_inside)
        {
            return None;
        }
        let start = if bounds.iter().any(|[from, to]| from == to) { vec![] } else { vec![0] };
        Some(bounds.iter().zip(shape).fold(start, |outer, (&[from, to], len)| {
            outer
                .iter()
                .flat_map(|offset| (from..to).map(move |index| offset * len + index))
                .collect()
        }))
    }
}
