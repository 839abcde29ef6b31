//! What holds for every log in the corpus.

use fastrand::Rng;
use model::Status;

use crate::run::{Event, Run, captures};

#[test]
fn healthy_logs_raise_no_alert_and_have_series_only_if_they_have_metrics() {
    let (mut count, mut wrong) = (0, Vec::new());
    for folder in ["libraries", "healthy", "no-series"] {
        for (name, capture) in captures(folder) {
            // Once with no sample, and once as a slow run that takes up to a minute for each line.
            let mut slow = Run::new();
            for event in &capture.events {
                let Event::Text(stream, bytes) = event else {
                    slow.feed(event);
                    continue;
                };
                for line in bytes.split_inclusive(|byte| b"\r\n".contains(byte)) {
                    slow.write(*stream, line);
                    slow.pass(if folder == "libraries" { 30 } else { 60 });
                }
            }
            slow.end(Status::Succeeded);
            let fast = Run::replay(&capture);
            assert_eq!(fast.analysis.findings(), [], "{name}");
            assert_eq!(slow.analysis.findings(), [], "{name}, slowly");
            let names = fast.names();
            if names.is_empty() != (folder == "no-series") {
                wrong.push(format!("{name} has {names:?}"));
            }
            count += 1;
        }
    }
    assert!(wrong.is_empty(), "{wrong:?}");
    assert!(count >= 50);
}

#[test]
fn chunking_and_reloading_change_nothing() {
    for folder in ["libraries", "healthy", "no-series", "faults"] {
        for (name, capture) in captures(folder) {
            let expected = Run::replay(&capture).outcome();
            for (seed, longest) in [(0, 1), (1, 7), (2, 100), (3, 2000)] {
                let (mut random, mut run) = (Rng::with_seed(seed), Run::new());
                for event in &capture.events {
                    let Event::Text(stream, bytes) = event else {
                        run.feed(event);
                        run.reload();
                        continue;
                    };
                    let mut rest = &bytes[..];
                    while !rest.is_empty() {
                        let (chunk, after) =
                            rest.split_at(random.usize(1..=longest).min(rest.len()));
                        run.write(*stream, chunk);
                        if random.usize(..400) < longest {
                            run.reload();
                        }
                        rest = after;
                    }
                }
                run.end(Status::Succeeded);
                assert_eq!(run.outcome(), expected, "{name}, seed {seed}");
            }
        }
    }
}

#[test]
fn a_download_or_a_chore_is_not_the_main_loop() {
    for name in ["model-download", "datasets", "pip", "wget", "git-clone", "settings", "pytest"] {
        assert_eq!(Run::replay(&crate::run::capture("no-series", name)).steps(), None, "{name}");
    }
}
