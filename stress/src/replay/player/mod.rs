//! One scenario's thread: it carries out the steps on its stream, with the oracle alongside.

mod args;
mod graph;
mod judge;
mod submit;

use std::collections::{HashMap, HashSet, VecDeque};
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicI32, Ordering};
use std::time::{Duration, Instant};

use doorbell::{Error, Event, Run, Stream, Tensor};

use super::probe::{Crew, Probe, Shadow};
use super::stage::{Stage, place};
use super::{Case, Finding, Kind};
use crate::oracle::Oracle;
use crate::scenario::{Scenario, State, Step};

const EXPECTATION_TIME: Duration = Duration::from_secs(5);
const WAITING_MS: u32 = 30;
const REFUSAL_TIME: Duration = Duration::from_secs(1);

/// Why a scenario did not reach its end.
enum Stop {
    Found(Finding),
    /// The runtime was dropped on purpose, or another thread has found something.
    Interrupted,
}

/// A task or group that has been submitted.
struct Record {
    run: Run,
    forecast: State,
    probes: Vec<Arc<Probe>>,
    /// If the run is a launch, and so has other tasks: whether any of them is to fail.
    launch_fails: Option<bool>,
}

pub struct Player<'c> {
    stage: &'c Stage,
    case: &'c Case,
    index: usize,
    position: Vec<usize>,
    steps_taken: u64,
    kernels: u64,
    /// The number that the stream will give its next task.
    next_task: u64,

    oracle: Oracle,
    tensors: HashMap<&'c str, (Tensor<u64>, Shadow)>,
    /// The names that some `after` has, which therefore need events.
    awaited: HashSet<&'c str>,
    events: HashMap<&'c str, Event>,
    /// By name, with the rank of the kernel that the name stands for.
    named: HashMap<&'c str, (Rc<Record>, usize)>,
    unjudged: VecDeque<Rc<Record>>,
    reserving: Vec<Crew>,
}

impl<'c> Player<'c> {
    /// Plays one scenario of `case`, and returns how many kernels it submitted.
    pub fn play(stage: &'c Stage, case: &'c Case, index: usize) -> u64 {
        let Some(Ok(mut stream)) = stage.with_runtime(doorbell::Runtime::stream) else { return 0 };
        let scenario = &case.scenarios[index];
        let (oracle, tensors, events, named, unjudged, reserving, position) = Default::default();
        let mut awaited = HashSet::new();
        find_awaited(&scenario.steps, &mut awaited);
        let mut player = Self {
            stage,
            case,
            index,
            position,
            steps_taken: 0,
            kernels: 0,
            next_task: 0,
            oracle,
            tensors,
            awaited,
            events,
            named,
            unjudged,
            reserving,
        };
        let played = player
            .begin(scenario, &mut stream)
            .and_then(|()| player.steps(&scenario.steps, &mut stream));
        // Reported first, since what follows may hang because of it.
        let is_whole = player.conclude(played);
        player.position.clear();
        stage.set_position(index, &[]);
        player.release_all();
        let ended = player
            .judge_all()
            .and_then(|()| if is_whole { player.compare(scenario, &stream) } else { Ok(()) });
        player.conclude(ended);
        player.kernels
    }

    fn conclude(&self, result: Result<(), Stop>) -> bool {
        if let Err(Stop::Found(finding)) = &result {
            self.stage.log.report(finding.clone());
        }
        result.is_ok()
    }

    fn found(&self, kind: Kind, seen: String) -> Stop {
        Stop::Found(Finding { kind, scenario: self.index, place: place(&self.position), seen })
    }

    fn is_dropping(&self) -> bool {
        self.stage.log.is_dropping.load(Ordering::SeqCst)
    }

    fn begin(&mut self, scenario: &'c Scenario, stream: &mut Stream) -> Result<(), Stop> {
        let (launcher, workers) = (&self.stage.launcher, self.case.scenarios[0].workers);
        self.next_task = workers as u64;
        let introduced =
            stream.run(|run| (0..workers).try_for_each(|it| launcher.introduce(run, it)));
        // Only a dropped runtime stops that, and then there is nothing left to play.
        introduced.and_then(|run| run.wait()).map_err(|error| self.refusal(&error))?;
        scenario.tensors.iter().try_for_each(|(name, shape)| {
            self.allocate(name, shape, false, stream).map_err(|stop| match stop {
                Stop::Found(it) => Stop::Found(Finding {
                    kind: Kind::Invalid,
                    place: format!("tensor {name:?}"),
                    ..it
                }),
                Stop::Interrupted => stop,
            })
        })
    }

    fn steps(&mut self, steps: &'c [Step], stream: &mut Stream) -> Result<(), Stop> {
        for (index, step) in steps.iter().enumerate() {
            self.position.push(index);
            self.begin_step()?;
            self.step(step, stream)?;
            self.position.pop();
        }
        Ok(())
    }

    fn begin_step(&mut self) -> Result<(), Stop> {
        if self.index == 0 && self.case.drop_after == Some(self.steps_taken) {
            self.release_all();
            self.stage.drop_runtime();
            return Err(Stop::Interrupted);
        }
        self.steps_taken += 1;
        self.stage.set_position(self.index, &self.position);
        if self.stage.log.has_finding() { Err(Stop::Interrupted) } else { Ok(()) }
    }

    fn step(&mut self, step: &'c Step, stream: &mut Stream) -> Result<(), Stop> {
        match step {
            Step::Task(_) | Step::Group(_) => {
                step.node().map_or(Ok(()), |node| self.submit(node, stream))?
            }
            Step::Release { names } => names
                .iter()
                .map(|name| &self.named[&**name])
                .for_each(|(record, rank)| record.probes[*rank].track.release()),
            Step::Expect { state, names } => self.expect(*state, names)?,
            Step::ExpectStalls { count } => {
                let stalls = || self.stage.log.stalls.load(Ordering::Relaxed);
                self.eventually(|| stalls() >= *count);
                if stalls() != *count {
                    return Err(self.found(
                        Kind::Expectation,
                        format!("{} stalls were reported, not {count}", stalls()),
                    ));
                }
            }
            Step::Set { tensor, bounds, value, refused } => {
                let view = args::view(&self.tensors[&**tensor].0, bounds.as_ref());
                if self
                    .attempt(*refused, || stream.write(view).map(|mut tile| tile.fill(*value)))?
                    .is_some()
                {
                    self.oracle
                        .set(tensor, bounds.as_ref(), *value)
                        .ok_or_else(|| self.bad_box())?;
                }
            }
            Step::Alloc { tensor, shape, refused } => {
                self.allocate(tensor, shape, *refused, stream)?
            }
            Step::Drop { tensor } => {
                self.tensors.remove(&**tensor);
                self.oracle.drop(tensor);
            }
            Step::Sleep { ms } => self.stage.log.pause(*ms),
            Step::Repeat { times, steps, graph: true } => self.launch(*times, steps, stream)?,
            Step::Repeat { times, steps, .. } => {
                (0..*times).try_for_each(|_| self.steps(steps, stream))?
            }
        }
        Ok(())
    }

    fn allocate(
        &mut self,
        name: &'c str,
        shape: &[usize],
        refused: bool,
        stream: &Stream,
    ) -> Result<(), Stop> {
        if let Some(tensor) = self.attempt(refused, || stream.zeros(shape))? {
            let shadow = (0..tensor.len()).map(|_| AtomicI32::new(0)).collect();
            self.tensors.insert(name, (tensor, shadow));
            self.oracle.allocate(name, shape);
        }
        Ok(())
    }

    /// Makes a call that must be `refused`, and quickly, or else must not.
    fn attempt<T>(
        &self,
        refused: bool,
        call: impl FnOnce() -> doorbell::Result<T>,
    ) -> Result<Option<T>, Stop> {
        let start = refused.then(Instant::now);
        match (call(), start.map(|start| start.elapsed())) {
            (Ok(value), None) => Ok(Some(value)),
            (Ok(_), Some(_)) => {
                Err(self.found(Kind::Refusal, "the runtime did not refuse it".into()))
            }
            (Err(error @ Error::ShutDown), _) | (Err(error), None) => Err(self.refusal(&error)),
            (Err(_), Some(time)) if time <= REFUSAL_TIME => Ok(None),
            (Err(_), Some(time)) => {
                Err(self.found(Kind::Refusal, format!("the refusal took {time:.1?}")))
            }
        }
    }

    fn refusal(&self, error: &Error) -> Stop {
        if self.is_dropping() {
            Stop::Interrupted
        } else {
            self.found(Kind::Refusal, format!("the runtime refused it: {error}"))
        }
    }

    fn bad_box(&self) -> Stop {
        self.found(Kind::Refusal, "the runtime took a view that is no box of its tensor".into())
    }

    fn expect(&self, state: State, names: &[String]) -> Result<(), Stop> {
        let state_of = |name: &String| {
            let (record, rank) = &self.named[&**name];
            let track = &record.probes[*rank].track;
            match (record.state(), track.starts() > 0, track.has_ended()) {
                (Some(ended), ..) => Some(ended),
                (None, false, _) => Some(State::Waiting),
                (None, true, false) => Some(State::Running),
                (None, true, true) => None,
            }
        };
        if state == State::Waiting {
            self.stage.log.pause(WAITING_MS);
        }
        for name in names {
            let mut seen = None;
            self.eventually(|| {
                seen = state_of(name);
                seen == Some(state) || state == State::Waiting
            });
            if seen != Some(state) && !self.is_dropping() {
                let seen = seen.map_or("past its kernel".into(), |seen| seen.to_string());
                let account = self
                    .stage
                    .with_runtime(|runtime| runtime.snapshot().to_string())
                    .unwrap_or_default();
                return Err(self.found(
                    Kind::Expectation,
                    format!("{name:?} is {seen}, not {state}\n{}", account.trim_end()),
                ));
            }
        }
        Ok(())
    }

    fn eventually(&self, mut holds: impl FnMut() -> bool) {
        let deadline = Instant::now() + EXPECTATION_TIME;
        while !holds() && Instant::now() < deadline && !self.is_dropping() {
            self.stage.log.note_progress();
            std::thread::sleep(Duration::from_micros(50));
        }
    }

    fn release_all(&self) {
        self.unjudged
            .iter()
            .flat_map(|record| &record.probes)
            .for_each(|probe| probe.track.release());
    }
}

fn find_awaited<'s>(steps: &'s [Step], awaited: &mut HashSet<&'s str>) {
    for step in steps {
        if let Step::Repeat { steps, .. } = step {
            find_awaited(steps, awaited);
        }
        awaited.extend(step.node().into_iter().flat_map(|node| node.after).map(String::as_str));
    }
}
