//! Peers in C and C++: the programs under `peers/`, built on the spot.

use std::io::{Seek, Write};
use std::path::Path;
use std::process::{Command, Stdio};
use std::rc::Rc;

use anyhow::{Context, Result, bail, ensure};
use tempfile::TempDir;

use crate::cores::CorePair;
use crate::graph::Graph;
use crate::results::Missing;
use crate::workload::{Contender, Job, Label, Readings, graph_readings, latency_readings};

struct Peer {
    name: &'static str,
    source: &'static str,
    /// Words of the command that compiles it.
    compile: &'static str,
    library: &'static str,
    /// Whether it infers dependencies, or else replays a graph whose edges it is handed.
    infers: bool,
    /// The environments that it is tried in, as `NAME=value` words.
    settings: &'static [&'static str],
    install: &'static str,
}

const LIBGOMP: Peer = Peer {
    name: "libgomp",
    source: include_str!("../peers/openmp.c"),
    compile: "gcc -xc -fopenmp",
    library: "-lgomp",
    infers: true,
    settings: &["default", "OMP_WAIT_POLICY=active OMP_PROC_BIND=true"],
    install: "apt-get install gcc",
};

const TBB: Peer = Peer {
    name: "onetbb",
    source: include_str!("../peers/tbb.cpp"),
    compile: "g++ -xc++ -std=c++20",
    library: "-ltbb",
    infers: false,
    settings: &["THREADS=1", "THREADS=2"],
    install: "apt-get install g++ libtbb-dev",
};

const PEERS: [Peer; 4] = [
    LIBGOMP,
    // It also implements GCC's entry points, so one compiler serves for both.
    Peer {
        name: "libomp",
        library: "-liomp5",
        settings: &[
            "default",
            "OMP_PROC_BIND=true",
            "KMP_LIBRARY=turnaround KMP_BLOCKTIME=infinite OMP_PROC_BIND=true",
        ],
        install: "apt-get install gcc libomp-dev",
        ..LIBGOMP
    },
    TBB,
    Peer {
        name: "taskflow",
        source: include_str!("../peers/taskflow.cpp"),
        library: "-pthread",
        install: "micromamba create -p FOLDER -c conda-forge taskflow` with `--prefix FOLDER",
        ..TBB
    },
];

struct Driver {
    peer: &'static Peer,
    setting: &'static str,
    folder: Rc<TempDir>,
    cores: CorePair,
}

/// Each peer that can do one of `jobs`, under each of its settings, or how to install it.
pub fn peers(
    cores: CorePair,
    prefix: Option<&Path>,
    jobs: &[Job],
) -> impl Iterator<Item = Result<Vec<Box<dyn Contender>>, Missing>> {
    PEERS.iter().filter(|peer| jobs.iter().any(|job| peer.mode(job).is_some())).map(move |peer| {
        let missing = |error| Missing {
            runtime: peer.name,
            install: peer.install,
            cause: format!("{error:#}"),
        };
        let folder = Rc::new(peer.build(prefix).map_err(missing)?);
        let driver =
            |&setting| Box::new(Driver { peer, setting, folder: Rc::clone(&folder), cores }) as _;
        Ok(peer.settings.iter().map(driver).collect())
    })
}

impl Peer {
    fn mode(&self, job: &Job) -> Option<&'static str> {
        match (job, self.infers) {
            (Job::Graph(_), true) => Some("graph"),
            (Job::RoundTrips(_), true) => Some("round-trip"),
            (Job::Replay(_), false) => Some("replay"),
            _ => None,
        }
    }

    fn build(&self, prefix: Option<&Path>) -> Result<TempDir> {
        let folder = tempfile::tempdir()?;
        std::fs::write(folder.path().join("steps.h"), include_str!("../peers/steps.h"))?;
        std::fs::write(folder.path().join("source"), self.source)?;
        let (compiler, options) = self.compile.split_once(' ').unwrap_or_default();
        let [mut compile, mut link] = [(); 2].map(|()| Command::new(compiler));
        if let Some(prefix) = prefix.map(std::path::absolute).transpose()? {
            compile.arg("-I").arg(prefix.join("include"));
            link.arg("-L")
                .arg(prefix.join("lib"))
                .args(["-Xlinker", "-rpath", "-Xlinker"])
                .arg(prefix.join("lib"));
        }
        output(
            compile
                .current_dir(&folder)
                .args(options.split(' '))
                .args(["-O2", "-DNDEBUG", "-c", "source", "-o", "object"]),
        )?;
        output(link.current_dir(&folder).args(["object", self.library, "-o", "driver"]))?;
        Ok(folder)
    }
}

fn output(command: &mut Command) -> Result<String> {
    let program = command.get_program().display().to_string();
    let output = command.output().with_context(|| format!("could not start {program}"))?;
    let complaint = String::from_utf8_lossy(&output.stderr);
    ensure!(
        output.status.success(),
        "{program}: {}: {}",
        output.status,
        complaint.lines().next().unwrap_or_default()
    );
    Ok(String::from_utf8(output.stdout)?)
}

impl Driver {
    fn run(&self, mode: &str, numbers: &[usize], input: Stdio) -> Result<String> {
        let mut command = Command::new(self.folder.path().join("driver"));
        command.envs(self.setting.split(' ').filter_map(|word| word.split_once('=')));
        if self.setting.contains("OMP_PROC_BIND") {
            command.env(
                "OMP_PLACES",
                format!("{{{}}},{{{}}}", self.cores.submitter, self.cores.worker),
            );
        }
        output(command.arg(mode).args(numbers.iter().map(usize::to_string)).stdin(input))
    }

    fn time_graph(&self, mode: &str, graph: &Graph) -> Result<Readings> {
        let mut input = tempfile::tempfile()?;
        input.write_all(&graph.to_bytes(!self.peer.infers))?;
        input.rewind()?;
        let printed =
            self.run(mode, &[graph.cells, graph.steps.len(), graph.rounds()], input.into())?;
        let [digest, share, time] = printed.split_whitespace().collect::<Vec<_>>()[..] else {
            bail!("the driver printed {printed:?}");
        };
        ensure!(digest.parse::<u64>()? == graph.serial_digest(), "the tasks ran out of order");
        Ok(graph_readings(time.parse()?, share.parse()?))
    }
}

impl Contender for Driver {
    fn label(&self) -> Label {
        Label { runtime: self.peer.name, setting: self.setting }
    }

    fn sample(&self, job: &Job) -> Result<Readings> {
        match (self.peer.mode(job), job) {
            (Some(mode), Job::Graph(graph) | Job::Replay(graph)) => self.time_graph(mode, graph),
            (Some(mode), &Job::RoundTrips(count)) => {
                let printed = self.run(mode, &[count], Stdio::null())?;
                latency_readings(printed.lines().map(str::parse).collect::<Result<Vec<_>, _>>()?)
            }
            _ => Ok(Readings::new()),
        }
    }
}
