//! Hostile amounts of output leave a small state, and do not hide what matters.

use colab_mcp_analysis::Stream;
use model::AlertKind;

use crate::fuzz_target::LARGEST_STORED;
use crate::run::{Run, scalars};

#[test]
fn a_million_names_do_not_crowd_out_a_later_loss() {
    let mut run = Run::new();
    for step in 0..20_000 {
        let names = (0..50).map(|column| format!(" name_{step}_{column}=0.5"));
        run.print(&format!("step={step} loss_{step}=0.5{}", names.collect::<String>()));
    }
    let long = "x".repeat(5000);
    let tags = (0..1000).map(|tag| scalars(&format!("{long}{tag}"), "train/loss", &[(0, 1.0)]));
    run.sample(tags.collect());
    run.print("step 1 loss 0.25");
    assert_eq!(run.curve("loss"), [(1, 0.25)]);
    assert_eq!(run.curve("cpu_percent").len(), 1);
    assert!(run.names().len() < 200);
    assert!(run.stored().len() < LARGEST_STORED, "{}", run.stored().len());
    run.print("step 2 running_loss nan");
    run.pass(10);
    assert!(!run.names().contains(&"running_loss".to_owned()));
    assert_eq!(run.alerts(), [AlertKind::Nan]);
}

#[test]
fn endless_lines_and_huge_messages_are_cut() {
    let mut run = Run::new();
    for filler in [&b"a"[..], b"]", b"\xff\xfe", b"\x1b[", b"[0:", b"1,", b"loss of ", b"\x08"] {
        for stream in [Stream::Stdout, Stream::Stderr] {
            run.write(stream, b"\n\r");
            run.write(stream, &filler.repeat(1 << 20));
        }
        assert!(run.stored().len() < 16_000);
    }
    let message = serde_json::json!({"data": {"text/plain": "loss ".repeat(1 << 20)}}).to_string();
    run.analysis.read_message("display_data", Some(&"é".repeat(9999)), message.as_bytes());
    run.analysis.read_message("display_data", None, b"{\"data\": \xff");
    assert_eq!(run.names(), [""; 0]);

    // A number that the cut falls in is not taken for a shorter one.
    run.print(&format!("\nstep 1 acc 0.5 {} loss 0.123456", "x".repeat(4072)));
    run.print("step 2 acc 0.75");
    assert_eq!(run.names(), ["acc"]);
    assert_eq!(run.curve("acc"), [(1, 0.5), (2, 0.75)]);
}
