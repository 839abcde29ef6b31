//! Feeds an analysis as a run's journal would, and keeps its points.

use std::path::Path;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use colab_mcp_analysis::{Analysis, Limits, Point, Stream};
use model::{AlertKind, Sample, Scalars, State, Status, Usage};
use serde_json::Value;

pub const STALL_SECONDS: i64 = 900;
const SAMPLE_SECONDS: i64 = 5;
pub const GIB: u64 = 1 << 30;

pub enum Event {
    Text(Stream, Vec<u8>),
    Message { kind: String, display: Option<String>, content: Vec<u8> },
}

#[derive(Default)]
pub struct Capture {
    pub events: Vec<Event>,
    /// The library's own record of its values, one object for each step.
    pub record: Vec<Value>,
}

/// Every capture in a folder of the corpus, by name. Its README describes the format.
pub fn captures(folder: &str) -> Vec<(String, Capture)> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/corpus").join(folder);
    let mut paths: Vec<_> = folder.read_dir().unwrap().map(|it| it.unwrap().path()).collect();
    paths.sort();
    let name = |path: &Path| path.file_stem().unwrap().to_str().unwrap().to_owned();
    paths.iter().map(|path| (name(path), read_capture(path))).collect()
}

pub fn capture(folder: &str, name: &str) -> Capture {
    captures(folder).into_iter().find(|(found, _)| found == name).unwrap().1
}

fn read_capture(path: &Path) -> Capture {
    let (bytes, mut capture) = (std::fs::read(path).unwrap(), Capture::default());
    if path.extension().unwrap() == "log" {
        capture.events.push(Event::Text(Stream::Stdout, bytes));
        return capture;
    }
    for line in serde_json::Deserializer::from_slice(&bytes).into_iter::<Value>() {
        let line = line.unwrap();
        let text = || line[1].as_str().unwrap().as_bytes().to_vec();
        match line[0].as_str().unwrap() {
            "stdout" => capture.events.push(Event::Text(Stream::Stdout, text())),
            "stderr" => capture.events.push(Event::Text(Stream::Stderr, text())),
            "record" => capture.record = line[1].as_array().unwrap().clone(),
            kind => capture.events.push(Event::Message {
                kind: kind.to_owned(),
                display: line[1].as_str().map(str::to_owned),
                content: line[2].to_string().into_bytes(),
            }),
        }
    }
    capture
}

pub struct Run {
    pub analysis: Analysis,
    pub limits: Limits,
    /// What the next samples measure.
    pub usage: Usage,
    pub seconds: i64,
    points: Vec<Point>,
}

impl Run {
    /// A run on a billed runtime that keeps one core busy.
    pub fn new() -> Self {
        let stall = Some(Duration::from_secs(STALL_SECONDS as u64));
        Self {
            analysis: Analysis::default(),
            limits: Limits { stall, is_gpu_billed: true },
            usage: Usage { cpu_percent: Some(100.0), ..Usage::default() },
            seconds: 0,
            points: Vec::new(),
        }
    }

    pub fn replay(capture: &Capture) -> Self {
        let mut run = Self::new();
        for event in &capture.events {
            run.feed(event);
        }
        run.end(Status::Succeeded);
        run
    }

    /// A run that prints a text and succeeds.
    pub fn printing(text: &str) -> Self {
        let mut run = Self::new();
        run.print(text);
        run.end(Status::Succeeded);
        run
    }

    pub fn feed(&mut self, event: &Event) {
        match event {
            Event::Text(stream, bytes) => self.write(*stream, bytes),
            Event::Message { kind, display, content } => {
                self.analysis.read_message(kind, display.as_deref(), content);
                self.collect();
            }
        }
    }

    pub fn write(&mut self, stream: Stream, bytes: &[u8]) {
        self.analysis.read_text(stream, bytes);
        self.collect();
    }

    pub fn print(&mut self, text: &str) {
        self.write(Stream::Stdout, format!("{text}\n").as_bytes());
    }

    pub fn sample(&mut self, scalars: Vec<Scalars>) {
        self.seconds += SAMPLE_SECONDS;
        let (time, usage) = (self.seconds * 1000, Some(self.usage.clone()));
        let sample = Sample { time, output_at: Some(time), usage, scalars, ..Sample::default() };
        self.analysis.read_sample(&sample, self.limits);
        self.collect();
    }

    /// Lets time pass in samples, with nothing printed.
    pub fn pass(&mut self, seconds: i64) {
        for _ in 0..seconds / SAMPLE_SECONDS {
            self.sample(Vec::new());
        }
    }

    pub fn end(&mut self, status: Status) {
        self.finish(&State { status, ..State::default() });
    }

    pub fn finish(&mut self, state: &State) {
        self.analysis.finish(state);
        self.collect();
    }

    fn collect(&mut self) {
        self.points.extend(self.analysis.take_points());
    }

    pub fn stored(&self) -> String {
        serde_json::to_string(&self.analysis).unwrap()
    }

    pub fn reload(&mut self) {
        self.analysis = serde_json::from_str(&self.stored()).unwrap();
    }

    pub fn names(&self) -> Vec<String> {
        self.analysis.series().into_iter().map(|series| series.name).collect()
    }

    pub fn curve(&self, name: &str) -> Vec<(i64, f64)> {
        let names = self.names();
        let series = self.analysis.series();
        let index = series.iter().position(|found| found.name == name && !found.is_superseded);
        let index = index.unwrap_or_else(|| panic!("no series {name} among {names:?}"));
        let points = self.points.iter().filter(|point| usize::from(point.series) == index);
        points.map(|point| (point.step, point.value)).collect()
    }

    pub fn steps(&self) -> Option<(i64, Option<i64>)> {
        self.analysis.summary().steps.map(|steps| (steps.step, steps.total))
    }

    pub fn alerts(&self) -> Vec<AlertKind> {
        for finding in self.analysis.findings() {
            assert!(finding.message.len() < 350, "{}", finding.message);
        }
        self.analysis.findings().iter().map(|finding| finding.kind).collect()
    }

    pub fn message(&self) -> &str {
        &self.analysis.findings().last().expect("no finding").message
    }

    /// All that can be seen of the run, as text, since NaN does not equal itself.
    pub fn outcome(&self) -> String {
        let analysis = &self.analysis;
        let seen = (&self.points, analysis.series(), analysis.summary(), analysis.findings());
        format!("{seen:?}")
    }
}

pub fn scalars(folder: &str, name: &str, points: &[(i64, f64)]) -> Scalars {
    let bytes = points.iter().flat_map(|(step, value)| [step.to_le_bytes(), value.to_le_bytes()]);
    let points = BASE64_STANDARD.encode(bytes.flatten().collect::<Vec<u8>>());
    Scalars { folder: folder.to_owned(), name: name.to_owned(), points }
}
