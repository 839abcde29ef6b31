use colab_mcp_notebook::{Readable, WIDGET_VIEW, readable, widget_text};
use serde_json::{Value, json};

const REPR: &str = "<IPython.core.display.HTML object>";

fn read(bundle: Value) -> Readable {
    readable(bundle.as_object().unwrap())
}

fn text(bundle: Value) -> String {
    read(bundle).text.unwrap().1
}

fn base64(length: usize) -> String {
    let mut rng = fastrand::Rng::with_seed(1);
    (0..length).map(|n| if n % 31 == 30 { '/' } else { rng.alphanumeric() }).collect()
}

#[test]
fn plain_text_wins_unless_it_is_a_bare_repr() {
    assert_eq!(text(json!({"text/html": "<b>1</b>", "text/plain": ["a\n", "b"]})), "a\nb");
    assert_eq!(text(json!({"text/plain": "<Response [200]>"})), "<Response [200]>");
    assert_eq!(text(json!({"text/plain": REPR, "text/html": "<script>go()</script>"})), REPR);

    let mut bundle = json!({
        "text/plain": REPR, "text/html": "<b>h</b>", "text/latex": "$l$",
        "application/json": {"j": [1]}, "text/markdown": "*m*",
    });
    for (mime, shown) in [
        ("text/markdown", "*m*"),
        ("application/json", r#"{"j":[1]}"#),
        ("text/latex", "$l$"),
        ("text/html", "h"),
        ("text/plain", REPR),
    ] {
        assert_eq!(read(bundle.clone()).text, Some((mime.into(), shown.into())));
        bundle.as_object_mut().unwrap().remove(mime);
    }
    assert_eq!(read(bundle), Readable::default());
}

#[test]
fn a_picture_is_given_apart_from_the_text() {
    let figure = read(json!({"image/jpeg": "/9j/", "image/png": "iVBO", "text/plain": "<Figure>"}));
    assert_eq!(figure.picture, Some(("image/png", "iVBO".into())));
    assert_eq!(figure.text, Some(("text/plain".into(), "<Figure>".into())));
    let bare = read(json!({"image/jpeg": ["/9", "j/"]}));
    assert_eq!(
        bare,
        Readable { picture: Some(("image/jpeg", "/9j/".into())), ..Readable::default() }
    );
}

#[test]
fn an_unfamiliar_type_is_read_if_it_is_text_and_named_if_not() {
    assert_eq!(text(json!({"text/csv": "a,b"})), "a,b");
    assert_eq!(text(json!({"application/pdf": "JVBERi0x"})), "[application/pdf output]");
}

#[test]
fn a_file_is_named_by_its_type_unless_that_is_no_plain_word() {
    for (mime, extension) in [
        ("audio/x-wav", "wav"),
        ("audio/mpeg", "mp3"),
        ("image/bmp", "bmp"),
        ("application/vnd.vega.v5.json", "json"),
        ("video/../../a", "bin"),
        ("audio/", "bin"),
    ] {
        assert_eq!(read(json!({mime: "QUJD"})).file.unwrap().extension(), extension);
    }
}

#[test]
fn what_only_decorates_a_table_is_no_picture_and_no_file() {
    let html = "<table><td>1</table><img src='data:image/png;base64,iVBO'><script>go()</script>";
    let table = read(json!({"text/plain": "a\n1", "text/html": html}));
    assert_eq!((table.picture, table.file), (None, None));
}

#[test]
fn a_chart_is_outlined_without_its_styling() {
    let plotly = json!({
        "data": [{"name": "loss", "x": Vec::from_iter(0..100), "y": {"dtype": "i2", "bdata": "AQD+/w=="}}],
        "layout": {"template": {"colorway": ["red"]}, "title": "Training"},
    });
    assert_eq!(
        text(json!({"application/vnd.plotly.v1+json": plotly, "text/html": "<b>x</b>"})),
        r#"{"data":[{"name":"loss","x":[0,1,2,"... 100 in all, from 0 to 99 ...",97,98,99],"y":[1,-2]}],"layout":{"title":"Training"}}"#
    );
    let altair = json!({
        "text/plain": "<VegaLite 5 object>\n\nIf you see this message...",
        "application/vnd.vegalite.v5.json": r#"{"config": {}, "mark": "bar"}"#,
    });
    assert_eq!(text(altair), r#"{"mark":"bar"}"#);
}

#[test]
fn a_saved_widget_shows_its_last_state_even_if_it_holds_itself() {
    let model = |name: &str, state: Value| json!({"model_name": name, "state": state});
    let children =
        ["label", "bar", "log", "key", "box", "gone"].map(|id| format!("IPY_MODEL_{id}"));
    let models = json!({
        "box": model("HBoxModel", json!({"children": children})),
        "label": model("HTMLModel", json!({"value": "100%&nbsp;done"})),
        "bar": model("FloatProgressModel", json!({"value": 3, "max": 3.0})),
        "log": model("OutputModel", json!({"outputs": [{"text": ["a\n", "b\n"]}]})),
        "key": model("PasswordModel", json!({"description": "Key:", "value": "private"})),
    });
    let view = json!({WIDGET_VIEW: {"model_id": "box"}});
    for saved in [json!({"state": models}), models] {
        let widgets = json!({"application/vnd.jupyter.widget-state+json": saved});
        assert_eq!(widget_text(&view, &widgets).unwrap(), "100% done\n[3 of 3]\na\nb\nKey:");
    }
    assert_eq!(widget_text(&view, &json!({})), None);
}

#[test]
fn html_is_reduced_to_what_it_shows() {
    let html = "<style>td > b { color: red }</style><script>if (a<b) go('</div>')</script>
        <h1>Caf&eacute; &amp;\n co</h1><!-- note --><ul><li>one<li>two</ul>
        <table><tr><th></th><th>loss</th></tr>\n<tr> <th>0</th> <td>&lt;0.5</td></tr></table>
        <pre>a\n  b</pre>x<br/>y <img src='data:image/png;base64,iVBO'>";
    let shown = "Café & co\n- one\n- two\n| loss\n0 | <0.5\na\n  b\nx\ny";
    assert_eq!(text(json!({"text/html": html})), shown);

    let svg = r#"<svg><defs/><metadata>by</metadata><path d="M0 0L1 1"/><text>node</text></svg>"#;
    assert_eq!(text(json!({"image/svg+xml": svg})), "node");
}

#[test]
fn encoded_data_never_appears_in_text() {
    let (long, line) = (base64(400), base64(76));
    for (written, shown) in [
        ("![a](data:image/png;base64,iVBO=) b".into(), "![a]([encoded data]) b"),
        (
            "<img src='data:image/svg+xml;charset=utf-8,%3Csvg'>".into(),
            "<img src='[encoded data]'>",
        ),
        (format!("(data:image/png;base64,{line}\n{line}\nAb==)"), "([encoded data])"),
        (format!("b'{long}==' end"), "b'[encoded data]' end"),
        (format!("{line}\n{line}\n{line}\nAb1\nthe end"), "[encoded data]\nthe end"),
        (format!(r"'{line}\n{line}\n{line}\nAb1='"), "'[encoded data]'"),
        (r#"<path d="M 0 0 L 1.5 -2 z"/>"#.into(), r#"<path d="[encoded data]"/>"#),
    ] {
        for mime in ["text/plain", "text/markdown"] {
            assert_eq!(text(json!({mime: written})), shown);
        }
    }
    assert_eq!(text(json!({"application/json": {"bdata": long}})), r#"{"bdata":"[encoded data]"}"#);
}

#[test]
fn long_text_that_is_not_encoded_is_kept() {
    let prose = "data: 3/4, metadata:a/b,c".to_owned();
    for kept in
        ["1234567890".repeat(50), "GATTACA".repeat(50), "0f3a".repeat(80), base64(64), prose]
    {
        assert_eq!(text(json!({"text/plain": kept})), kept);
    }
}

#[test]
fn what_colab_sends_for_its_page_is_not_shown_as_json() {
    let warning = json!({"pip_warning": {"packages": ["numpy", "PIL"]}, "id": "1"});
    let shown = text(json!({"application/vnd.colab-display-data+json": warning}));
    assert!(shown.contains("already imported: numpy, PIL. The kernel"), "{shown}");
    let hint = "application/vnd.google.colaboratory.intrinsic+json";
    assert_eq!(
        text(json!({"text/plain": "<module 'os'>", hint: {"type": "module"}})),
        "<module 'os'>"
    );
}
