//! Feeds a run's journal (its recorded output and samples) to its [`Analysis`], and caches the
//! result in the run's folder.
//!
//! The cache saves the next process from reading a long log again. Any process may extend it, and
//! it is rebuilt from the journal if it is missing or damaged.

mod cache;
mod lines;

use std::io::Read;
use std::time::{Duration, Instant};

use analysis::{Analysis, Limits, Point, Series};
use base::{Error, Result};
use model::{Cursor, JournalFile, Run, Sample, State, Summary};
use serde::{Deserialize, Serialize};
use store::Output;

use self::cache::Cache;
use self::lines::Lines;
use crate::Runs;
use crate::transcript::Event;

const CHUNK_BYTES: u64 = 1 << 20;
/// A display that is larger than this holds a picture or a data set, and is not read for metrics.
const LARGEST_MESSAGE: u64 = 4 << 20;
/// The cache is extended only after this many new bytes, as fewer are quicker to analyse again.
const CACHE_FROM_BYTES: u64 = 128 << 10;
/// Writing the cache waits for the disk, so it is done no more often than this, unless
/// [`MOST_UNCACHED_BYTES`] have been read. That limit bounds the points that are held in memory.
const CACHE_EVERY: Duration = Duration::from_secs(5);
const MOST_UNCACHED_BYTES: u64 = 4 << 20;

/// Limits under which no alert depends on time, for a reader that only wants the numbers.
const NO_LIMITS: Limits = Limits { stall: None, is_gpu_billed: false };

/// The metrics of one run on a runtime, from as much of its output as has been analysed.
pub struct Metrics {
    output: Output,
    cache: Cache,
    cached_at: Option<Instant>,
    reading: Reading,
    /// The points that were found after those in the cache.
    new_points: Vec<Point>,
}

/// An analysis, and the position in the run's output files from which it resumes.
#[derive(Default, Serialize, Deserialize)]
struct Reading {
    position: Cursor,
    /// The kind of the event that the text at `position` belongs to.
    event_kind: String,
    analysis: Analysis,
}

impl Runs {
    /// The metrics of each of a job's attempts, with the attempt's number, or else the run's own.
    pub fn metrics(&self, run: &Run) -> Result<Vec<(usize, Metrics)>> {
        let Some(job) = run.job() else {
            return Ok(vec![(1, Metrics::read(&self.sessions, run)?)]);
        };
        let mut attempts = Vec::new();
        for (index, attempt) in job.attempts.iter().enumerate() {
            if let Some(id) = &attempt.run_id {
                attempts.push((index + 1, Metrics::read(&self.sessions, &self.get(id)?)?));
            }
        }
        Ok(attempts)
    }
}

/// The stall time and GPU billing that apply to a run's alerts.
pub(crate) fn limits(sessions: &sessions::Sessions, run: &Run) -> Result<Limits> {
    let Some(execution) = run.execution() else { return Ok(NO_LIMITS) };
    let session = sessions.get(&execution.session_id)?;
    let has_gpu = session.runtime().is_some_and(|it| it.hardware.accelerator.variant() == "GPU");
    let is_gpu_billed = has_gpu && sessions.is_billed(&session);
    let mut stall = execution.stall;
    if let Some(id) = &execution.job
        && let Ok(Some(job)) = sessions.store.read(|tables| tables.get::<Run>(id))
    {
        stall = job.job().and_then(|job| job.limits.stall);
    }
    Ok(Limits { stall, is_gpu_billed })
}

/// A job's summary over all its attempts. An unfinished attempt is analysed now, from its output.
pub(crate) fn job_summary(sessions: &sessions::Sessions, job: &Run) -> Result<Option<Summary>> {
    let mut summaries = Vec::new();
    for attempt in sessions.store.read(|tables| tables.programs_of(job))? {
        if attempt.is_complete() {
            summaries.extend(attempt.summary.map(|summary| *summary));
        } else {
            summaries.push(Metrics::read(sessions, &attempt)?.analysis().summary());
        }
    }
    Ok(Summary::of_attempts(summaries))
}

impl Metrics {
    pub(crate) fn open(output: Output) -> Self {
        let (cache, reading) = Cache::load(&output);
        Self { output, cache, cached_at: None, reading, new_points: Vec::new() }
    }

    /// Analyses all of a run's output and samples that have been copied to this machine.
    fn read(sessions: &sessions::Sessions, run: &Run) -> Result<Self> {
        let mut metrics = Self::open(sessions.store.output(run));
        let limits = limits(sessions, run)?;
        if run.is_complete() {
            metrics.read_to_end(&run.state, limits)?;
        } else {
            metrics.read_on(limits)?;
        }
        Ok(metrics)
    }

    pub(crate) fn analysis(&self) -> &Analysis {
        &self.reading.analysis
    }

    pub fn series(&self) -> Vec<Series> {
        self.analysis().series()
    }

    /// The names of the run's main metrics, the most informative first.
    pub fn main_names(&self) -> Vec<String> {
        self.analysis().summary().metrics.into_iter().map(|latest| latest.name).collect()
    }

    /// Visits every point in the order that it was found, without loading them all.
    pub fn each_point(&self, mut visit: impl FnMut(Point)) -> Result<()> {
        self.cache.each_point(&self.output, &mut visit)?;
        self.new_points.iter().copied().for_each(visit);
        Ok(())
    }

    /// Analyses the remaining output of a run that has ended, and then its final state.
    pub(crate) fn read_to_end(&mut self, state: &State, limits: Limits) -> Result<()> {
        self.cached_at = None;
        self.read_on(limits)?;
        // If the runtime was lost, samples may have been copied without the text that preceded
        // them. Read those with no limits, or they would look like a stall.
        let mut samples = self.lines::<Sample>(JournalFile::Samples, &self.output.cursor()?)?;
        while let Some(sample) = samples.next()? {
            self.reading.analysis.read_sample(&sample.value, NO_LIMITS);
        }
        self.reading.analysis.finish(state);
        self.new_points.extend(self.reading.analysis.take_points());
        Ok(())
    }

    /// Analyses the text, events and samples that were copied to this machine since the last call,
    /// in the order in which the runtime wrote them.
    pub(crate) fn read_on(&mut self, limits: Limits) -> Result<()> {
        let sizes = self.output.cursor()?;
        while self.read_until_cache_changes(&sizes, limits)? {}
        Ok(())
    }

    /// Analyses the output up to `sizes`. Returns true if it stopped early to switch to an analysis
    /// that another process has cached.
    fn read_until_cache_changes(&mut self, sizes: &Cursor, limits: Limits) -> Result<bool> {
        let mut events = self.lines::<Event>(JournalFile::Events, sizes)?;
        let mut samples = self.lines::<Sample>(JournalFile::Samples, sizes)?;
        let mut text = None;
        let (mut event, mut sample) = (events.next()?, samples.next()?);
        loop {
            // Order events and samples by the lengths of `text` and `events` at their writing.
            let event_place = event.as_ref().map(|it| (it.value.at, it.range.start));
            let sample_place = sample.as_ref().map(|it| (it.value.text, it.value.events));
            let is_sample_next = sample_place.is_some()
                && event_place.is_none_or(|event_place| sample_place <= Some(event_place));
            let next_place = if is_sample_next { sample_place } else { event_place };
            let until = next_place.map_or(sizes.text, |(text, _)| text.min(sizes.text));

            if self.reading.position.text < until {
                self.read_text(&mut text, until)?;
            } else if next_place.is_none_or(|(at, of)| at > sizes.text || of > sizes.events) {
                return Ok(self.cache_if_due());
            } else if let Some(line) = sample.take_if(|_| is_sample_next) {
                self.reading.analysis.read_sample(&line.value, limits);
                self.reading.position.samples = line.range.end;
                sample = samples.next()?;
            } else if let Some(line) = event.take() {
                self.read_event(line.value)?;
                self.reading.position.events = line.range.end;
                event = events.next()?;
            }
            self.new_points.append(&mut self.reading.analysis.take_points());
            if self.uncached_bytes() >= MOST_UNCACHED_BYTES && self.cache_if_due() {
                return Ok(true);
            }
        }
    }

    fn lines<T>(&self, file: JournalFile, sizes: &Cursor) -> Result<Lines<T>> {
        Lines::open(&self.output, file, self.reading.position[file]..sizes[file])
    }

    /// Reads one chunk of the text before `until`. `file` is the text file, once it has been opened.
    fn read_text(&mut self, file: &mut Option<std::fs::File>, until: u64) -> Result<()> {
        let Reading { position, event_kind, analysis } = &mut self.reading;
        let file = match file {
            Some(file) => file,
            None => file.insert(self.output.open(JournalFile::Text, position.text)?),
        };
        let mut bytes = vec![0; CHUNK_BYTES.min(until - position.text) as usize];
        let read = file.read_exact(&mut bytes);
        read.map_err(|cause| Error::io("read", &self.output.path("text"), cause))?;
        // Any other text is the plain form of a rich message, which `read_event` analyses.
        match event_kind.as_str() {
            "stdout" => analysis.read_text(analysis::Stream::Stdout, &bytes),
            "stderr" => analysis.read_text(analysis::Stream::Stderr, &bytes),
            _ => {}
        }
        position.text += bytes.len() as u64;
        Ok(())
    }

    fn read_event(&mut self, event: Event) -> Result<()> {
        self.reading.event_kind.clone_from(&event.kind);
        if event.kind == "cell" {
            self.reading.analysis.begin_cell();
        } else if event.kind == "message" {
            let message = event.message();
            let is_read =
                ["display_data", "update_display_data", "error"].contains(&&*message.kind);
            if is_read && (1..=LARGEST_MESSAGE).contains(&message.size()) {
                let content = message.read_from(&self.output)?;
                let display_id = message.display_id.as_deref();
                self.reading.analysis.read_message(&message.kind, display_id, &content);
                // This is not a file offset. It only makes displays count towards the next caching.
                self.reading.position.data += message.size();
            }
        }
        Ok(())
    }

    fn uncached_bytes(&self) -> u64 {
        self.reading.position.total().saturating_sub(self.cache.tried_at_bytes)
    }

    /// Extends the cache if enough new output has been analysed. If another process has extended it
    /// meanwhile, adopts that process's analysis in place of ours, and returns true.
    fn cache_if_due(&mut self) -> bool {
        let is_time = self.cached_at.is_none_or(|at| at.elapsed() >= CACHE_EVERY);
        let least = if is_time { CACHE_FROM_BYTES } else { MOST_UNCACHED_BYTES };
        if self.uncached_bytes() < least {
            return false;
        }
        self.cached_at = Some(Instant::now());
        match self.cache.extend(&self.output, &self.reading, &self.new_points) {
            Ok(None) => self.new_points = Vec::new(),
            Ok(Some(theirs)) => {
                (self.reading, self.new_points) = (theirs, Vec::new());
                return true;
            }
            Err(error) => tracing::debug!(exception = %error, "cannot cache a run's metrics"),
        }
        false
    }
}
