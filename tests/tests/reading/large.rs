//! Rich outputs that are too large to be parsed whole.

use colab_mcp_tests::*;

const PIXEL: &str = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8DwHwAFBQIAX8jx0gAAAABJRU5ErkJggg==";

#[test]
fn a_plot_over_16_mib_is_a_picture_and_a_chart_of_that_size_gets_a_note() {
    let session = Session::start(World::local());
    // A decoder ignores what follows a PNG's end, so this is heavy and yet quick to scale.
    let code = format!(
        "import base64\n\
        heavy = base64.b64encode(base64.b64decode('{PIXEL}') + bytes(13 << 20)).decode()\n\
        display({{'image/png': heavy, 'text/plain': '<Figure>'}}, raw=True)\n\
        display({{'application/vnd.plotly.v1+json': {{'z': heavy}}, 'text/plain': '<Chart>'}}, raw=True)"
    );
    let reply = session.client.reply("colab_execute", json!({"code": code, "timeout": 100}));
    let outputs = reply.json()["outputs"].take();
    assert_eq!(reply.blocks("image").len(), 1, "{outputs}");
    let saved = std::fs::metadata(text(&outputs[0]["picture"]["path"])).unwrap();
    assert!(saved.len() > 13 << 20);
    assert_eq!(text(&outputs[1]["data"]["text/plain"]).trim(), "<Chart>");
    assert!(text(&outputs[1]["file"]["error"]).contains("17 MiB"), "{outputs}");
}
