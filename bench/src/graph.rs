//! The task graphs, described once for every runtime.

use std::collections::BTreeSet;

pub const TASKS: usize = 200_000;

/// One task: it reads up to three cells and writes another.
#[derive(Clone, Copy)]
pub struct Step {
    pub output: u32,
    /// Whether it reads its output too.
    pub updates: bool,
    input_count: u8,
    inputs: [u32; 3],
}

impl Step {
    fn new(output: usize, updates: bool, inputs: &[usize]) -> Self {
        let padded = std::array::from_fn(|index| inputs.get(index).map_or(0, |&cell| cell as u32));
        Self { output: output as u32, updates, input_count: inputs.len() as u8, inputs: padded }
    }

    #[inline]
    pub fn inputs(&self) -> &[u32] {
        &self.inputs[..self.input_count.into()]
    }
}

pub struct Graph {
    pub cells: usize,
    pub steps: Vec<Step>,
}

impl Graph {
    pub fn independent() -> Self {
        let cells = 1024;
        Self { cells, steps: (0..TASKS).map(|task| Step::new(task % cells, false, &[])).collect() }
    }

    pub fn chain() -> Self {
        Self { cells: 1, steps: vec![Step::new(0, true, &[]); TASKS] }
    }

    /// A ring of `width` cells, double-buffered.
    pub fn stencil(width: usize, tasks: usize) -> Self {
        let step = |task: usize| {
            let (time, place) = (task / width, task % width);
            let cell = |time: usize, place: usize| time % 2 * width + place % width;
            let inputs = [place + width - 1, place, place + 1].map(|place| cell(time, place));
            Step::new(cell(time + 1, place), false, &inputs)
        };
        Self { cells: 2 * width, steps: (0..tasks).map(step).collect() }
    }

    /// The right-looking factorisation of `tiles` by `tiles`.
    pub fn cholesky(tiles: usize) -> Self {
        let at = |row: usize, column: usize| row * tiles + column;
        let mut steps = Vec::new();
        for k in 0..tiles {
            steps.push(Step::new(at(k, k), true, &[]));
            steps.extend((k + 1..tiles).map(|i| Step::new(at(i, k), true, &[at(k, k)])));
            for i in k + 1..tiles {
                steps.extend((k + 1..i).map(|j| Step::new(at(i, j), true, &[at(i, k), at(j, k)])));
                steps.push(Step::new(at(i, i), true, &[at(i, k)]));
            }
        }
        Self { cells: tiles * tiles, steps }
    }

    /// How often a sample runs the graph, so that a small one is timed for as long as the others.
    pub fn rounds(&self) -> usize {
        TASKS.div_ceil(self.steps.len())
    }

    /// The [`digest`] that the cells have once each step has [`check`]ed in, one by one.
    pub fn serial_digest(&self) -> u64 {
        let mut cells = vec![0; self.cells];
        for (number, step) in self.steps.iter().enumerate() {
            let inputs = step.inputs().iter().map(|&cell| cells[cell as usize]);
            cells[step.output as usize] = check(number, cells[step.output as usize], inputs);
        }
        digest(cells)
    }

    /// The edges between the steps, without those from a writer that its readers stand in for.
    fn edges(&self) -> BTreeSet<[u32; 2]> {
        let mut history = vec![(None, Vec::new()); self.cells];
        let mut edges = BTreeSet::new();
        for (number, step) in (0..).zip(&self.steps) {
            for &cell in step.inputs() {
                let (writer, readers) = &mut history[cell as usize];
                edges.extend(writer.map(|writer| [writer, number]));
                readers.push(number);
            }
            let (writer, readers) =
                std::mem::replace(&mut history[step.output as usize], (Some(number), Vec::new()));
            edges.extend(
                writer
                    .filter(|_| readers.is_empty())
                    .into_iter()
                    .chain(readers)
                    .map(|it| [it, number]),
            );
        }
        edges
    }

    /// The steps as the drivers read them, followed by the edges for those that need them.
    pub fn to_bytes(&self, with_edges: bool) -> Vec<u8> {
        let words = |step: &Step| {
            [step.output, step.updates.into(), step.input_count.into()]
                .into_iter()
                .chain(step.inputs)
        };
        let edges = with_edges.then(|| self.edges()).into_iter().flatten().flatten();
        self.steps.iter().flat_map(words).chain(edges).flat_map(u32::to_ne_bytes).collect()
    }
}

/// What task `number` leaves in its output. Any change of order changes it.
pub fn check(number: usize, output: u64, inputs: impl IntoIterator<Item = u64>) -> u64 {
    inputs.into_iter().fold(mix(number as u64, output), mix)
}

pub fn digest(cells: impl IntoIterator<Item = u64>) -> u64 {
    cells.into_iter().fold(0, mix)
}

fn mix(hash: u64, value: u64) -> u64 {
    (hash ^ value).wrapping_mul(0x100_0000_01b3).rotate_left(7)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cholesky_has_its_textbook_task_count() {
        assert_eq!(Graph::cholesky(32).steps.len(), 32 * 33 * 34 / 6);
    }

    #[test]
    fn the_digest_notices_a_reader_that_runs_late() {
        let mut graph = Graph::stencil(8, 64);
        let digest = graph.serial_digest();
        graph.steps.swap(7, 8);
        assert_ne!(graph.serial_digest(), digest);
    }
}
