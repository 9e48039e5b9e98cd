//! The driver's GPU core dumps: arming them, asking for them, and having them read.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::task::Poll;
use std::time::{Duration, Instant};
use std::{env, thread};

use anyhow::{Context, ensure};

use super::helpers::{Helpers, Pending};
use crate::abi::Role;
use crate::evidence::{Dump, Ending, Job, ProcessState, Snapshot};
use crate::inspect::{Answer, Question};
use crate::system::procfs::Stat;

/// `skip_abort` must never be among these: with it, the driver swallows a fault.
const LIGHTWEIGHT: &str = "skip_nonrelocated_elf_images,skip_global_memory,skip_shared_memory,skip_local_memory,skip_constbank_memory";
/// An older way to ask for `skip_abort`.
const KEEPS_RUNNING: &str = "CUDA_ENABLE_CPU_COREDUMP_ON_EXCEPTION";
/// How long the driver gets to write the dumps, and the helpers to read them.
const PATIENCE: Duration = Duration::from_secs(30);
const PAUSE: Duration = Duration::from_millis(2);

/// Files that are named for the process that makes them: `FOLDER/STEM.PID.EXTENSION`.
struct Pattern {
    folder: PathBuf,
    stem: String,
    extension: &'static str,
}

impl Pattern {
    fn new(folder: &Path, stem: &str, extension: &'static str) -> anyhow::Result<Self> {
        let folder = std::path::absolute(folder)?;
        ensure!(
            !folder.as_os_str().as_bytes().contains(&b'%'),
            "--gpu-dump cannot use {}, since the driver expands the % in it",
            folder.display()
        );
        Ok(Self { folder, stem: stem.into(), extension })
    }

    fn path(&self, pid: impl std::fmt::Display) -> PathBuf {
        self.folder.join(format!("{}.{pid}.{}", self.stem, self.extension))
    }

    /// The processes that have made one.
    fn pids(&self) -> Vec<u32> {
        let pid = |name: OsString| {
            let rest = name.to_str()?.strip_prefix(&self.stem)?.strip_suffix(self.extension)?;
            rest.trim_matches('.').parse().ok()
        };
        let entries = fs::read_dir(&self.folder).into_iter().flatten().flatten();
        entries.filter_map(|entry| pid(entry.file_name())).collect()
    }
}

pub struct Dumps {
    files: Pattern,
    pipes: Pattern,
    /// The processes that were asked for a dump, and whether they could be.
    requests: BTreeMap<u32, io::Result<Instant>>,
}

impl Dumps {
    /// Makes every process of `command` write its dump into `folder`.
    pub fn arm(command: &mut Command, folder: &Path) -> anyhow::Result<Self> {
        // Its random name keeps this run's dumps apart from those of any other, on any host.
        let trial = tempfile::Builder::new().prefix("gpu-dump-").tempfile_in(folder);
        let trial = trial
            .map_err(|error| io::Error::from(error.kind()))
            .with_context(|| format!("cannot write a GPU dump into {}", folder.display()))?;
        let stem = trial.path().file_name().unwrap_or_default().to_string_lossy();
        let files = Pattern::new(folder, &stem, "nvcudmp")?;
        let pipes = Pattern::new(&env::temp_dir(), &stem, "pipe")?;
        command
            .env("CUDA_ENABLE_COREDUMP_ON_EXCEPTION", "1")
            .env("CUDA_ENABLE_USER_TRIGGERED_COREDUMP", "1")
            .env("CUDA_COREDUMP_GENERATION_FLAGS", LIGHTWEIGHT)
            // The flags replaced this switch in CUDA 12.5. An older driver may know only the switch,
            // and without it would write all of the GPU's memory.
            .env("CUDA_ENABLE_LIGHTWEIGHT_COREDUMP", "1")
            .env("CUDA_COREDUMP_FILE", files.path("%p"))
            .env("CUDA_COREDUMP_PIPE", pipes.path("%p"))
            .env_remove(KEEPS_RUNNING);
        Ok(Self { files, pipes, requests: BTreeMap::new() })
    }

    /// Asks each process for a dump. That ends the process.
    pub fn request(&mut self, pids: &[u32]) {
        for &pid in pids {
            self.requests.entry(pid).or_insert_with(|| {
                let mut options = File::options();
                let options = options.write(true).custom_flags(libc::O_NONBLOCK | libc::O_NOFOLLOW);
                options.open(self.pipes.path(pid))?.write_all(b"1\n").map(|()| Instant::now())
            });
        }
    }

    /// Whether a dump that was asked for may still be on its way.
    pub fn is_writing(&self) -> bool {
        self.requests.iter().any(|(&pid, asked)| {
            asked.as_ref().is_ok_and(|since| since.elapsed() < PATIENCE) && is_alive(pid)
        })
    }

    /// Reads every dump, once the program has ended. The files stay.
    pub fn finish(self, job: &Job) -> Vec<Dump> {
        self.pipes.pids().into_iter().for_each(|pid| _ = fs::remove_file(self.pipes.path(pid)));
        let (helpers, began) = (Helpers::default(), Instant::now());
        let ask = |pid| (pid, Ok(helpers.ask(pid, Question::Dump(self.files.path(pid).into()))));
        let mut answers: BTreeMap<_, _> = self.files.pids().into_iter().map(ask).collect();
        for (&pid, asked) in &self.requests {
            answers.entry(pid).or_insert(Err(match asked {
                Ok(_) => "the driver was asked for it, but wrote none".into(),
                Err(error) => format!("the driver could not be asked for it ({error})"),
            }));
        }
        let read = |(pid, answer): (u32, Result<Pending, String>)| {
            let dump = answer.and_then(|pending| {
                loop {
                    match pending.poll() {
                        Poll::Ready(Some(Answer::Dump(dump))) => break dump,
                        Poll::Pending if began.elapsed() < PATIENCE => helpers.tend(),
                        _ => break Err("its reader crashed, or took too long".into()),
                    }
                    thread::sleep(PAUSE);
                }
            });
            Dump {
                file: self.files.path(pid).to_string_lossy().into_owned(),
                pid,
                rank: job
                    .processes
                    .iter()
                    .rfind(|process| process.pid == pid)
                    .and_then(|process| process.rank),
                is_missing: self.requests.contains_key(&pid) && !self.files.path(pid).exists(),
                was_requested: self.requests.contains_key(&pid),
                ..dump.unwrap_or_else(|gap| Dump { gap: Some(gap), ..Dump::default() })
            }
        };
        answers.into_iter().map(read).collect()
    }
}

/// The processes of a hung job that may have a kernel running.
pub fn wanted<'a>(snapshots: impl Iterator<Item = &'a Snapshot>) -> Vec<u32> {
    let open = snapshots.filter(|snapshot| {
        !snapshot.is_early && snapshot.stalls().any(|(_, stall)| stall.is_open())
    });
    let states =
        open.flat_map(|snapshot| &snapshot.processes).filter(|state| may_run_kernel(state));
    // A snapshot may be older than the end of one of its processes.
    states.map(|state| state.pid).filter(|&pid| is_alive(pid)).collect()
}

fn is_alive(pid: u32) -> bool {
    Stat::of(pid).is_some_and(|stat| stat.is_alive)
}

fn may_run_kernel(state: &ProcessState) -> bool {
    let work = &state.work;
    let has_launch = work.streams.iter().any(|stream| {
        stream.has_forgotten || stream.ops.iter().any(|op| op.call.role() == Role::Launch)
    });
    state.ending == Ending::Running && (has_launch || work.has_untracked)
}
