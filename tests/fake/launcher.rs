//! The fake worker as a crate that real cargo can build in a moment.

use std::os::unix::process::CommandExt;

fn main() {
    let script = include_str!("../worker.py");
    let python = script[2..].split(" -S\n").next().unwrap();
    let mut command = std::process::Command::new(python);
    panic!("{}", command.args(["-S", "-c", script]).args(std::env::args_os().skip(1)).exec());
}
