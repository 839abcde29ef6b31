//! The series and progress of the corpus's imitations of well-known programs and habits.

use model::AlertKind;

use crate::run::{Run, capture};

fn replay(name: &str) -> Run {
    Run::replay(&capture("healthy", name))
}

#[test]
fn each_log_ends_at_the_right_point_and_progress() {
    #[rustfmt::skip]
    let cases = [
        ("accumulation", "step_loss", 8, None, Some((8, Some(30)))),
        ("catboost", "test", 3, Some(2.3367232), Some((3, None))),
        ("dotted", "test_accuracy", 4, Some(0.84), Some((4, Some(5)))),
        ("fastai", "valid_loss", 1, Some(0.412345), Some((1, None))),
        ("grpo-rising", "reward", 70, None, None),
        ("lr-finder", "loss_by_epoch", 8, Some(0.3968), Some((8, None))),
        ("map-in-description", "map", 1, Some(0.3), Some((30, None))),
        ("mmengine", "loss", 700, None, Some((700, None))),
        ("mmengine", "val_coco/bbox_map", 500, Some(0.11), Some((700, None))),
        ("optuna", "trial_value", 2, Some(0.9875916912226816), None),
        ("stable-baselines", "ep_rew_mean", 4, Some(500.0), Some((32768, None))),
        ("timm", "test_acc@1", 900, Some(55.0), Some((900, None))),
        ("torchvision", "test_acc1", 900, Some(51.123), Some((900, None))),
        ("validation-bar", "val_loss", 3, Some(2.353), Some((90, Some(90)))),
        ("validation-batches", "validation_loss", 900, Some(2.1681), Some((900, None))),
    ];
    for (log, series, step, value, progress) in cases {
        let run = replay(log);
        let last = *run.curve(series).last().unwrap();
        assert_eq!((last, run.steps()), ((step, value.unwrap_or(last.1)), progress), "{log}");
    }
}

#[test]
fn steps_run_on_over_all_epochs() {
    for (log, expected) in [
        ("first-batches", (0..4).collect()),
        ("batches-from-zero", (0..22).collect()),
        ("lagging-rank", vec![10, 20, 10, 20, 30, 30, 40, 50, 40, 50, 60, 60]),
        ("validation-bar", vec![1, 15, 30, 31, 45, 60, 61, 75, 90]),
        ("validation-batches", (1..10).map(|batch| batch * 100).collect()),
    ] {
        let steps: Vec<i64> = replay(log).curve("loss").iter().map(|point| point.0).collect();
        assert_eq!(steps, expected, "{log}");
    }
}

#[test]
fn units_and_labels_are_no_series() {
    assert_eq!(replay("llm-c").names(), ["loss", "norm", "lr"]);
    assert_eq!(replay("catboost").names(), ["learn", "test", "best"]);
    assert!(!replay("timm").names().iter().any(|name| name == "train" || name == "test"));
}

#[test]
fn a_heading_names_the_numbers_in_a_bar() {
    let run = Run::replay(&capture("faults", "yolo"));
    assert_eq!(run.names(), ["box_loss", "cls_loss", "dfl_loss"]);
    assert_eq!(run.curve("box_loss").last(), Some(&(24, 1.28)));
    assert_eq!((run.steps(), run.alerts()), (Some((24, Some(800))), vec![AlertKind::Nan]));
}
