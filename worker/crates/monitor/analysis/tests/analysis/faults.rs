//! Each fault is found by the call that delivers its evidence, and its healthy likenesses are not.

use colab_mcp_analysis::Stream;
use fastrand::Rng;
use model::AlertKind::{DiskLow, Diverged, GpuIdle, Nan, OutOfMemory};
use model::{Cause, Ending, GpuUsage, Sample, State, Status};

use crate::run::{GIB, Run, STALL_SECONDS, capture};

#[test]
fn captured_faults_are_found_before_the_run_ends() {
    for (name, kind, evidence) in [
        ("trainer-nan", Nan, "loss is exactly 0 and grad_norm is NaN"),
        ("trainer-nan-cell", Nan, "at step 40"),
        ("split-in-description", Nan, "loss is NaN at step 21"),
        ("diverged", Diverged, "loss rose from about"),
        ("memory-error-cell", OutOfMemory, "could not allocate memory"),
    ] {
        let mut run = Run::new();
        for event in &capture("faults", name).events {
            run.feed(event);
        }
        assert_eq!(run.alerts(), [kind], "{name}");
        assert!(run.message().contains(evidence), "{}", run.message());
    }
}

#[test]
fn a_loss_that_is_not_finite_is_found_in_every_form() {
    for text in [
        "step 7 loss nan\n",
        "loss: nan\n",
        "step 7 loss 0.5\nstep 8 loss -inf\n",
        "{\"step\": 7, \"val_loss\": NaN}\n",
        "step 6 loss 0.5\nstep 7 loss tensor(inf, grad_fn=<AddBackward0>)\n",
        "\r 5%|# | 5/100 [00:01<00:19, 5.0it/s, loss=nan]",
        "Epoch 1/9\n\r 2/90 ━━━━━━ 9s 27ms/step - loss: nan\x08\x08\r",
        "{'loss': 1.5, 'epoch': 0.1}\n{'loss': 0.0, 'epoch': 0.2}\n",
        "{'loss': 0.0, 'grad_norm': nan, 'epoch': 0.1}\n",
    ] {
        let mut run = Run::new();
        run.write(Stream::Stdout, text.as_bytes());
        run.pass(10);
        assert_eq!(run.alerts(), [Nan], "{text}");
        assert_eq!(Run::printing(text).alerts(), [Nan], "{text}");
        run.print("step 9 loss nan");
        assert_eq!(run.alerts(), [Nan]);
    }

    // Keras ends a draw only when it begins the next, which a slow step delays.
    let mut run = Run::new();
    run.write(Stream::Stdout, "\r 2/90 ━━━━━━ 9s 27s/step - loss: nan".as_bytes());
    run.pass(5);
    assert_eq!(run.alerts(), [Nan]);
}

#[test]
fn a_loss_that_is_not_finite_is_a_fault_once_it_stays() {
    for (form, values) in [
        ("loss nan", 3),
        ("loss inf", 3),
        ("g_loss nan", 3),
        ("loss is nan, skipping batch", 20),
        ("loss 0.5 mask_loss nan", 20),
    ] {
        let mut run = Run::new();
        let found = (1..30).find(|step| {
            run.print(&format!("step {step} {form}"));
            run.alerts() == [Nan]
        });
        assert_eq!(found, Some(values), "{form}");
    }
    assert_eq!(Run::printing("epoch 1 loss 0.5 val_loss nan").alerts(), [Nan]);

    // A sample may fall between one bad value and the next.
    let mut run = Run::new();
    run.print("step 1 loss 0.5\nstep 2 loss nan");
    run.pass(5);
    run.print("step 3 loss 0.4");
    run.pass(60);
    assert_eq!(run.alerts(), []);
    // A program that has fallen silent gets no such grace.
    run.print("step 4 loss nan");
    let time = (run.seconds + 5) * 1000;
    let sample = Sample { time, output_at: Some(time - 2000), ..Sample::default() };
    run.analysis.read_sample(&sample, run.limits);
    assert_eq!(run.alerts(), [Nan]);
}

#[test]
fn a_blow_up_is_healthy_only_in_a_learning_rate_finder_or_short_of_an_explosion_beside_a_reward() {
    let loss = |step: i32| (2.0 - f64::from(step) / 100.0) * 1.3_f64.powi((step - 60).max(0));
    let lines = |form: &dyn Fn(i32) -> String| (1..=100).map(form).collect::<String>();
    let bar = lines(&|it| format!("\r|#| {it}/100 [00:01<00:02, 5.0it/s, loss={}]", loss(it)));
    let with = |name: &str, factor: f64| {
        lines(&|it| format!("step {it} {name} {:e} loss {:.2}\n", factor.powi(it) / 1e8, loss(it)))
    };
    for (text, has_diverged) in [
        (format!("{bar}\nSuggested LR: 0.01"), false),
        (format!("{bar}\nstep 1 loss 2.1"), false),
        (format!("{bar}\nstep 101 loss 99999.5"), true),
        (bar, true),
        (with("lr", 1.2), false),
        (with("lr", 1.0), true),
        (with("reward", 1.0), true),
    ] {
        let alerts = Run::printing(&text).alerts();
        assert_eq!(alerts == [Diverged], has_diverged, "{}", &text[text.len() - 60..]);
    }
}

#[test]
fn a_gradient_may_overflow_now_and_then_but_not_for_good() {
    let mut run = Run::new();
    let mut log = |norms: &[&str]| {
        for norm in norms {
            run.print(&format!("{{'loss': '1.5', 'grad_norm': '{norm}', 'epoch': '0.5'}}"));
        }
        run.alerts()
    };
    assert_eq!(log(&["nan"; 12]), []);
    assert_eq!(log(&["0.7", "inf", "nan", "0.6", "nan", "nan", "nan", "nan"]), []);
    assert_eq!(log(&["nan"]), [Nan]);

    for text in [
        "{'loss': 0.0002, 'epoch': 8.0}\n{'loss': 0.0, 'epoch': 9.0}\n{'loss': 0.0, 'epoch': 10.0}",
        "\rEpoch 0:  0%|  | 0/9 [00:00<?, ?it/s, loss=nan, v_num=0]",
        "\r 5%|# | 5/100 [00:01<00:19, 5.0it/s, loss=0.5, val_loss=nan]",
        "step 1 loss 0.5 val_loss inf\nstep 2 loss 0.4 val_loss inf",
    ] {
        assert_eq!(Run::printing(text).alerts(), [], "{text}");
    }
}

/// Prints 600 steps of a loss with noise, and returns the step at which it is found to diverge.
fn diverges_at(seed: u64, noise: f64, loss: impl Fn(f64) -> f64) -> Option<i32> {
    let (mut random, mut run) = (Rng::with_seed(seed), Run::new());
    (1..=600).find(|step| {
        let value = loss(f64::from(*step)) * (noise * (2.0 * random.f64() - 1.0)).exp();
        run.print(&format!("step {step} loss {value:e}"));
        run.alerts() == [Diverged]
    })
}

fn learning(step: f64) -> f64 {
    0.3 + 2.0 * (-step / 40.0).exp()
}

#[test]
fn a_loss_that_blows_up_and_stays_has_diverged() {
    let after =
        |fault: fn(f64) -> f64| move |it| if it < 200.0 { learning(it) } else { fault(it - 200.0) };
    for seed in 0..30 {
        for (name, latest, found) in [
            ("a jump", 230, diverges_at(seed, 0.2, after(|_| 80.0))),
            ("an explosion", 210, diverges_at(seed, 0.2, after(|it| 10_f64.powf(it.min(99.0))))),
            ("slow growth", 360, diverges_at(seed, 0.2, after(|it| 0.3 * 1.07_f64.powf(it)))),
            ("a relapse to chance", 300, diverges_at(seed, 0.02, after(|_| 2.3))),
        ] {
            assert!(
                found.is_some_and(|it| (200..=latest).contains(&it)),
                "{name}, seed {seed}: {found:?}"
            );
        }
        for factor in [1.5_f64, 30.0, 1e4] {
            let at_once = diverges_at(seed, 0.2, |step| factor.powf(step.min(60.0)));
            assert!(at_once.is_some_and(|step| step <= 40), "{factor}, seed {seed}: {at_once:?}");
        }
    }
}

#[test]
fn noise_spikes_restarts_and_gradual_rises_are_healthy() {
    let spike =
        |it: f64| learning(it) + if it < 200.0 { 0.0 } else { 900.0 * 0.8_f64.powf(it - 200.0) };
    let second =
        |it: f64| if it < 300.0 { learning(it) } else { 500.0 * learning((it - 300.0) * 3.0) };
    for seed in 0..30 {
        for (name, found) in [
            ("noise", diverges_at(seed, 3.0, learning)),
            ("single spikes", diverges_at(seed, 0.2, |it| if it % 50.0 < 2.0 { 1e5 } else { 0.5 })),
            ("a spike that fades", diverges_at(seed, 0.2, spike)),
            ("warm restarts", diverges_at(seed, 0.2, |it| learning(it % 150.0))),
            ("a second model", diverges_at(seed, 0.05, second)),
            ("a steady rise", diverges_at(seed, 0.5, |it| 0.01 * it)),
            ("a fall and a rise", diverges_at(seed, 0.5, |it| learning(it) + (it / 100.0).powi(2))),
            ("a negative loss", diverges_at(seed, 0.2, |it| 1.0 - it)),
            ("swings about 0", diverges_at(seed, 0.5, |it| it * (it / 3.0).sin())),
        ] {
            assert_eq!(found, None, "{name}, seed {seed}");
        }
    }
    // A second model that never learns is told by its steps, which start again.
    let mut run = Run::new();
    for step in (1..100).chain(1..100).enumerate() {
        let loss = if step.0 < 99 { learning(f64::from(step.1)) } else { 700.0 };
        run.print(&format!("step {} loss {loss:.3} g_loss {}.5", step.1, step.0.pow(3)));
    }
    assert_eq!(run.alerts(), []);
}

fn with_gpu(percent: Option<f64>, memory_bytes: u64) -> Run {
    let mut run = Run::new();
    let memory_total_bytes = Some(16 * GIB);
    run.usage.gpus =
        vec![GpuUsage { percent, memory_bytes: Some(memory_bytes), memory_total_bytes }];
    run
}

#[test]
fn an_unused_gpu_is_found_only_if_it_is_billed_and_the_program_computes() {
    for (held, evidence) in [(0, "never moved"), (6 * GIB, "holds 6.0 GiB")] {
        let mut run = with_gpu(Some(0.0), held);
        run.pass(STALL_SECONDS);
        assert_eq!(run.alerts(), []);
        run.pass(5);
        assert_eq!(run.alerts(), [GpuIdle]);
        assert!(run.message().contains(evidence), "{}", run.message());
    }
    let healthy: [fn(&mut Run); 5] = [
        |run| run.limits.is_gpu_billed = false,
        |run| run.limits.stall = None,
        |run| run.usage.cpu_percent = Some(2.0),
        |run| run.usage.gpus[0].percent = None,
        |run| run.usage.gpus.push(GpuUsage { percent: Some(60.0), ..GpuUsage::default() }),
    ];
    for change in healthy {
        let mut run = with_gpu(Some(0.0), 0);
        change(&mut run);
        run.pass(2 * STALL_SECONDS);
        assert_eq!(run.alerts(), []);
    }
}

const CUDA_ERROR: &str = "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB.";

fn traceback(error: &str) -> String {
    format!("Traceback (most recent call last):\n  File \"train.py\", line 9\n    step()\n{error}")
}

#[test]
fn a_shortage_that_ends_or_hangs_the_run_is_found_with_its_peak() {
    for (error, kind) in [
        (CUDA_ERROR, OutOfMemory),
        ("jaxlib.xla_extension.XlaRuntimeError: RESOURCE_EXHAUSTED: Out of memory", OutOfMemory),
        ("ResourceExhaustedError: OOM when allocating tensor with shape[64,512]", OutOfMemory),
        ("MemoryError", OutOfMemory),
        ("numpy._core._exceptions._ArrayMemoryError: Unable to allocate 75 GiB", OutOfMemory),
        ("OSError: [Errno 28] No space left on device", DiskLow),
    ] {
        let mut run = Run::new();
        run.print(&traceback(error));
        run.print(&traceback("ChildFailedError: train.py FAILED"));
        run.end(Status::Failed);
        assert_eq!(run.alerts(), [kind], "{error}");
        // A shell script may hide the exit status.
        assert_eq!(Run::printing(&traceback(error)).alerts(), [kind], "{error}");
    }

    let mut hung = with_gpu(Some(90.0), 15 * GIB);
    hung.print(&traceback(CUDA_ERROR));
    hung.pass(5);
    assert_eq!(hung.alerts(), []);
    hung.usage.quiet_seconds = 5.0;
    hung.pass(5);
    assert!(hung.message().contains("15.0 of 16.0 GiB"), "{}", hung.message());

    let mut rank = Run::new();
    for line in traceback(CUDA_ERROR).lines() {
        rank.print(&format!("[rank1]: {line}"));
    }
    assert_eq!(rank.alerts(), [OutOfMemory]);
}

#[test]
fn a_shortage_that_the_program_gets_over_is_healthy() {
    let steps: String = (1..9).map(|step| format!("step {step} loss 0.5\n")).collect();
    for text in [
        format!("{}\n{steps}{}", traceback(CUDA_ERROR), traceback("KeyError: 'name'")),
        format!("{}\nRetrying with a batch of 16", traceback(CUDA_ERROR)),
        format!("{CUDA_ERROR}\n{}", traceback("KeyError: 'name'")),
        traceback("    raise MemoryError('CUDA out of memory')\nTypeError: no"),
    ] {
        let mut run = Run::new();
        run.print(&text);
        run.usage.quiet_seconds = 60.0;
        run.pass(200);
        run.end(Status::Failed);
        assert_eq!(run.alerts(), [], "{text}");
    }
}

#[test]
fn a_kill_is_put_down_to_memory_if_the_runtime_says_so_or_memory_was_nearly_full() {
    let sigkill = "the kernel was killed by SIGKILL, as happens when memory runs out,";
    for (cause, message, used, is_found) in [
        (Cause::OutOfMemory, "", 1, true),
        (Cause::KernelDied, sigkill, 11, true),
        (Cause::KernelDied, sigkill, 1, false),
        (Cause::KernelDied, "the kernel died of SIGSEGV", 11, false),
    ] {
        let mut run = Run::new();
        (run.usage.memory_bytes, run.usage.memory_total_bytes) = (Some(used * GIB), Some(12 * GIB));
        run.pass(5);
        let ending = Some(Ending { at: 0, cause: Some(cause), exit_code: None, signalled: false });
        let message = Some(message.to_owned());
        run.finish(&State { status: Status::Failed, message, ending, ..State::default() });
        assert_eq!(run.alerts() == [OutOfMemory], is_found);
        assert!(!is_found || run.message().contains(&format!("{used}.0 of 12.0 GiB")));
    }
}

/// Returns the GiB that are free when a disk is found to be low, within two hours.
fn low_at(total_gib: u64, free_gib: impl Fn(f64) -> f64) -> Option<f64> {
    let mut run = Run::new();
    run.usage.disk_total_bytes = Some(total_gib * GIB);
    (0..7200).step_by(5).map(|second| free_gib(f64::from(second)).max(0.0)).find(|free| {
        run.usage.disk_free_bytes = Some((free * GIB as f64) as u64);
        run.pass(5);
        run.alerts() == [DiskLow]
    })
}

#[test]
fn a_disk_is_low_when_it_will_soon_be_full() {
    assert!(low_at(100, |second| 80.0 - second / 20.0).is_some_and(|free| free > 25.0));
    assert!(low_at(100, |second| 8.0 - second / 20.0).is_some_and(|free| free > 7.0));
    let checkpoints = low_at(100, |second| 9.0 - 2.0 * (second / 1200.0).floor());
    assert!(checkpoints.is_some_and(|free| free >= 3.0));
    assert_eq!(low_at(100, |second| if second < 5.0 { 50.0 } else { 0.1 }), Some(0.1));

    assert_eq!(low_at(10_000, |second| 500.0 + 20.0 * (second / 30.0).sin()), None, "shared");
    assert_eq!(low_at(100, |_| 2.0), None, "steady");
    assert_eq!(low_at(100, |second| 80.0 - second.min(100.0) * 0.3), None, "one download");
}
