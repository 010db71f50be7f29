//! A scenario's kernel, and the checks that it makes on the order of events as it runs.

use std::sync::atomic::{AtomicBool, AtomicI32, AtomicU32, Ordering};
use std::sync::{Arc, OnceLock};

use doorbell::{KernelError, Member, Operand};

use super::stage::{Log, WORKER, place};
use super::{Finding, Kind};
use crate::oracle::mix;
use crate::scenario::Ending;

/// For each element of a tensor, how many running kernels read it, or a large negative number while
/// one writes it. Relaxed, so that it adds no ordering of its own for a sanitizer to be fooled by.
pub type Shadow = Arc<[AtomicI32]>;
const WRITER: i32 = -(1 << 20);

/// How far one kernel has got.
#[derive(Default)]
pub struct Track {
    starts: AtomicU32,
    has_ended: AtomicBool,
    release: OnceLock<()>,
}

impl Track {
    pub fn starts(&self) -> u32 {
        self.starts.load(Ordering::Acquire)
    }

    pub fn has_ended(&self) -> bool {
        self.has_ended.load(Ordering::Relaxed)
    }

    pub fn release(&self) {
        let _ = self.release.set(());
    }
}

/// The members of a group, each with its worker.
pub type Crew = Arc<[(usize, Arc<Track>)]>;

/// The elements that a guarded argument covers.
pub struct Footprint {
    pub shadow: Shadow,
    pub offsets: Vec<usize>,
    pub writes: bool,
}

pub struct Probe {
    pub log: Arc<Log>,
    pub scenario: usize,
    pub position: Vec<usize>,
    pub number: u64,
    pub track: Arc<Track>,

    pub delay_ms: Option<u32>,
    pub ends: Option<Ending>,
    pub meets_barrier: bool,

    pub on: Option<usize>,
    /// The hash that its inputs must give, if they cannot change under it.
    pub hash: Option<u64>,
    pub footprints: Vec<Footprint>,
    /// Its own group.
    pub crew: Option<Crew>,
    /// The groups that were known to have reserved before this single was submitted.
    pub ahead: Vec<Crew>,
}

impl Probe {
    pub fn address(&self) -> usize {
        Arc::as_ptr(&self.track).addr()
    }

    pub fn run(
        &self,
        mut operands: Vec<Operand<'_, u64>>,
        member: Option<&mut Member<'_>>,
    ) -> Result<(), KernelError> {
        let _leaving = self.enter();
        self.track.release.wait();
        self.delay_ms.into_iter().for_each(|ms| self.log.pause(ms));
        match self.ends {
            Some(Ending::Error) => return Err("the scenario says so".into()),
            // Unwinds as a panic does, without the hook's message.
            Some(Ending::Panic) => std::panic::resume_unwind(Box::new("the scenario says so")),
            None => member.filter(|_| self.meets_barrier).map_or(Ok(()), Member::barrier)?,
        }
        let hash = operands.iter().fold(self.number, |hash, operand| match operand {
            Operand::Read(tile) => tile.iter().copied().fold(hash, mix),
            Operand::ReadWrite(tile) => tile.as_tile().iter().copied().fold(hash, mix),
            _ => hash,
        });
        if self.hash.is_some_and(|expected| expected != hash) {
            self.report(Kind::Mismatch, "read other values than it would have in submit order");
        }
        for operand in &mut operands {
            if let Operand::Write(tile) | Operand::ReadWrite(tile) = operand {
                tile.iter_mut()
                    .zip(0..)
                    .for_each(|(element, index)| *element = hash.wrapping_add(index));
            }
        }
        Ok(())
    }

    fn enter(&self) -> Leaving<'_> {
        let worker = WORKER.get();
        if self.on.is_some_and(|on| Some(on) != worker) {
            self.report(Kind::Order, "ran on another worker than it was sent to");
        }
        if let Some(worker) = worker {
            // Pairs with the load below, so that whoever sees this kernel sees what ran before it.
            self.log.occupants[worker].store(self.address(), Ordering::Release);
        }
        // Read before the member's own count: a kernel that came after the member is no intruder.
        let is_taken = |(worker, track): &(usize, Arc<Track>)| {
            let occupant = self.log.occupants[*worker].load(Ordering::Acquire);
            occupant != 0 && occupant != Arc::as_ptr(track).addr() && track.starts() == 0
        };
        if self.crew.as_deref().is_some_and(|crew| crew.iter().any(is_taken)) {
            self.report(Kind::Order, "started while another of its group's workers was busy");
        }
        let is_passed =
            |(on, track): &(usize, Arc<Track>)| Some(*on) == worker && track.starts() == 0;
        if self.ahead.iter().flat_map(|crew| crew.iter()).any(is_passed)
            && !self.log.is_dropping.load(Ordering::SeqCst)
        {
            self.report(Kind::Order, "started ahead of a group that had reserved its worker");
        }
        if self.shade(1) {
            self.report(Kind::Order, "started while a kernel that it conflicts with was running");
        }
        self.track.starts.fetch_add(1, Ordering::Release);
        Leaving(self)
    }

    /// Adds this kernel to the shadows, or takes it off. Returns whether it met a conflict.
    fn shade(&self, sign: i32) -> bool {
        let mut conflicts = false;
        for Footprint { shadow, offsets, writes } in &self.footprints {
            for &at in offsets {
                let others = shadow[at]
                    .fetch_add(sign * if *writes { WRITER } else { 1 }, Ordering::Relaxed);
                conflicts |= others < 0 || (*writes && others > 0);
            }
        }
        conflicts
    }

    fn report(&self, kind: Kind, what: &str) {
        let (place, seen) = (place(&self.position), format!("kernel {} {what}", self.number));
        self.log.report(Finding { kind, scenario: self.scenario, place, seen });
    }
}

struct Leaving<'p>(&'p Probe);

impl Drop for Leaving<'_> {
    fn drop(&mut self) {
        let Self(probe) = self;
        probe.shade(-1);
        if let Some(worker) = WORKER.get() {
            probe.log.occupants[worker].store(0, Ordering::Relaxed);
        }
        probe.track.has_ended.store(true, Ordering::Relaxed);
        probe.log.note_progress();
    }
}
