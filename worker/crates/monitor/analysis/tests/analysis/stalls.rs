//! A run is stalled when it is lifeless, or when its steady progress stops without a reason.

use std::time::Duration;

use colab_mcp_analysis::Stream;
use model::AlertKind::Stalled;

use crate::run::{Run, STALL_SECONDS, scalars};

fn train(run: &mut Run, steps: std::ops::RangeInclusive<i64>) {
    for step in steps {
        run.print(&format!("step {step}/1000 loss 0.5"));
        run.pass(5);
    }
}

fn steady() -> Run {
    let mut run = Run::new();
    train(&mut run, 1..=20);
    run
}

#[test]
fn a_lifeless_run_is_stalled_once_for_each_silence_and_at_most_five_times() {
    let mut run = Run::new();
    for silence in 1..=7 {
        for (quiet, found) in [(899.0, silence - 1), (900.0, silence), (5000.0, silence)] {
            run.usage.quiet_seconds = quiet;
            run.pass(5);
            assert_eq!(run.alerts(), vec![Stalled; found.min(5)]);
        }
    }
    assert!(run.message().contains("no sign of life for 15 min"));

    let mut unlimited = Run::new();
    (unlimited.limits.stall, unlimited.usage.quiet_seconds) = (None, 1e9);
    unlimited.pass(5);
    assert_eq!(unlimited.alerts(), []);
}

#[test]
fn samples_may_come_late_only_while_a_run_is_quiet_and_no_stall_is_near() {
    let can_rest = |run: &mut Run, quiet| {
        run.usage.quiet_seconds = quiet;
        run.pass(5);
        run.analysis.can_rest_for(Duration::from_secs(25), run.limits)
    };
    let mut run = Run::new();
    let answers = [0.0, 5.0, 10.0, 870.0, 880.0, 900.0].map(|quiet| can_rest(&mut run, quiet));
    assert_eq!(answers, [false, false, true, true, false, true]);

    // Its progress stopped long before its last sign of life.
    let mut run = steady();
    run.pass(STALL_SECONDS - 20);
    assert!(!can_rest(&mut run, 60.0));
}

#[test]
fn a_busy_run_whose_progress_stops_is_stalled_and_may_be_so_again() {
    let mut run = steady();
    run.pass(STALL_SECONDS - 5);
    assert_eq!(run.alerts(), []);
    run.pass(5);
    assert!(run.message().contains("none for 15 min at step 20"), "{}", run.message());
    run.usage.quiet_seconds = 1000.0;
    run.pass(STALL_SECONDS);
    assert_eq!(run.alerts(), [Stalled]);

    run.usage.quiet_seconds = 0.0;
    run.print("Saving a checkpoint");
    train(&mut run, 21..=22);
    for _ in 0..STALL_SECONDS / 5 {
        run.print("Uploading failed, retrying in 5 s");
        run.pass(5);
    }
    assert_eq!(run.alerts(), [Stalled, Stalled]);
}

#[test]
fn a_bar_or_a_log_file_that_stops_is_stalled() {
    let (mut bar, mut file) = (Run::new(), Run::new());
    for step in 1..=20 {
        let draw = format!("\r 2%|#  | {step}/1000 [00:10<09:00, 2.0it/s]");
        bar.write(Stream::Stderr, draw.as_bytes());
        bar.pass(5);
        file.sample(vec![scalars("runs", "loss", &[(step, 0.5)])]);
    }
    for mut run in [bar, file] {
        run.pass(STALL_SECONDS);
        assert_eq!(run.alerts(), [Stalled]);
    }
}

#[test]
fn a_pause_with_a_reason_is_healthy() {
    type Reason = fn(&mut Run);
    let reasons: [(&str, Reason); 7] = [
        ("the last step", |run| train(run, 999..=1000)),
        ("the last step that is logged", |run| {
            run.print("step 900/1000 loss 0.5\nstep 950/1000 loss 0.5");
        }),
        ("a new cell", |run| run.analysis.begin_cell()),
        ("an evaluation", |run| run.print("Running evaluation on 50000 examples")),
        ("an early stop", |run| run.print("Early stopping")),
        ("a save, and then a late line from the other pipe", |run| {
            run.write(Stream::Stderr, b"Saving model to out/\n");
            run.print("step 21/1000 loss 0.5");
        }),
        ("a pause like an earlier one", |run| {
            run.pass(STALL_SECONDS - 100);
            train(run, 21..=22);
        }),
    ];
    for (name, reason) in reasons {
        let mut run = steady();
        reason(&mut run);
        run.pass(2 * STALL_SECONDS);
        assert_eq!(run.alerts(), [], "{name}");
    }

    let mut never_steady = Run::new();
    train(&mut never_steady, 1..=2);
    never_steady.pass(2 * STALL_SECONDS);
    assert_eq!(never_steady.alerts(), []);

    let mut downloading = steady();
    for part in 0..400 {
        let draw = format!("\rdata.tar: 1%|# | {part}M/900M [00:10<09:00, 2.0MB/s]");
        downloading.write(Stream::Stderr, draw.as_bytes());
        downloading.pass(5);
    }
    assert_eq!(downloading.alerts(), []);
}

#[test]
fn a_gap_between_samples_counts_as_life() {
    let mut run = steady();
    run.pass(STALL_SECONDS - 10);
    run.seconds += 10 * STALL_SECONDS;
    run.pass(STALL_SECONDS - 10);
    assert_eq!(run.alerts(), []);
}
