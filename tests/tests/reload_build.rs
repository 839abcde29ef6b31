//! What keeps a reload's build short.

use std::collections::BTreeSet;
use std::process::Command;

/// Each crate that this selection of packages builds, with its features.
fn crates(selection: &[&str]) -> BTreeSet<String> {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(["tree", "--edges=normal,build", "--prefix=none", "--format={p} [{f}]"]);
    let output = cargo.args(selection).current_dir(colab_mcp_tests::checkout()).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let tree = String::from_utf8(output.stdout).unwrap();
    tree.lines().map(|line| line.trim_end_matches(" (*)").to_owned()).collect()
}

#[test]
fn a_reload_reuses_the_dependencies_of_an_ordinary_build() {
    let (reload, ordinary) = (crates(&["-p", "colab-mcp-worker"]), crates(&[]));
    let rebuilt: Vec<_> = reload.difference(&ordinary).collect();
    assert!(reload.iter().any(|line| line.starts_with("tokio ")), "{reload:?}");
    assert!(
        rebuilt.is_empty(),
        "give these the supervisor's features in protocol/Cargo.toml: {rebuilt:?}"
    );
}
