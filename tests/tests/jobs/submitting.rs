//! A source that takes longer to copy than a call waits.
#![cfg(target_os = "linux")]

use std::fs::{self, File};
use std::os::fd::AsRawFd;

use colab_mcp_tests::{assert_has, eventually, json, printed, text};

use super::{Bench, assert_says};

/// Makes whoever opens a file of the source wait, as a slow disk would, until this is dropped.
struct SlowFile(File);

impl SlowFile {
    fn new(bench: &Bench) -> Self {
        let file = File::open(bench.world.write("project/data", "whole")).unwrap();
        // A child of another test may still hold the descriptor that wrote the file.
        // SAFETY: these commands take no pointers, and the descriptor is open.
        eventually("the file is leased", || unsafe {
            libc::fcntl(file.as_raw_fd(), libc::F_SETLEASE, libc::F_WRLCK) == 0
        });
        // With no owner, no signal tells of someone who waits.
        // SAFETY: as above.
        assert_eq!(unsafe { libc::fcntl(file.as_raw_fd(), libc::F_SETOWN, 0) }, 0);
        Self(file)
    }

    fn wait_for_a_reader(&self) {
        // SAFETY: the command takes no pointer, and the descriptor is open.
        eventually("the file is being opened", || unsafe {
            libc::fcntl(self.0.as_raw_fd(), libc::F_GETLEASE) != libc::F_WRLCK
        });
    }
}

fn job_folders(bench: &Bench) -> usize {
    fs::read_dir(bench.world.state_dir().join("jobs")).unwrap().count()
}

#[test]
fn a_wait_that_ends_during_the_copy_gives_the_job_which_outlives_its_worker() {
    let bench = Bench::new();
    bench.world.write("project/id_rsa", "fake");
    let slow = SlowFile::new(&bench);
    let arguments =
        bench.arguments("print(read('data'))", json!({"source": "project", "request_id": "once"}));
    let submitted = bench.client.call("colab_job_start", arguments.clone());
    assert_has(&submitted, json!({"status": "queued", "waiting": "for its files to be copied"}));
    assert_eq!(submitted["source"]["copying"], true);
    let job = text(&submitted["run_id"]);
    assert_eq!(bench.client.call("colab_job_start", arguments)["run_id"], job);
    assert_eq!(bench.world.standin().vms().len(), 0);

    bench.client.kill_worker();
    drop(slow);
    let status = bench.finished(&job);
    assert_eq!((text(&status["status"]), printed(&status)), ("succeeded".into(), "whole\n".into()));
    assert_says(&status["warnings"], "id_rsa");
    assert_eq!(bench.starts().len(), 1);
}

#[test]
fn a_cancel_or_a_failure_during_the_copy_leaves_nothing_that_bills() {
    let bench = Bench::new();
    let arguments = |timeout| bench.arguments("", json!({"source": "project", "timeout": timeout}));

    let slow = SlowFile::new(&bench);
    let call = bench.client.start("colab_job_start", arguments(100));
    slow.wait_for_a_reader();
    call.cancel();
    let folder = fs::read_dir(bench.world.state_dir().join("jobs")).unwrap().next().unwrap();
    let intake = folder.unwrap().path().join("intake.json");
    eventually("the cancel is heard", || !intake.exists());
    drop(slow);
    eventually("the copy is deleted", || job_folders(&bench) == 0);
    assert_eq!(bench.client.call("colab_run_status", json!({}))["total_runs"], 0);

    let slow = SlowFile::new(&bench);
    let job = text(&bench.client.call("colab_job_start", arguments(0))["run_id"]);
    let cancelled = bench.client.call("colab_run_cancel", json!({"run_id": job, "timeout": 100}));
    assert_eq!(cancelled["status"], "cancelled");
    drop(slow);
    eventually("the copy is deleted", || job_folders(&bench) == 0);

    let slow = SlowFile::new(&bench);
    let command = ["job", "submit", "--source", "project", "--gpu", "CPU", "true"];
    let submitting = bench.world.start_cli(&command);
    submitting.wait_for_line("copying the source");
    submitting.signal(libc::SIGINT);
    assert_says(&json!(submitting.finish().failure().stderr), "is cancelled");
    drop(slow);

    let slow = SlowFile::new(&bench);
    let job = text(&bench.client.call("colab_job_start", arguments(0))["run_id"]);
    slow.wait_for_a_reader();
    fs::remove_file(bench.world.work().join("project/data")).unwrap();
    drop(slow);
    let failed = bench.finished(&job);
    assert_eq!(failed["status"], "failed");
    assert_says(&failed, "project/data");
    assert_eq!(bench.assert_released(), 0);
}
