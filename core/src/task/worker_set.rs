use doorbell_hal::MAX_WORKERS;

/// A set of workers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct WorkerSet([u64; MAX_WORKERS / 64]);

impl WorkerSet {
    /// Returns whether `worker` is new to the set.
    pub fn insert(&mut self, worker: usize) -> bool {
        let new = !self.contains(worker);
        self.0[worker / 64] |= 1 << (worker % 64);
        new
    }

    pub fn remove(&mut self, worker: usize) {
        self.0[worker / 64] &= !(1 << (worker % 64));
    }

    pub fn contains(&self, worker: usize) -> bool {
        self.0[worker / 64] >> (worker % 64) & 1 != 0
    }

    /// The workers in ascending order.
    pub fn iter(self) -> impl Iterator<Item = usize> {
        let (mut words, mut index) = (self.0, 0);
        std::iter::from_fn(move || {
            while *words.get(index)? == 0 {
                index += 1;
            }
            let bit = words[index].trailing_zeros() as usize;
            words[index] &= words[index] - 1;
            Some(index * 64 + bit)
        })
    }
}

impl Extend<usize> for WorkerSet {
    fn extend<I: IntoIterator<Item = usize>>(&mut self, workers: I) {
        for worker in workers {
            self.insert(worker);
        }
    }
}

impl FromIterator<usize> for WorkerSet {
    fn from_iter<I: IntoIterator<Item = usize>>(workers: I) -> Self {
        let mut set = Self::default();
        set.extend(workers);
        set
    }
}
