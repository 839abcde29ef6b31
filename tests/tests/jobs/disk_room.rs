//! Saving a checkpoint needs no more of the runtime's disk than the program itself does.

use std::fs;
use std::path::Path;

use colab_mcp_tests::folders::files_under;
use colab_mcp_tests::{Disk, Fault, Route, Value, World, eventually, json};

use super::Bench;

const MB: u64 = 1_000_000;

/// Submits a job whose runtime has a disk of this size.
fn on_a_disk(bytes: u64, code: &str, seconds: f64) -> Option<(Bench, String, Disk)> {
    if !Disk::isolate() {
        return None;
    }
    let bench = Bench::in_world(World::colab());
    let standin = bench.world.standin();
    let hold = standin.inject(Route::AssignPost, Fault::HoldAfter);
    let job = bench.submit(code, json!({"checkpoints": ["model"], "checkpoint_seconds": seconds}));
    hold.wait_until_hit();
    eventually("the runtime exists", || !standin.vms().is_empty());
    let disk = Disk::mount(&standin.vm().content, bytes)?;
    hold.release();
    Some((bench, job, disk))
}

fn wait_for_model(bench: &Bench, letter: &str, size: u64) {
    let expected = letter.repeat(size as usize);
    eventually(&format!("the model of `{letter}` is home"), || {
        bench.home("model").as_ref() == Some(&expected)
    });
}

#[track_caller]
fn assert_succeeded_cleanly(status: &Value) {
    assert!(status["status"] == "succeeded" && status["warnings"].is_null(), "{status}");
}

/// The bytes that our own folder holds in regular files.
fn our_bytes(content: &Path) -> u64 {
    let files = files_under(&content.join(".colab-mcp-job")).into_iter();
    files.filter_map(|it| it.symlink_metadata().ok()).map(|it| it.len()).sum()
}

#[test]
fn the_only_copy_of_a_checkpoint_comes_home_from_a_disk_with_no_room_for_a_second() {
    // The second save needs the room that a copy of the first would take.
    let code = "
write('model', 'a' * 3_000_000); gate('first')
write('next', 'b' * 6_000_000); os.replace('next', 'model'); gate('second')
with open('model', 'r+') as file: file.write('c' * 100); file.flush(); gate('half'); file.write('c' * 5_999_900)";
    let Some((bench, job, _disk)) = on_a_disk(10 * MB, code, 0.2) else { return };
    wait_for_model(&bench, "a", 3 * MB);
    bench.open("first");
    wait_for_model(&bench, "b", 6 * MB);
    bench.open("second");
    bench.when(&job, "seen to be open", |it| {
        it["checkpoint_warning"].to_string().contains("open for writing")
    });
    assert!(bench.home("model").unwrap().starts_with('b'));
    bench.open("half");

    let status = bench.finished(&job);
    assert_succeeded_cleanly(&status);
    wait_for_model(&bench, "c", 6 * MB);
}

#[test]
fn the_only_copy_of_a_checkpoint_comes_home_from_a_disk_that_is_quite_full() {
    let code = "
size = os.statvfs('.').f_bavail * os.statvfs('.').f_frsize
write('model', 'a' * size); print(size, os.statvfs('.').f_bavail)";
    let Some((bench, job, _disk)) = on_a_disk(4 * MB, code, 86400.0) else { return };
    assert_succeeded_cleanly(&bench.finished(&job));
    assert_eq!(bench.log(&job), format!("{} 0\n", bench.home("model").unwrap().len()));
}

#[test]
fn a_still_copy_goes_once_it_is_home_or_the_disk_runs_short() {
    let code = "write('model', 'a' * 2_000_000); gate('first'); write('model', 'b' * 2_000_000); gate('second')";
    // A tmpfs takes memory only for what is written to it.
    let Some((bench, job, disk)) = on_a_disk(3000 * MB, code, 0.2) else { return };
    let content = bench.world.standin().vm().content;
    wait_for_model(&bench, "a", 2 * MB);
    eventually("the copy that is home has gone", || our_bytes(&content) < MB);

    // A file stands where the next set would arrive, so that one cannot come home.
    let incoming = bench.world.state_dir().join("jobs").join(&job).join("incoming");
    fs::write(&incoming, "").unwrap();
    bench.open("first");
    let copy = content.join(".colab-mcp-job/frozen/model");
    eventually("there is a copy", || copy.symlink_metadata().is_ok_and(|it| it.is_file()));
    disk.resize(100 * MB);
    eventually("the copy has made room", || our_bytes(&content) < MB);

    fs::remove_file(incoming).unwrap();
    wait_for_model(&bench, "b", 2 * MB);
    bench.open("second");
    assert_eq!(bench.finished(&job)["status"], "succeeded");
}

#[test]
fn a_snapshot_does_not_take_the_last_of_this_machines_disk() {
    let world = World::colab();
    let Some(_disk) = Disk::mount(&world.state_dir().join("jobs"), 10 * MB) else { return };
    let bench = Bench::in_world(world);
    bench.world.write("project/data", vec![0; 9_700_000]);
    let arguments = bench.arguments("", json!({"source": "project", "timeout": 100}));
    let error = bench.client.fail("colab_job_start", arguments);
    assert!(error.message.contains("nearly full"), "{error:?}");
    assert_eq!(bench.assert_released(), 0);
}
