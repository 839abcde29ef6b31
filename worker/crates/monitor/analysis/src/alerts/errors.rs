//! Detects that memory or disk space ran out. A program may catch such an error and go on, so a
//! printed error is only suspected, and is reported once the run fails or hangs.

use std::time::Duration;

use model::{AlertKind, Cause, State, Status};
use serde::{Deserialize, Serialize};

use super::{Findings, disk};
use crate::resources::{Peak, Resources};
use crate::syntax::{contains, with_lowercase, words};

/// After a traceback, a run counts as hung if it shows no sign of life for `LIFELESS`, or prints
/// nothing for `SILENT`.
const LIFELESS: Duration = Duration::from_secs(5);
const SILENT: Duration = Duration::from_secs(120);
/// A run has recovered from an error once it reports progress this many times. A few reports may
/// predate the error, as stdout and stderr can arrive out of order.
const ADVANCES_TO_RECOVER: u32 = 5;
const LINES_TO_RECOVER: u32 = 500;
const LONGEST_TRACEBACK_LINES: u32 = 300;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
enum Shortage {
    GpuMemory,
    Memory,
    Disk,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Suspect {
    shortage: Shortage,
    has_traceback: bool,
    lines_after: u32,
    advances_after: u32,
    has_seen_sample: bool,
    silence: Duration,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Errors {
    /// How many more lines may belong to the traceback that is being printed.
    traceback_lines: u32,
    suspect: Option<Suspect>,
    memory_peak: Option<Peak>,
    gpu_memory_peak: Option<Peak>,
}

impl Errors {
    pub fn read_line(&mut self, line: &[u8], out: &mut Findings) {
        if let Some(suspect) = &mut self.suspect {
            suspect.lines_after += 1;
            suspect.silence = Duration::ZERO;
            if suspect.lines_after > LINES_TO_RECOVER || tells_of_recovery(line) {
                self.suspect = None;
            }
        }
        if self.traceback_lines == 0 && !may_tell_of_error(line) {
            return;
        }
        if contains(line, "Traceback (most recent") {
            self.traceback_lines = LONGEST_TRACEBACK_LINES;
            // Forget an error that was only mentioned earlier: this traceback is about another one.
            self.suspect.take_if(|suspect| !suspect.has_traceback);
            return;
        }
        let has_traceback = self.traceback_lines > 0;
        // PyTorch prefixes the traceback of an exception that ends a distributed process.
        let of_rank =
            line.strip_prefix(b"[rank").and_then(|it| it.splitn(2, |it| *it == b' ').nth(1));
        let text = of_rank.unwrap_or(line);
        if has_traceback && text.starts_with(b" ") {
            // A traceback's indented lines quote source code, which may well name an error.
            self.traceback_lines -= 1;
            return;
        }
        self.traceback_lines = 0;
        let Some(shortage) = shortage(text) else { return };
        if has_traceback && of_rank.is_some() {
            return self.report(shortage, out);
        }
        if !has_traceback && tells_of_recovery(line) {
            return;
        }
        self.suspect = Some(Suspect {
            shortage,
            has_traceback: has_traceback
                || self.suspect.as_ref().is_some_and(|it| it.has_traceback),
            lines_after: 0,
            advances_after: 0,
            has_seen_sample: false,
            silence: Duration::ZERO,
        });
    }

    /// Reads an exception that nothing caught.
    pub fn read_exception(&mut self, name: &str, value: &str, out: &mut Findings) {
        let start = |text: &'_ str| text[..text.floor_char_boundary(2000)].to_owned();
        if let Some(shortage) = shortage(format!("{}: {}", start(name), start(value)).as_bytes()) {
            self.report(shortage, out);
        }
    }

    pub fn advance(&mut self) {
        if let Some(suspect) = &mut self.suspect {
            suspect.advances_after += 1;
            if suspect.has_seen_sample || suspect.advances_after >= ADVANCES_TO_RECOVER {
                self.suspect = None;
            }
        }
    }

    pub fn note_peaks(&mut self, resources: &Resources) {
        self.memory_peak = resources.memory_peak();
        self.gpu_memory_peak = resources.gpu_memory_peak();
    }

    pub fn check_hang(&mut self, elapsed: Option<Duration>, quiet: Duration, out: &mut Findings) {
        let Some(suspect) = &mut self.suspect else { return };
        if std::mem::replace(&mut suspect.has_seen_sample, true) {
            suspect.silence =
                elapsed.map_or(Duration::ZERO, |it| suspect.silence.saturating_add(it));
        }
        let hangs = quiet >= LIFELESS || suspect.silence >= SILENT;
        if hangs && suspect.has_traceback && suspect.advances_after == 0 {
            let shortage = suspect.shortage;
            self.report(shortage, out);
        }
    }

    pub fn begin_cell(&mut self, out: &mut Findings) {
        self.conclude(false, out);
        self.traceback_lines = 0;
    }

    /// Reports the suspected error if the run failed after it. A shell script or a cell may hide
    /// the failure of its command, so a traceback that is the last output counts too.
    fn conclude(&mut self, has_failed: bool, out: &mut Findings) {
        let Some(suspect) = self.suspect.take() else { return };
        let is_last = suspect.has_traceback && suspect.lines_after + suspect.advances_after == 0;
        if has_failed || is_last {
            self.report(suspect.shortage, out);
        }
    }

    pub fn check_ending(&mut self, state: &State, resources: &Resources, out: &mut Findings) {
        let message = state.message.as_deref().unwrap_or_default();
        match state.ending.as_ref().and_then(|ending| ending.cause.as_ref()) {
            Some(Cause::OutOfMemory) => {
                self.report_memory("The run was killed because memory ran out.", out);
            }
            Some(Cause::KernelDied) if message.contains("as memory ran out") => {
                self.report_memory("The kernel was killed because memory ran out.", out);
            }
            // The runtime could not tell why the process died, so judge by its last memory use.
            Some(Cause::Killed | Cause::KernelDied) if message.contains("memory") => {
                let least_share = if message.contains("SIGKILL") { 0.5 } else { 0.8 };
                let share = resources.memory_share().unwrap_or(0.0);
                if share >= least_share || state.memory_warning.is_some() {
                    self.report_memory(
                        "The run was killed, most likely because memory ran out.",
                        out,
                    );
                }
            }
            Some(Cause::RuntimeIoFailed) => self.read_exception("", message, out),
            _ => {}
        }
        if let Some(exception) = &state.exception {
            self.read_exception(&exception.ename, &exception.evalue, out);
        }
        self.conclude(state.status == Status::Failed || state.failed_command_count > 0, out);
    }

    fn report(&self, shortage: Shortage, out: &mut Findings) {
        match shortage {
            Shortage::Memory => self.report_memory("The program could not allocate memory.", out),
            Shortage::GpuMemory => out.add(AlertKind::OutOfMemory, || {
                format!(
                    "The accelerator ran out of memory.{} Use a smaller batch with gradient \
                     accumulation, mixed precision or gradient checkpointing, or a larger GPU.",
                    describe(self.gpu_memory_peak)
                )
            }),
            Shortage::Disk => out.add(AlertKind::DiskLow, || {
                format!("A write failed because the disk or its quota is full. {}", disk::ADVICE)
            }),
        }
    }

    fn report_memory(&self, evidence: &str, out: &mut Findings) {
        out.add(AlertKind::OutOfMemory, || {
            format!(
                "{evidence}{} Use a smaller batch, fewer data workers or a runtime with more memory.",
                describe(self.memory_peak)
            )
        });
    }
}

fn describe(peak: Option<Peak>) -> String {
    let Some(Peak { used, total }) = peak else { return String::new() };
    let total = total.map(|total| format!(" of {total:.1}")).unwrap_or_default();
    format!(" The peak that was sampled is {used:.1}{total} GiB.")
}

/// A quick filter: whether the line has a three-letter fragment of any error phrase that we look
/// for. Few lines do, and one branchless pass is several times quicker than a search for each
/// phrase.
fn may_tell_of_error(line: &[u8]) -> bool {
    const HINTS: [&[u8; 3]; 7] = [b"ceb", b"mor", b"OOM", b"llo", b"C_F", b"eft", b"uot"];
    let (Some(seconds), Some(thirds)) = (line.get(1..), line.get(2..)) else { return false };
    let mut is_found = false;
    for ((first, second), third) in line.iter().zip(seconds).zip(thirds) {
        for hint in HINTS {
            is_found |= (*first == hint[0]) & (*second == hint[1]) & (*third == hint[2]);
        }
    }
    is_found
}

fn shortage(line: &[u8]) -> Option<Shortage> {
    let has_any = |phrases: &[&str]| phrases.iter().any(|phrase| contains(line, phrase));
    if has_any(&["No space left on device", "Disk quota exceeded"]) {
        Some(Shortage::Disk)
    } else if has_any(&[
        "CUDA out of memory",
        "CUDA error: out of memory",
        "HIP out of memory",
        "MPS backend out of memory",
        "cuda.memory.OutOfMemoryError",
        "OutOfMemoryError: Out of memory allocating",
        "OOM when allocating",
        "ALLOC_FAILED",
    ]) || (has_any(&["RESOURCE_EXHAUSTED"]) && has_any(&["emory", "allocat"]))
    {
        Some(Shortage::GpuMemory)
    } else if line.starts_with(b"MemoryError")
        || has_any(&[
            "ArrayMemoryError: ",
            "can't allocate memory",
            "Cannot allocate memory",
            "std::bad_alloc",
        ])
    {
        Some(Shortage::Memory)
    } else {
        None
    }
}

pub fn tells_of_recovery(line: &[u8]) -> bool {
    words(line).any(|word| {
        with_lowercase(word, |word| {
            matches!(word, b"retrying" | b"halving" | b"reducing" | b"skipping" | b"falling")
        })
    })
}
