//! The forms in which programs print metrics and progress by hand.

use colab_mcp_analysis::Stream;

use crate::run::Run;

/// Every point as `name@step=value`.
fn points(text: &str) -> String {
    let run = Run::printing(text);
    let of_series = |name: &String| {
        let points = run.curve(name).into_iter();
        points.map(|(step, value)| format!("{name}@{step}={value}")).collect::<Vec<_>>()
    };
    run.names().iter().flat_map(of_series).collect::<Vec<_>>().join(" ")
}

#[test]
fn printed_lines_give_their_points() {
    #[rustfmt::skip]
    let cases = [
        ("step 10 loss 0.3", "loss@10=0.3"),
        ("iter 100: loss 2.3, time 35ms", "loss@100=2.3 time@100=35"),
        ("step 0: train loss 4.2, val loss 4.3", "train_loss@0=4.2 val_loss@0=4.3"),
        ("global_step=1,000 train/loss=1e-3 lr=5E-05 tokens=64", "train/loss@1000=0.001 lr@1000=0.00005 tokens@1000=64"),
        (r#"{"step": 5, "loss": -0.25, "note": "ok", "shape": [2, 3]}"#, "loss@5=-0.25"),
        ("{'epoch': 2, 'loss': np.float32(0.3), 'acc': np.float64(0.5)}", "loss@2=0.3 acc@2=0.5"),
        ("2026-03-01 10:00:01,123 INFO train.py:88 [rank 0] step: 7 | loss: 0.5", "loss@7=0.5"),
        ("INFO:__main__:Epoch 3: Train Acc: 91.5% Val Acc: 88 %", "train_acc@3=91.5 val_acc@3=88"),
        ("step 2 loss tensor(0.3000, device='cuda:0', grad_fn=<MseLossBackward0>)", "loss@2=0.3"),
        ("\x1b[1;32mstep\x1b[0m 4 \x1b[31mloss\x1b[0m=\x1b[1m.25\x1b[0m\r", "loss@4=0.25"),
        ("\rstep 1 loss 0.5\rstep 2 loss 0.4", "loss@1=0.5 loss@2=0.4"),
        ("Iteration 1, loss = 0.3", "loss@1=0.3"),
        ("[10]\ttrain-rmse:0.3\teval-rmse:0.4", "train-rmse@10=0.3 eval-rmse@10=0.4"),
        ("loss: 0.5\nloss: 0.5\nloss: 0.4", "loss@1=0.5 loss@2=0.5 loss@3=0.4"),
        ("Final test accuracy: 0.93.", "test_accuracy@1=0.93"),
        ("test accuracy: 1.0", "test_accuracy@1=1"),
        ("Accuracy on the 10000 test images: 53 %", "test_accuracy@1=53"),
        ("Test set: Average loss: 0.04, Accuracy: 9850/10000 (99%)", "test_average_loss@1=0.04 test_accuracy@1=0.985"),
        ("lr=0.01 batch_size=32 seed=1 val_acc=0.93", "lr@1=0.01 val_acc@1=0.93"),
        ("  eval_accuracy           =     0.9375", "eval_accuracy@1=0.9375"),
        ("Train Epoch: 1 [640/60000 (1%)]\tLoss: 0.31", "loss@640=0.31"),
        ("Epoch: [0][ 10/500]\tLoss 0.34 (0.40)\tAcc@1 71.5 (70.1)", "loss@10=0.34 acc@1@10=71.5"),
        ("Epoch [1/2], Step [600/600], Loss: 0.4\nEpoch [2/2], Step [100/600], Loss: 0.3", "loss@600=0.4 loss@700=0.3"),
        ("epoch 1 step 50 loss 0.4\nepoch 2 step 100 loss 0.3", "loss@50=0.4 loss@100=0.3"),
        ("Epoch 1/2\nval Loss: 0.4 Acc: 0.7\nEpoch 2/2\nval Loss: 0.3 Acc: 0.8", "val_loss@1=0.4 val_loss@2=0.3 val_acc@1=0.7 val_acc@2=0.8"),
        ("step 9/90 loss 0.4\nstep 2/5 val_loss 0.5\nstep 18/90 loss 0.3", "loss@9=0.4 loss@18=0.3 val_loss@9=0.5"),
        ("step 5 loss 0.4\nepoch 1 loss 0.45", "loss@5=0.4 loss_by_epoch@1=0.45"),
        ("step=1 energy=-3.5\nstep=2 energy=-3.75", "energy@1=-3.5 energy@2=-3.75"),
        ("Epoch 1/2\n9/9 [======] - 1s 2ms/step - loss: 0.5 - val_loss: 0.6", "loss@1=0.5 val_loss@1=0.6"),
        ("loss: 0.25\n  \"loss\": 1.0,\n  loss: nan", "loss@1=0.25 loss@2=NaN"),
        ("[03/15 10:00:00] loss: 0.5", "loss@1=0.5"),
        ("| ep_rew_mean | 500 |", "ep_rew_mean@1=500"),
        ("epoch 1 step 20 loss 0.5\nepoch 2 step 10 loss 0.4\nepoch 1 step 20 loss 0.6\nepoch 2 step 20 loss 0.3", "loss@20=0.5 loss@30=0.4 loss@20=0.6 loss@40=0.3"),
        ("step 110 loss 0.5\nstep 100 val_loss 0.6", "loss@110=0.5 val_loss@100=0.6"),
        ("Checks that the loss is 0.25 ... ok", ""),
        ("step=1 energy=-3.5", ""),
        ("Saved out/epoch=3-val_loss=0.32.ckpt", ""),
        ("+ python train.py --step 10 --loss 0.25", ""),
        ("    total_loss = 0.0", ""),
        ("loss_weight: 0.25\nloss_scale=1024.0\nprecision: 16", ""),
    ];
    let wrong: Vec<_> = cases.iter().filter(|(text, expected)| points(text) != *expected).collect();
    let found: Vec<_> = wrong.iter().map(|(text, _)| (text, points(text))).collect();
    assert!(found.is_empty(), "{found:#?}");
}

#[test]
fn progress_spans_all_epochs_and_time_left_comes_from_the_samples() {
    let mut run = Run::new();
    for step in [100, 200, 300, 400, 500, 600] {
        run.print(&format!("Epoch [1/10], Step [{step}/600], Loss: 0.34"));
        run.pass(10);
    }
    run.print("Epoch [2/10], Step [100/600], Loss: 0.34");
    run.pass(10);
    run.write(Stream::Stderr, b"\rWriting model shards:  50%|#  | 1/2 [00:01<00:01, 1.0it/s]");
    let steps = run.analysis.summary().steps.unwrap();
    assert_eq!((steps.step, steps.total, steps.seconds_left), (700, Some(6000), Some(530)));
}

#[test]
fn a_bar_counts_as_soon_as_it_is_drawn_and_a_later_loop_replaces_a_finished_one() {
    let mut run = Run::new();
    run.write(Stream::Stderr, b"\r 50%|#  | 500/1000 [01:00<1:01:05, 8.3it/s]");
    assert_eq!(run.analysis.summary().steps.unwrap().seconds_left, Some(3665));
    run.write(Stream::Stderr, b"\r100%|###| 1000/1000 [02:00<00:00, 8.3it/s]\n");
    run.print("step 10 loss 0.3");
    assert_eq!(run.steps(), Some((10, None)));
    run.analysis.begin_cell();
    run.print("Epoch 2/5, loss 0.3");
    assert_eq!(run.steps(), Some((2, Some(5))));
}

#[test]
fn the_summary_leads_with_the_score_and_leaves_out_throughput() {
    let scores: String = (0..12).map(|class| format!(" val_f1_{class}=0.5")).collect();
    let run =
        Run::printing(&format!("step=1 tokens_per_second=9.5 lr=0.1 loss=0.3{scores} val_acc=0.9"));
    let metrics = run.analysis.summary().metrics;
    let names: Vec<_> = metrics.iter().map(|metric| metric.name.as_str()).collect();
    assert_eq!((&names[..3], names.len()), (&["val_acc", "loss", "val_f1_0"][..], 8));
}
