use colab_mcp_notebook::terminal::render;

#[test]
fn text_is_left_as_a_terminal_would_leave_it() {
    for (written, shown) in [
        ("plain\ttext  \né 😀\n", "plain\ttext  \né 😀\n"),
        ("one \r\ntwo\r\n", "one \ntwo\n"),
        ("10%\r50%\r100%\n", "100%\n"),
        ("loading\rok", "okading"),
        ("loading\r       \rok\n", "ok\n"),
        ("███░░\r████", "████░"),
        ("last\r", "last"),
        ("1/3\x08\x08\x082/3\n\x08x", "2/3\nx"),
        ("loading\r\x1b[Kok", "ok"),
        ("loading\x1b[2K\x1b[Gok", "ok"),
        ("abcdef\x1b[3D\x1b[1K", "    ef"),
        ("a\x1b[2Cb", "a  b"),
        ("one\ntwo\n\x1b[2Fsix\x1b[Eten\n", "six\nten\n"),
        ("one\ntwo\n\x1b[2A\x1b[Jnew", "new"),
        ("kept\n\x1b[2J\x1b[Hmore", "kept\nmore"),
    ] {
        assert_eq!(render(written), shown, "{written:?}");
    }
}

#[test]
fn colours_and_other_controls_are_dropped() {
    for (written, shown) in [
        ("\x1b[1;38;5;196mred\x1b[0m\x1b(B", "red"),
        ("\x1b[?25lbusy\x1b[?25h", "busy"),
        ("\x1b]0;tïtle\x07text", "text"),
        ("\x1b]8;;http://example.com\x1b\\link\x1b]8;;\x1b\\", "link"),
        ("a\0b\x07c\x7fd\u{9b}e\x0cf", "abcdef"),
        ("cut\x1b[38;5", "cut"),
        ("cut\x1b[3\nnext", "cut\nnext"),
        ("cut\x1b]0;never ended\nnext", "cut\nnext"),
    ] {
        assert_eq!(render(written), shown, "{written:?}");
    }
}

#[test]
fn nested_progress_bars_leave_only_the_outer_one() {
    let inner = "\n\rinner 0/2\x1b[A\n\rinner 2/2\x1b[A\n\r         \x1b[A";
    let running = format!("\router 0/2{inner}\router 1/2\n\rinner 1/2\x1b[A");
    assert_eq!(render(&running), "outer 1/2\ninner 1/2");
    assert_eq!(render(&format!("\router 0/2{inner}\router 1/2")), "outer 1/2");
    assert_eq!(render(&format!("\router 0/2{inner}\router 2/2\ndone\n")), "outer 2/2\ndone\n");
}

#[test]
fn lines_that_scroll_away_are_kept_in_order() {
    let written: String = (0..1000).map(|n| format!("wait\r\x1b[K{n}\n")).collect();
    let shown: String = (0..1000).map(|n| format!("{n}\n")).collect();
    assert_eq!(render(&written), shown);
}

#[test]
fn huge_cursor_moves_make_little_output() {
    assert_eq!(render("a\x1b[999999999B\x1b[999999999Ab"), "ab");
    let long = "x".repeat(100_000);
    for written in [
        "\x1b[65535Cx".repeat(1000),
        "\x1b[65535Gx\n".repeat(1000),
        format!("{}{long}{}", "\n".repeat(100), "\x1b[Ax".repeat(100)),
    ] {
        assert!(render(&written).len() < written.len() + 300_000);
    }
}

#[test]
fn any_input_renders_to_plain_text_and_colour_changes_nothing() {
    let pieces = [
        "a", "é", "😀", " ", "\t", "\n", "\r", "\x08", "\x1b[A", "\x1b[9B", "\x1b[7C", "\x1b[2D",
        "\x1b[K", "\x1b[1K", "\x1b[2K", "\x1b[J", "\x1b[0G", "\x1b[F", "\0",
    ];
    let broken = ["\x1b", "\x1b[", "\x1b]", "\x1bP", "\u{9c}", "9", ";"];
    for seed in 0..500 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut parts: Vec<_> = (0..60).map(|_| rng.choice(pieces).unwrap()).collect();
        assert_eq!(render(&parts.join("\x1b[31m")), render(&parts.concat()), "seed {seed}");

        parts.extend(broken);
        rng.shuffle(&mut parts);
        let shown = render(&parts.concat());
        assert!(shown.chars().all(|c| !c.is_control() || c == '\n' || c == '\t'), "seed {seed}");
    }
}
