//! The fuzz target, which the seeded tests here share with the coverage-guided fuzzer.
//!
//! An input is a journal. NUL bytes separate its events, and each event's first byte is its kind.

use std::collections::HashSet;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use colab_mcp_analysis::{Analysis, Limits, Point, Stream};
use model::{GpuUsage, Sample, Scalars, State, Status, Usage};
use serde_json::json;

pub const LARGEST_STORED: usize = 96 << 10;

/// Panics if the analysis breaks a promise. Returns whether the input gave any series.
pub fn check(input: &[u8]) -> bool {
    let (whole, whole_points) = analyse(input, false);
    let (pieces, pieces_points) = analyse(input, true);
    let stored = serde_json::to_string(&whole).unwrap();
    assert!(stored.len() < LARGEST_STORED, "too large a stored form: {}", stored.len());
    assert_eq!(stored, serde_json::to_string(&pieces).unwrap(), "chunking or reloading matters");
    let exact = |point: &Point| (point.series, point.step, point.value.to_string());
    assert!(whole_points.iter().map(exact).eq(pieces_points.iter().map(exact)), "other points");

    let (series, summary) = (whole.series(), whole.summary());
    assert!(whole_points.iter().all(|point| usize::from(point.series) < series.len()));
    assert!(whole.findings().iter().all(|finding| finding.message.len() < 350), "a long message");
    assert!(summary.metrics.len() <= 8);
    assert!(summary.steps.is_none_or(|steps| steps.total.is_none_or(|total| steps.step <= total)));
    let mut names = HashSet::new();
    for series in series.iter().filter(|series| !series.is_superseded) {
        assert!(names.insert(&series.name), "a name is used twice: {}", series.name);
    }
    !series.is_empty()
}

fn analyse(input: &[u8], in_pieces: bool) -> (Analysis, Vec<Point>) {
    let (mut analysis, mut points, mut time) = (Analysis::default(), Vec::new(), 0);
    for (index, event) in input.split(|byte| *byte == 0).enumerate() {
        let Some((&kind, body)) = event.split_first() else { continue };
        let text = || String::from_utf8_lossy(body);
        let mut display = |mime: &str| {
            let content = json!({"data": {mime: text()}}).to_string();
            let id = (body.len() % 2).to_string();
            analysis.read_message("update_display_data", Some(&id), content.as_bytes());
        };
        match kind {
            b'H' => display("text/html"),
            b'P' => display("text/plain"),
            b'X' => analysis.read_message("error", None, body),
            b'C' => analysis.begin_cell(),
            b'S' => {
                time += i64::from(body.first().copied().unwrap_or(10)) * 500 - 1000;
                let limits = Limits { stall: Some(Duration::from_secs(30)), is_gpu_billed: true };
                analysis.read_sample(&sample(time, body), limits);
            }
            _ => {
                let stream = if kind == b'E' { Stream::Stderr } else { Stream::Stdout };
                let length = if in_pieces { 1 + input.len() % 23 } else { usize::MAX };
                for chunk in body.chunks(length) {
                    analysis.read_text(stream, chunk);
                }
            }
        }
        points.extend(analysis.take_points());
        if in_pieces && index % 8 == input.len() % 8 {
            analysis = serde_json::from_str(&serde_json::to_string(&analysis).unwrap()).unwrap();
        }
    }
    analysis.finish(&State { status: Status::Failed, ..State::default() });
    points.extend(analysis.take_points());
    (analysis, points)
}

/// The first eight bytes are figures. A folder, a tag and points follow, with `|` between them.
fn sample(time: i64, body: &[u8]) -> Sample {
    let percent = |at: usize| body.get(at).map(|byte| f64::from(*byte) - 1.0);
    let bytes = |at: usize| body.get(at).map(|byte| u64::from(*byte) << (byte % 8 * 8));
    let usage = Usage {
        cpu_percent: percent(1),
        memory_bytes: bytes(2),
        memory_total_bytes: bytes(3),
        gpus: vec![GpuUsage {
            percent: percent(4),
            memory_bytes: bytes(2),
            memory_total_bytes: None,
        }],
        disk_free_bytes: bytes(5),
        disk_total_bytes: bytes(6),
        quiet_seconds: percent(7).unwrap_or(0.0),
    };
    let mut parts = body.get(8..).unwrap_or_default().splitn(3, |byte| *byte == b'|');
    let mut text = || String::from_utf8_lossy(parts.next().unwrap_or_default()).into_owned();
    let (folder, name) = (text(), text());
    let points = BASE64_STANDARD.encode(parts.next().unwrap_or_default());
    let scalars = vec![Scalars { folder, name, points }];
    Sample { time, output_at: Some(time), usage: Some(usage), scalars, ..Sample::default() }
}
