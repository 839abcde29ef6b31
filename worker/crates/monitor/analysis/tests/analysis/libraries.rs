//! The series of real libraries equal their own records, to the digits that were printed.

use colab_mcp_analysis::{Axis, Stream};
use fastrand::Rng;
use model::Status;

use crate::run::{Capture, Event, Run, capture};

fn recorded(capture: &Capture, name: &str) -> Vec<(i64, f64)> {
    let rows = capture.record.iter();
    rows.filter_map(|row| Some((row["step"].as_f64()? as i64, row[name].as_f64()?))).collect()
}

/// Whether `exact` rounds to `printed` at the last digit that `printed` has.
fn rounds_to(exact: f64, printed: f64) -> bool {
    let digits = format!("{printed:e}")
        .bytes()
        .take_while(|it| *it != b'e')
        .filter(u8::is_ascii_digit)
        .count();
    format!("{exact:.*e}", digits - 1).parse() == Ok(printed)
}

#[track_caller]
fn assert_equal(run: &Run, capture: &Capture, names: &[&str]) {
    for name in names {
        let (found, expected) = (run.curve(name), recorded(capture, name));
        let is_equal = |(a, b): (&(i64, f64), &(i64, f64))| a.0 == b.0 && rounds_to(b.1, a.1);
        assert!(
            found.len() == expected.len() && found.iter().zip(&expected).all(is_equal),
            "{name} is {found:?}, but the record has {expected:?}"
        );
    }
}

/// For a library that shows only some of its steps. Its count may be `lag` steps behind its values.
#[track_caller]
fn assert_among(run: &Run, capture: &Capture, name: &str, lag: i64) {
    let (found, expected) = (run.curve(name), recorded(capture, name));
    for (step, value) in &found {
        let is_it = |it: &(i64, f64)| (0..=lag).contains(&(it.0 - step)) && rounds_to(it.1, *value);
        assert!(expected.iter().any(is_it), "{name} has {value} at {step}, unlike {expected:?}");
    }
    assert_eq!(found.last().unwrap().0, expected.last().unwrap().0);
}

fn leading_metrics(run: &Run) -> Vec<String> {
    run.analysis.summary().metrics.into_iter().take(3).map(|metric| metric.name).collect()
}

const TRAINER: [&str; 6] =
    ["loss", "grad_norm", "learning_rate", "eval_loss", "eval_accuracy", "train_loss"];

#[test]
fn trainer_has_true_steps_however_its_two_pipes_interleave() {
    let capture = capture("libraries", "trainer");
    let run = Run::replay(&capture);
    assert_equal(&run, &capture, &TRAINER);
    assert_eq!(leading_metrics(&run), ["eval_accuracy", "eval_loss", "loss"]);

    let whole = |wanted| {
        let texts = capture.events.iter().filter_map(|event| match event {
            Event::Text(stream, bytes) if *stream == wanted => Some(&bytes[..]),
            _ => None,
        });
        (wanted, texts.collect::<Vec<_>>().concat())
    };
    for seed in 0..200 {
        let (mut random, mut run) = (Rng::with_seed(seed), Run::new());
        let mut streams = [whole(Stream::Stdout), whole(Stream::Stderr)];
        let longest = 1 << random.u32(4..15);
        while streams.iter().any(|(_, bytes)| !bytes.is_empty()) {
            let (stream, bytes) = &mut streams[random.usize(..2)];
            let length = random.usize(1..longest).min(bytes.len());
            run.write(*stream, bytes.drain(..length).as_slice());
        }
        run.end(Status::Succeeded);
        assert_equal(&run, &capture, &TRAINER);
        assert_eq!(run.steps(), Some((60, Some(60))), "seed {seed}");
    }
}

/// What `tqdm.write` sends to a terminal, where both streams are one and lines end in `\r\n`.
fn written(text: &str, step: i64) -> String {
    format!("\r      \r{text}\r\n\r 10%|#  | {step}/900 [00:09<01:21, 9.9it/s]")
}

#[test]
fn trainer_has_true_steps_on_a_terminal_and_among_other_messages() {
    let mut output = "\r  0%|   | 0/900 [00:00<?, ?it/s]".to_owned();
    for (step, epoch) in [(100, 0.33), (200, 0.67), (300, 1.0)] {
        output +=
            &written(&format!("{{'loss': 0.5, 'learning_rate': 5e-05, 'epoch': {epoch:?}}}"), step);
        output += &written("A callback's remark", step);
        output += &written("Another remark", step + 20);
    }
    let mut run = Run::new();
    run.write(Stream::Stdout, output.as_bytes());
    assert_eq!(run.curve("loss"), [(100, 0.5), (200, 0.5), (300, 0.5)]);
    assert_eq!(run.analysis.summary().steps.unwrap().seconds_left, Some(81));
}

#[test]
fn trainer_without_a_bar_numbers_its_lines() {
    let capture = capture("libraries", "trainer-no-bar");
    let mut run = Run::new();
    run.feed(&capture.events[0]);
    run.pass(10);
    for name in TRAINER {
        let (found, expected) = (run.curve(name), recorded(&capture, name));
        assert_eq!(found.len(), expected.len());
        // The program logs every fifth step.
        assert!(found.iter().zip(expected).all(|(a, b)| a.0 * 5 == b.0 && rounds_to(b.1, a.1)));
    }
    assert_eq!(run.analysis.series()[0].axis, Axis::Count);
}

#[test]
fn trainer_in_a_cell_is_read_from_its_table() {
    let capture = capture("libraries", "trainer-cell");
    let run = Run::replay(&capture);
    assert_equal(&run, &capture, &["eval_loss", "eval_accuracy"]);
    assert_among(&run, &capture, "loss", 0);
    assert_eq!(run.steps(), Some((60, Some(60))));
}

#[test]
fn keras_equals_its_history() {
    for name in ["keras", "keras-lines", "keras-cell"] {
        let capture = capture("libraries", name);
        let run = Run::replay(&capture);
        assert_equal(&run, &capture, &["loss", "accuracy", "val_loss", "val_accuracy"]);
        assert_eq!(run.curve("eval_loss"), [(1, 0.1681)]);
        assert_eq!(run.steps(), Some((40, Some(40))));
        assert_eq!(leading_metrics(&run), ["val_accuracy", "val_loss", "loss"]);
    }
}

#[test]
fn lightning_equals_its_csv() {
    let piped = capture("libraries", "lightning");
    assert_equal(&Run::replay(&piped), &piped, &["train_loss", "val_loss"]);
    let rich = capture("libraries", "lightning-rich-cell");
    assert_equal(&Run::replay(&rich), &rich, &["train_loss"]);
    // Only Rich's bar shows how many epochs there are.
    for (name, total) in [("lightning-cell", None), ("lightning-rich", Some(18))] {
        let capture = capture("libraries", name);
        let run = Run::replay(&capture);
        assert_among(&run, &capture, "train_loss", 0);
        assert_eq!(run.curve("test_loss")[0].1, recorded(&capture, "test_loss")[0].1);
        assert_eq!(run.steps(), Some((18, total)));
    }
}

#[test]
fn tqdm_gives_every_value_that_it_draws() {
    for name in ["tqdm", "tqdm-description", "tqdm-nested", "tqdm-no-total"] {
        let capture = capture("libraries", name);
        let run = Run::replay(&capture);
        assert_equal(&run, &capture, &["loss", "acc"]);
        assert_eq!(run.steps(), Some((24, (name != "tqdm-no-total").then_some(24))));
    }
    let widget = capture("libraries", "tqdm-cell");
    assert_among(&Run::replay(&widget), &widget, "loss", 2);
}

#[test]
fn scikit_learn_and_lightgbm_equal_their_records() {
    let sklearn = capture("libraries", "sklearn");
    let run = Run::replay(&sklearn);
    assert_equal(&run, &sklearn, &["loss"]);
    assert_eq!(run.names(), ["loss", "accuracy", "test_accuracy"]);
    let lightgbm = capture("libraries", "lightgbm");
    assert_equal(&Run::replay(&lightgbm), &lightgbm, &["training_l2", "valid_1_l2"]);
}
