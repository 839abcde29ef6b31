//! A quick seeded slice of the fuzzing that `scripts/fuzz-metrics` does at length.

use fuzz::Fuzz;

use crate::fuzz_target::check;

/// Two series would have had one name: by a change of axis, and by a name that a program chose.
#[test]
fn names_stay_distinct() {
    assert!(check(b"Oloss: 0.5\nstep 1 loss 0.4\nepoch 1 loss 0.3 loss_by_epoch 0.2\n"));
    assert!(check(
        b"Oepoch 1 loss 0.5\n\0O{'loss': 0.4, 'epoch': 1.0}\n\0S\x0c\0S\x0c\0Oloss 0.3\n"
    ));
}

#[test]
fn any_journal_is_read_alike_in_any_chunks_and_leaves_a_small_state() {
    let seeds: [&[u8]; 7] = [
        b"OEpoch [1/10], Step [100/600], Loss: 0.34\nval loss tensor(1e-3) acc 93%\n\0S\x0c\0C",
        b"E\r 8%|# | 5/60 [00:01<00:11, 4.7it/s]\r  \r\r 9%|# | 6/60 [00:01<00:11, 4.7it/s]\
          \0O{'loss': '0.5', 'grad_norm': 'nan', 'epoch': '0.25'}\n",
        "OEpoch 1/4\n\r 1/9 ━━ 2s 4ms/step - loss: 1.1\x08\r9/9 ━━ 0s 2ms/step - loss: 0.7\n".as_bytes(),
        "PEpoch 2/2 ━━ 3/6 0:00:01 • 0:00:01 2.6it/s loss: 0.3\n\
         \0PEpoch 1: 50% |# | 3/6 [00:01<00:01, 2it/s, v_num=0, loss=0.2]"
            .as_bytes(),
        b"H<progress value='2' max='60'> < 00:09 <table><th>Step</th><th>Training Loss</th>\
          <tbody><tr><td>20</td><td>0.25</td></tr></tbody>",
        b"S\x0c\x65\x0b\x13\x01\x0b\x13\x05logs/train|loss|1234567812345678",
        b"Ostep=1 x=0.5\nstep=2 x=0.25\n\0ETraceback (most recent call last):\n  f()\nMemoryError\n",
    ];
    #[rustfmt::skip]
    let words = [
        "\0O", "\0E", "\0S", "\0C", "\n", "\r", "\x1b[A", "loss", "epoch ", "step ", "nan", "-inf",
        "1e308", "999999999999999", "0", "/", "[", "]", "val ", "'s ", "%", "saving",
    ];
    Fuzz { seeds: &seeds, words: &words, cases: 3000, bytes_per_byte: 1000 }.run(check);
}
