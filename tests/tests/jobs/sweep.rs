use colab_mcp_tests::{Route, World, eventually, json};

use super::{Bench, assert_says};

#[test]
fn a_sweep_of_twenty_from_two_servers_never_holds_a_fourth_runtime() {
    let world = World::colab();
    world.set("COLAB_MCP_MAX_RUNTIMES", "3");
    let bench = Bench::in_world(world);
    let (second, standin) = (bench.world.client(), bench.world.standin());
    // A request for a fourth would be refused, and seen below.
    standin.set_max_runtimes(3);
    let submit = |number: usize| {
        let more = json!({"artifacts": ["score"], "output_dir": format!("out/{number}"), "label": format!("seed {number}")});
        let arguments = bench.arguments(&format!("gate('go'); write('score', '{number}')"), more);
        [&bench.client, &second][number % 2].call("colab_job_start", arguments)["run_id"].clone()
    };
    let jobs: Vec<_> = (0..20).map(submit).collect();
    eventually("three run", || bench.starts().len() == 3);
    // A job may overtake one that no server has taken up yet, so these need not be the first three.
    let started = bench.starts().concat();
    let next = jobs.iter().filter_map(|job| job.as_str()).find(|job| !started.contains(*job));
    assert_says(&bench.status(next.unwrap())["waiting"], "COLAB_MCP_MAX_RUNTIMES");
    let last = jobs[19].as_str().unwrap();
    assert_eq!(second.call("colab_run_cancel", json!({"run_id": last}))["status"], "cancelled");
    bench.open("go");

    let asked = json!({"run_ids": jobs, "timeout": 900, "all": true});
    let waiting = bench.client.start("colab_run_status", asked);
    // A deadline for each start, as sixteen runtimes may not boot within one.
    for count in 4..=19 {
        eventually(&format!("{count} have started"), || bench.starts().len() >= count);
    }
    let all = waiting.wait().json();
    let statuses: Vec<_> =
        all["runs"].as_array().unwrap().iter().map(|run| &run["status"]).collect();
    assert_eq!(
        json!(statuses),
        json!([vec!["succeeded"; 19], vec!["cancelled"]].concat()),
        "{all}"
    );
    (0..19).for_each(|number| {
        assert_eq!(bench.home(&format!("{number}/score")), Some(number.to_string()))
    });
    assert_eq!((bench.assert_released(), bench.starts().len()), (19, 19));
    let asks =
        [Route::AssignGet, Route::AssignPost].map(|route| standin.requests_to(route)).concat();
    assert!(asks.iter().all(|ask| ask.status == Some(200)), "{asks:?}");
}
