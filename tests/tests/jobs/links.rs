//! Symbolic links among a job's checkpoints.

use colab_mcp_tests::{World, assert_has, json, printed};

use super::{Bench, assert_says};

#[test]
fn the_only_copy_behind_a_link_comes_home_as_a_file_and_goes_back_as_a_link() {
    let bench = Bench::new();
    let code = "
say = lambda word: write(os.environ['COLAB_MCP_CHECKPOINT_STATE'], word)
if not os.path.exists('ckpt'):
    say('saving')
    write('ckpt/1.pt', 'one'); write('ckpt/2.pt', 'two'); os.symlink('1.pt', 'ckpt/last.ckpt')
    write('runs/7/weights', 'seven'); os.symlink('runs/7', 'hop'); os.symlink('../hop', 'ckpt/best')
    write('../scratch/ema.pt', 'ema'); os.symlink(os.path.abspath('../scratch/ema.pt'), 'ckpt/ema.pt')
    write('../shards/0', 'shard'); write('../shards/other', ''); os.symlink('../shards', 'out')
    os.symlink('nothing', 'ckpt/dangling'); os.symlink('..', 'ckpt/up')
    say('saved'); gate('first')
    say('saving'); os.unlink('ckpt/last.ckpt'); os.symlink('2.pt', 'ckpt/last.ckpt'); say('saved'); gate('second')
assert all(map(os.path.islink, ['ckpt/last.ckpt', 'ckpt/best', 'ckpt/ema.pt', 'ckpt/dangling', 'out']))
print(*map(read, ['ckpt/last.ckpt', 'ckpt/best/weights', 'ckpt/ema.pt', '../scratch/ema.pt', 'out/0']))";
    let job = bench.submit(code, json!({"checkpoints": ["ckpt", "out/0"]}));
    bench.arrives("ckpt/last.ckpt", "one");
    bench.open("first");
    bench.arrives("ckpt/last.ckpt", "two");
    bench.reclaim();

    let status = bench.finished(&job);
    assert_has(&status, json!({"status": "succeeded", "attempt": 2}));
    assert_eq!(bench.home("_outside_job/scratch/ema.pt"), None, "it came with the checkpoint");
    let restored = "two seven ema ema shard\n";
    assert!(printed(&status).ends_with(restored), "{status}");
    let resumed = bench.submit(code, json!({"resume_from": job, "output_dir": "again"}));
    assert_eq!(printed(&bench.finished(&resumed)), restored);
    for folder in ["out", "again"] {
        for (path, content) in [
            ("ckpt/last.ckpt", "two"),
            ("ckpt/best/weights", "seven"),
            ("ckpt/ema.pt", "ema"),
            ("out/0", "shard"),
        ] {
            let file = bench.world.work().join(folder).join(path);
            assert!(file.symlink_metadata().unwrap().is_file(), "{path}");
            assert_eq!(std::fs::read_to_string(file).unwrap(), content);
        }
    }
}

#[test]
fn the_only_copy_of_a_part_that_is_left_out_keeps_a_job_from_succeeding() {
    let world = World::colab();
    world.set("COLAB_MCP_JOB_HOLD_MINUTES", "0.01");
    let bench = Bench::in_world(world);
    let code = "
write('ckpt/index', '1'); write(outside / 'far.pt', 'far'); os.symlink(outside / 'far.pt', 'ckpt/last.ckpt')
open(b'ckpt/latin\\xe9', 'w').close(); write(os.environ['COLAB_MCP_CHECKPOINT_STATE'], 'saved'); gate('saved')";
    let job = bench.submit(code, json!({"checkpoints": ["ckpt"]}));
    bench.when(&job, "seen to lack a part", |it| {
        it["checkpoint_warning"].to_string().contains("and 1 more")
    });
    bench.open("saved");
    let status = bench.finished(&job);
    assert_has(&status, json!({"status": "failed", "cause": "results_not_delivered"}));
    assert_says(&status, "the checkpoint lacks");
    assert_eq!((bench.home("ckpt/index"), bench.home("ckpt/last.ckpt")), (Some("1".into()), None));
}
