//! Getting a probe to run on whatever kind of worker is being tested.

use std::collections::HashMap;
use std::fmt;
use std::sync::{Arc, Mutex};

use clap::ValueEnum;
use doorbell::{
    Arg, Args, Builder, GroupBuilder, Kernel, KernelError, Member, RunBuilder, Signature, Strided,
    TaskBuilder, ThreadDevice, hal, lends,
};

use super::probe::Probe;
use super::stage::WORKER;

/// What each worker is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum)]
pub enum Backend {
    /// A CPU worker
    #[default]
    Cpu,
    /// A device queue served by a thread
    Thread,
}

impl fmt::Display for Backend {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.to_possible_value().ok_or(fmt::Error)?.get_name())
    }
}

pub type ErasedArgs<'t> = Vec<Arg<'t, u64, Strided, lends::Operand>>;

/// A device kernel gets only numbers, so probes wait here under their keys.
type Probes = Arc<Mutex<HashMap<u64, Arc<Probe>>>>;

#[expect(clippy::large_enum_variant, reason = "a case has one")]
pub enum Launcher {
    Closures,
    Device { probes: Probes, single: Kernel, member: Kernel, introduce: Kernel },
}

impl Launcher {
    pub fn new(backend: Backend, workers: usize, builder: Builder) -> (Self, Builder) {
        if backend == Backend::Cpu {
            return (Self::Closures, builder.cpu_workers(workers));
        }
        let (device, probes) = (ThreadDevice::new(workers), Probes::default());
        let (registry, signature) = (device.registry(), Signature::new().rest::<u64>().scalars(1));
        let (for_singles, for_members) = (Arc::clone(&probes), Arc::clone(&probes));
        let single = registry
            .register("single", signature.clone(), move |call| run(&for_singles, call, None));
        let member =
            registry.register_collective("member", signature.clone(), move |call, member| {
                run(&for_members, call, Some(member))
            });
        let introduce = registry.register("introduce", signature, |call| {
            WORKER.set(Some(call.scalars()[0] as usize));
            Ok(())
        });
        (Self::Device { probes, single, member, introduce }, builder.cpu_workers(0).device(device))
    }

    /// Submits a task that tells the thread behind `worker` which worker it is.
    pub fn introduce(
        &self,
        task: TaskBuilder<'_, RunBuilder<'_>, impl Args>,
        worker: usize,
    ) -> doorbell::Result<()> {
        match self {
            Self::Closures => task.on(worker).spawn(move |_| WORKER.set(Some(worker))),
            Self::Device { introduce, .. } => task.on(worker).call(introduce, &[worker as u64]),
        }
    }

    pub fn single(
        &self,
        task: TaskBuilder<'_, RunBuilder<'_>, ErasedArgs<'_>>,
        probe: Arc<Probe>,
    ) -> doorbell::Result<()> {
        match self {
            Self::Closures => task.spawn(move |operands| probe.run(operands.collect(), None)),
            Self::Device { probes, single, .. } => task.call(single, &[leave(probes, probe)]),
        }
    }

    pub fn member<'r>(
        &self,
        group: &mut GroupBuilder<'r, RunBuilder<'_>>,
        worker: usize,
        args: ErasedArgs<'r>,
        probe: Arc<Probe>,
    ) {
        match self {
            Self::Closures => group.member(worker, args, move |operands, member| {
                probe.run(operands.collect(), Some(member))
            }),
            Self::Device { probes, member, .. } => {
                group.call(worker, args, member, &[leave(probes, probe)])
            }
        };
    }

    /// Lets go of a probe whose kernel will not start.
    pub fn forget(&self, probe: &Probe) {
        if let Self::Device { probes, .. } = self {
            probes.lock().unwrap().remove(&(probe.address() as u64));
        }
    }
}

fn leave(probes: &Probes, probe: Arc<Probe>) -> u64 {
    let key = probe.address() as u64;
    probes.lock().unwrap().insert(key, probe);
    key
}

fn run(
    probes: &Probes,
    call: &mut hal::Call<'_>,
    member: Option<&mut Member<'_>>,
) -> Result<(), KernelError> {
    let probe =
        probes.lock().unwrap().remove(&call.scalars()[0]).ok_or("the kernel was run twice")?;
    let operands = (0..call.remaining()).map(|_| call.operand()).collect::<Result<_, _>>()?;
    probe.run(operands, member)
}
