//! Our Python as a target, or as the other side of one.

use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Child, ChildStdout, Command, Stdio};

use serde_json::{Value, json};

/// Calls the functions of `python/targets.py`, under a cap on memory and on each call's CPU time.
#[derive(Default)]
pub struct Python(Option<(Child, BufReader<ChildStdout>)>);

impl Python {
    /// Panics if the function raises, or if a cap ends the process.
    pub fn call(&mut self, function: &str, arguments: Value) -> Value {
        let (child, answers) = self.0.get_or_insert_with(start);
        let request = format!("{}\n", json!([function, arguments]));
        let _ = child.stdin.as_ref().unwrap().write_all(request.as_bytes());
        let mut line = String::new();
        if answers.read_line(&mut line).unwrap() == 0 {
            let status = child.wait().unwrap();
            self.0 = None;
            panic!("Python was stopped: {status}");
        }
        let (result, raised): (Value, String) = serde_json::from_str(&line).unwrap();
        assert!(raised.is_empty(), "{raised}");
        result
    }
}

impl Drop for Python {
    fn drop(&mut self) {
        // Waiting closes its input, which ends it.
        self.0.iter_mut().for_each(|(child, _)| drop(child.wait()));
    }
}

fn start() -> (Child, BufReader<ChildStdout>) {
    let here = Path::new(env!("CARGO_MANIFEST_DIR"));
    let checkout = here.join("../..");
    let oldest = checkout.join("target/python/oldest/bin/python");
    let ours = ["worker/agent", "worker/crates/providers/src/slurm"].map(|it| checkout.join(it));
    let mut child = Command::new(if oldest.exists() { oldest } else { "python3".into() })
        .arg("-B")
        .arg(here.join("python/serve.py"))
        .env("PYTHONPATH", std::env::join_paths(ours).unwrap())
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .expect("Python is installed");
    let answers = BufReader::new(child.stdout.take().unwrap());
    (child, answers)
}
