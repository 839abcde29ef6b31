//! The same notebook, through `nbclient` and through us.

use colab_mcp_tests::*;

use super::{code, notebook, reference, run, stream};

const SOURCES: [&str; 22] = [
    "import sys\nfrom IPython.display import *",
    "print('é 😀', flush=True)\nprint('\\x1b[31mred', flush=True)\n\
     print('warning', file=sys.stderr, flush=True)\nprint('no line end', end='')",
    "6 * 7",
    "",
    "6 * 7;",
    "display(HTML('<b>a</b>\\n<i>b</i>'), Markdown('*a*'), Latex('$a$'), JSON({'a': [1.5]}))\n\
     display(SVG('<svg>\\n</svg>'), Javascript('1'))",
    "display({'application/x.y+json': {'b': None}}, raw=True, metadata={'isolated': True})",
    "shown = display('first', display_id=True)\ndisplay('beside it')",
    "shown.display('second')",
    "shown.update(HTML('last'))",
    "print('gone', flush=True)\nclear_output()\nprint('kept')",
    "for n in range(3):\n    display(n)\n    clear_output(wait=True)",
    "import pandas\npandas.DataFrame({'loss': [0.5, None]})",
    "import matplotlib.pyplot as plt\nplt.plot([1, 4, 9]);",
    "for n in range(20_000):\n    print(n)",
    "print('before', flush=True)\n{}['missing']",
    "import ipywidgets\nslider = ipywidgets.IntSlider(3)\nslider",
    "slider.value = 8",
    "area = ipywidgets.Output()\ndisplay(area)\nwith area:\n    print('captured')\nprint('free')",
    "ipywidgets.Image(value=b'\\x00\\xffbinary')",
    "from tqdm.notebook import trange\nfor _ in trange(5, bar_format='{n}{bar}{total}'): pass",
    "def (",
];

#[test]
fn outputs_and_widgets_are_those_that_nbclient_saves() {
    let session = Session::start(World::local());
    let world = &session.world;
    // Its first import may announce that it builds a font cache.
    let mut warm_up = world.command(python("current"));
    warm_up.args(["-c", "import matplotlib.pyplot"]);
    Program::start(world, warm_up).finish().success();

    world.write("all.ipynb", notebook(SOURCES.map(code)).to_string());
    let reply = run(&session, "all.ipynb", json!({"output": "ours.ipynb", "stop_on_error": false}));
    assert_has(&reply, json!({"status": "failed", "failed_cell": 15, "outputs_saved": true}));
    let (ours, our_widgets) = reference(world, "read", "ours.ipynb");
    let (theirs, their_widgets) = reference(world, "execute", "all.ipynb");
    assert_eq!((ours.len(), theirs.len()), (SOURCES.len(), SOURCES.len()));
    for (ours, theirs) in ours.iter().zip(&theirs) {
        assert_eq!(ours, theirs);
    }
    assert_eq!(ours[7]["outputs"][0]["data"]["text/html"], "last");
    assert!(ours[13]["outputs"][0]["data"]["image/png"].is_string());
    assert_eq!(ours[15]["outputs"][1]["ename"], "KeyError");
    assert_eq!(ours[18]["outputs"][1], stream("stdout", "free\n"));

    assert_eq!(our_widgets["model-0"]["state"]["value"], 8);
    assert_eq!(our_widgets["model-1"]["state"]["outputs"], json!([stream("stdout", "captured\n")]));
    let models = their_widgets.as_object().unwrap();
    assert_eq!(our_widgets.as_object().unwrap().len(), models.len());
    for (id, theirs) in models {
        assert_eq!(&our_widgets[id], theirs, "{id}");
    }

    // Running one cell again keeps the widgets of the others.
    run(&session, "all.ipynb", json!({"output": "ours.ipynb", "cells": [19]}));
    assert_eq!(reference(world, "read", "ours.ipynb").1, our_widgets);
}

#[test]
fn a_failure_after_much_output_gives_a_small_reply_with_its_error_and_its_plot() {
    let session = Session::start(World::colab());
    let failing =
        "import matplotlib.pyplot as plt\nplt.plot([1, 2]); plt.show()\nraise OSError('full')";
    let noise = std::iter::repeat_n("for n in range(2000): print('line', n)", 30);
    session.world.write("n.ipynb", notebook(noise.chain([failing]).map(code)).to_string());

    let arguments = json!({"path": "n.ipynb", "timeout": 100});
    let reply = session.client.reply("colab_notebook_run", arguments);
    assert_has(&reply.json(), json!({"status": "failed", "failed_cell": 30, "executed_cells": 31}));
    assert!(
        reply.text().len() < 10_000 && reply.text().contains("OSError: full"),
        "{}",
        reply.text()
    );
    assert_eq!(reply.blocks("image").len(), 1);
    let whole: String = (0..2000).map(|n| format!("line {n}\n")).collect();
    assert_eq!(super::shown(&session.world, "n.ipynb")[..30], vec![whole; 30]);
}
