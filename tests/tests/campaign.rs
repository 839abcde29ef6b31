//! A short fault campaign, and the proof that its checker can fail. See docs/campaign.md.
#![cfg(target_os = "linux")]

use std::process::Command;

use colab_mcp_tests::{binaries, checkout, skip};

/// What a campaign that passed has printed.
fn campaign(arguments: &[&str]) -> Option<String> {
    let namespaces = ["--map-root-user", "--mount", "--pid", "--fork", "--mount-proc", "true"];
    if !Command::new("unshare").args(namespaces).output().is_ok_and(|it| it.status.success()) {
        skip("the campaign needs `unshare`, and leave to make namespaces");
        return None;
    }
    let output = Command::new(checkout().join("scripts/campaign"))
        .arg("--binaries")
        .arg(binaries().supervisor.parent().unwrap())
        .args(arguments)
        .output()
        .unwrap();
    let printed = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(output.status.success(), "{printed}");
    Some(printed)
}

#[test]
fn a_short_campaign_breaks_no_promise() {
    let Some(printed) = campaign(&["--seed", "1", "--faults", "15"]) else { return };
    assert!(printed.contains("Violations: 0"), "{printed}");
}

#[test]
fn the_checker_notices_each_promise_that_is_broken_on_purpose() {
    let Some(printed) = campaign(&["--sabotage"]) else { return };
    for promise in 1..=8 {
        assert!(printed.contains(&format!("Caught {promise}, ")), "{printed}");
    }
}
