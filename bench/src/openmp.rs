//! OpenMP `depend` as a peer: `peers/openmp.c`, built on the spot against each library.

use std::ffi::OsString;
use std::io::{Seek, Write};
use std::path::Path;
use std::process::{Command, Stdio};
use std::rc::Rc;

use anyhow::{Context, Result, bail, ensure};
use tempfile::TempDir;

use crate::cores::CorePair;
use crate::results::Missing;
use crate::workload::{Contender, Job, Label, Readings, graph_readings, latency_readings};

const SOURCE: &str = include_str!("../peers/openmp.c");

/// Environments that each library is tried in, as `NAME=value` words.
const LIBGOMP_SETTINGS: &[&str] = &["default", "OMP_WAIT_POLICY=active OMP_PROC_BIND=true"];
const LIBOMP_SETTINGS: &[&str] = &[
    "default",
    "OMP_PROC_BIND=true",
    "KMP_LIBRARY=turnaround KMP_BLOCKTIME=infinite OMP_PROC_BIND=true",
];

struct OpenMp {
    label: Label,
    folder: Rc<TempDir>,
    cores: CorePair,
}

/// Each library under each of its settings, or how to install it.
pub fn peers(
    cores: CorePair,
    libomp: Option<&Path>,
) -> [Result<Vec<Box<dyn Contender>>, Missing>; 2] {
    let peer = |runtime, link: &[OsString], settings: &[&'static str], install| {
        let folder = Rc::new(build(link).map_err(|error| Missing {
            runtime,
            install,
            cause: format!("{error:#}"),
        })?);
        let contender = |&setting| -> Box<dyn Contender> {
            Box::new(OpenMp {
                label: Label { runtime, setting },
                folder: Rc::clone(&folder),
                cores,
            })
        };
        Ok(settings.iter().map(contender).collect())
    };
    // libomp also implements GCC's entry points, so one compiler serves for both.
    let libomp = libomp.map_or(vec!["-l:libomp.so.5".into()], |file| {
        let folder = file.parent().unwrap_or(file);
        vec![file.into(), "-Xlinker".into(), "-rpath".into(), "-Xlinker".into(), folder.into()]
    });
    [
        peer("libgomp", &["-lgomp".into()], LIBGOMP_SETTINGS, "apt-get install gcc"),
        peer("libomp", &libomp, LIBOMP_SETTINGS, "apt-get install gcc libomp-dev"),
    ]
}

fn build(link: &[OsString]) -> Result<TempDir> {
    let folder = tempfile::tempdir()?;
    let [source, object, program] =
        ["openmp.c", "openmp.o", "openmp"].map(|name| folder.path().join(name));
    std::fs::write(&source, SOURCE)?;
    output(
        Command::new("gcc").args(["-O2", "-fopenmp", "-c"]).arg(&source).arg("-o").arg(&object),
    )?;
    output(Command::new("gcc").arg(&object).args(link).arg("-o").arg(program))?;
    Ok(folder)
}

fn output(command: &mut Command) -> Result<String> {
    let program = command.get_program().display().to_string();
    let output = command.output().with_context(|| format!("could not start {program}"))?;
    let complaint = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "{program}: {}: {}", output.status, complaint.trim());
    Ok(String::from_utf8(output.stdout)?)
}

impl OpenMp {
    fn run(&self, mode: &str, numbers: &[usize], input: Stdio) -> Result<String> {
        let mut command = Command::new(self.folder.path().join("openmp"));
        command.envs(self.label.setting.split(' ').filter_map(|word| word.split_once('=')));
        if self.label.setting.contains("OMP_PROC_BIND") {
            command.env(
                "OMP_PLACES",
                format!("{{{}}},{{{}}}", self.cores.submitter, self.cores.worker),
            );
        }
        output(command.arg(mode).args(numbers.iter().map(usize::to_string)).stdin(input))
    }
}

impl Contender for OpenMp {
    fn label(&self) -> Label {
        self.label
    }

    fn sample(&self, job: &Job) -> Result<Readings> {
        match job {
            Job::Graph(graph) => {
                let mut steps = tempfile::tempfile()?;
                steps.write_all(&graph.to_bytes())?;
                steps.rewind()?;
                let printed = self.run(
                    "graph",
                    &[graph.cells, graph.steps.len(), graph.rounds()],
                    steps.into(),
                )?;
                let [digest, share, time] = printed.split_whitespace().collect::<Vec<_>>()[..]
                else {
                    bail!("the driver printed {printed:?}");
                };
                ensure!(
                    digest.parse::<u64>()? == graph.serial_digest(),
                    "the tasks ran out of order"
                );
                Ok(graph_readings(time.parse()?, share.parse()?))
            }
            &Job::RoundTrips(count) => {
                let printed = self.run("round-trip", &[count], Stdio::null())?;
                latency_readings(printed.lines().map(str::parse).collect::<Result<Vec<_>, _>>()?)
            }
            Job::Groups(_) | Job::Idle(_) | Job::BlockedGroup(_) => Ok(Readings::new()),
        }
    }
}
