//! Jobs: handed over in one call, carried through lost runtimes, and released.

mod checkpoints;
mod cli;
mod disk_room;
mod endings;
mod environments;
mod faults;
mod links;
mod logs;
mod on_session;
mod projects;
mod real_projects;
mod results;
mod submitting;
mod sweep;
mod trainers;
mod training;
mod unattended;
mod upgrade;

use std::fs;
use std::path::PathBuf;

use colab_mcp_tests::{Client, Value, Vm, World, eventually, eventually_some, json, text};

/// What every program here can use. Its gates and its notes are outside any runtime.
const PRELUDE: &str = "
import os, pathlib, sys, time
attempt = int(os.environ['COLAB_MCP_ATTEMPT'])
outside = pathlib.Path(os.environ['OUTSIDE'])
def write(path, text):
    pathlib.Path(path).parent.mkdir(parents=True, exist_ok=True)
    pathlib.Path(path).write_text(text)
def read(path):
    return pathlib.Path(path).read_text() if os.path.exists(path) else None
def gate(name):
    (outside / f'at-{name}').touch()
    while not (outside / f'open-{name}').exists(): time.sleep(0.01)
with open(outside / 'starts', 'a') as starts: print(os.environ['COLAB_MCP_JOB_ID'], attempt, file=starts)
";

struct Bench {
    world: World,
    client: Client,
}

impl Bench {
    fn new() -> Self {
        Self::in_world(World::colab())
    }

    fn in_world(world: World) -> Self {
        fs::create_dir_all(world.root().join("outside")).unwrap();
        Self { client: world.client(), world }
    }

    /// The arguments of a job that runs this Python, with its results in `out`.
    ///
    /// With this `timeout`, a start waits only 2 s for its files to be copied. A test that needs
    /// the outcome of the copy in the reply gives another.
    fn arguments(&self, code: &str, more: Value) -> Value {
        let mut arguments = json!({
            "argv": ["python", "-Sc", format!("{PRELUDE}{code}")],
            "environment": {"OUTSIDE": self.outside("")},
            "gpu": "CPU",
            "output_dir": "out",
            "checkpoint_seconds": 0.2,
            "timeout": 0,
        });
        arguments.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
        arguments
    }

    #[track_caller]
    fn submit(&self, code: &str, more: Value) -> String {
        text(&self.client.call("colab_job_start", self.arguments(code, more))["run_id"])
    }

    #[track_caller]
    fn status(&self, job: &str) -> Value {
        self.client.call("colab_run_status", json!({"run_id": job}))
    }

    /// The job's status, once it is as `holds` wants.
    #[track_caller]
    fn when(&self, job: &str, what: &str, holds: impl Fn(&Value) -> bool) -> Value {
        eventually_some(what, || {
            std::thread::sleep(std::time::Duration::from_millis(50));
            let status = self.status(job);
            assert!(holds(&status) || status.get("ended_at").is_none(), "never {what}: {status}");
            Some(status).filter(&holds)
        })
    }

    #[track_caller]
    fn finished(&self, job: &str) -> Value {
        let status = self.client.call("colab_run_status", json!({"run_id": job, "timeout": 115}));
        assert!(status.get("ended_at").is_some(), "{status}");
        status
    }

    fn log(&self, job: &str) -> String {
        text(
            &self.client.call("colab_run_output", json!({"run_id": job, "limit": 1_000_000}))["text"],
        )
    }

    fn outside(&self, name: &str) -> PathBuf {
        self.world.root().join("outside").join(name)
    }

    #[track_caller]
    fn reach(&self, gate: &str) {
        eventually(&format!("the program is at `{gate}`"), || {
            self.outside(&format!("at-{gate}")).exists()
        });
    }

    fn open(&self, gate: &str) {
        fs::write(self.outside(&format!("open-{gate}")), "").unwrap();
    }

    /// The job and the attempt of each start of a program.
    fn starts(&self) -> Vec<String> {
        fs::read_to_string(self.outside("starts"))
            .unwrap_or_default()
            .lines()
            .map(str::to_owned)
            .collect()
    }

    /// A file in `out`.
    fn home(&self, path: &str) -> Option<String> {
        fs::read_to_string(self.world.work().join("out").join(path)).ok()
    }

    #[track_caller]
    fn arrives(&self, path: &str, content: &str) {
        eventually(&format!("{path} is home as {content}"), || {
            self.home(path).as_deref() == Some(content)
        });
    }

    fn reclaim(&self) -> Vm {
        let vm = self.world.standin().vm();
        self.world.standin().reclaim(&vm.endpoint);
        vm
    }

    /// Returns how many runtimes there have been.
    #[track_caller]
    fn assert_released(&self) -> usize {
        assert_eq!(self.world.standin().assignments().len(), 0, "a runtime is still assigned");
        self.world.standin().vms().len()
    }
}

#[track_caller]
fn assert_says(value: &Value, words: &str) {
    assert!(value.to_string().contains(words), "{value} does not say {words:?}");
}
