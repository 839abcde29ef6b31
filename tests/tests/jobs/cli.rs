use std::fs;

use colab_mcp_tests::{World, eventually};

#[test]
fn a_person_submits_follows_and_cancels() {
    let world = World::local();
    // A person's --provider needs no listing.
    world.unset("COLAB_MCP_PROVIDERS");
    world.write(
        "project/run.sh",
        "echo \"$GREETING\"; echo so far > curve.csv; [ \"$1\" = --quick ] || exec sleep 600",
    );
    let options =
        "job submit --provider local --source project --artifact curve.csv --env GREETING=a=b";
    let submit =
        |more: &[&str]| world.cli(&[&options.split(' ').collect::<Vec<_>>(), more].concat());

    let quick = submit(&["--follow", "--output-dir", "quick", "sh", "run.sh", "--quick"]).success();
    assert_eq!(quick.stdout, "a=b\n");
    assert!(
        quick.stderr.contains("succeeded") && quick.stderr.contains("results are in"),
        "{}",
        quick.stderr
    );
    assert_eq!(fs::read_to_string(world.work().join("quick/curve.csv")).unwrap(), "so far\n");

    let job = submit(&["sh", "run.sh"]).success().stdout.trim().to_owned();
    let leaving = world.start_cli(&["job", "follow", &job]);
    leaving.wait_for_line("a=b");
    leaving.signal(libc::SIGINT);
    assert!(leaving.finish().failure().stderr.contains("no longer following"));

    let follower = world.start_cli(&["job", "follow", &job]);
    assert!(world.cli(&["status"]).success().stdout.contains(&job));
    assert!(world.cli(&["job", "cancel", &job]).success().stderr.contains("cancelled"));
    assert_eq!(follower.finish().failure().stdout, "a=b\n");
    assert!(world.work().join(format!("colab_results/job-{job}/curve.csv")).exists());
    assert!(world.cli(&["job", "follow", "nothing"]).failure().stderr.contains("run_not_found"));
    eventually("nothing of ours is left", || world.processes().is_empty());
}
