//! Series from log files and from the runtime's measurements.

use colab_mcp_analysis::Axis;
use model::{AlertKind, GpuUsage, Usage};

use crate::run::{GIB, Run, scalars};

#[test]
fn log_files_give_series_that_supersede_printed_ones() {
    let mut run = Run::new();
    run.print("step 1 train_loss 0.1");
    run.sample(vec![
        scalars(
            "lightning_logs/version_0",
            "train_loss",
            &[(1, f64::from(0.1234_f32)), (2, 0.1 + 0.2)],
        ),
        scalars("logs/train", "epoch_accuracy", &[(0, 0.75)]),
        scalars("logs/validation", "epoch_accuracy", &[(0, 0.5)]),
        scalars("a/tb", "reward", &[(0, 1.0)]),
        scalars("b/tb", "reward", &[(0, 2.0)]),
    ]);
    let series = run.analysis.series();
    let shown: Vec<_> = series.iter().filter(|it| !it.is_superseded).map(|it| &it.name).collect();
    let expected = [
        "train_loss",
        "train/epoch_accuracy",
        "validation/epoch_accuracy",
        "a/tb/reward",
        "b/tb/reward",
        "cpu_percent",
    ];
    assert_eq!(shown, expected);
    assert_eq!(run.curve("train_loss"), [(1, 0.1234), (2, 0.1 + 0.2)]);
    let metrics = run.analysis.summary().metrics;
    assert_eq!((metrics[0].name.as_str(), metrics[0].value.0), ("validation/epoch_accuracy", 0.5));
    assert_eq!((metrics[1].name.as_str(), metrics[1].value.0), ("train_loss", 0.1 + 0.2));
    assert_eq!(metrics.len(), 5);

    run.sample(vec![scalars("lightning_logs/version_0", "train_loss", &[(3, f64::NAN)])]);
    run.pass(5);
    assert_eq!(run.alerts(), [AlertKind::Nan]);
    run.reload();
    assert!(run.analysis.summary().metrics[1].value.0.is_nan());
}

#[test]
fn resource_use_gives_series_and_peaks() {
    let gpu = |percent, gib: u64| GpuUsage {
        percent: Some(percent),
        memory_bytes: Some(gib * GIB),
        memory_total_bytes: Some(16 * GIB),
    };
    let mut run = Run::new();
    run.usage = Usage {
        cpu_percent: Some(250.0),
        memory_bytes: Some(3 * GIB),
        gpus: vec![gpu(100.0, 2), gpu(50.0, 9)],
        disk_free_bytes: Some(60 * GIB),
        disk_total_bytes: Some(100 * GIB),
        ..Usage::default()
    };
    run.pass(5);
    (run.usage.memory_bytes, run.usage.cpu_percent, run.usage.quiet_seconds) =
        (Some(GIB / 2), None, 4.0);
    run.pass(5);

    let summary = run.analysis.summary();
    let figures: Vec<_> =
        summary.resources.iter().map(|it| (&*it.name, it.latest, it.peak)).collect();
    let expected = [
        ("cpu_percent", 250.0, 250.0),
        ("memory_gib", 0.5, 3.0),
        ("gpu_percent", 75.0, 75.0),
        ("gpu_memory_gib", 9.0, 9.0),
        ("disk_used_gib", 40.0, 40.0),
    ];
    assert_eq!(figures, expected);
    assert_eq!(run.curve("memory_gib"), [(0, 3.0), (5, 0.5)]);
    assert!(run.analysis.series().iter().all(|series| series.axis == Axis::Seconds));
    assert_eq!(summary.metrics, []);
    assert_eq!(summary.last_output_at.unwrap().as_second(), 10);
    assert_eq!(run.analysis.quiet_for().as_secs(), 4);
}
