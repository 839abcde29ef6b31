//! How a Jupyter server's Python environment is made. The steps are data, so that our Python code
//! on a cluster can follow them too.

use serde::Serialize;

#[derive(Serialize)]
pub struct Recipe {
    /// The arguments that follow an installer's `install` command.
    pub packages: &'static [&'static str],
    pub with_uv: Installer,
    pub with_venv: Installer,
    /// Imports the server once, which compiles only the modules that are used: far fewer than an
    /// installer would compile.
    pub load: Template,
    /// The Python version to ask uv for, as `{base}`, when no particular interpreter
    /// has been found.
    pub any_base: &'static str,
    pub step_seconds: u64,
}

#[derive(Serialize)]
pub struct Installer {
    pub create: Template,
    pub install: Template,
}

/// A command line with placeholders, each a whole word: `{uv}`, the `{base}` interpreter, and the
/// environment's `{folder}` and `{python}`.
pub type Template = &'static [&'static str];

pub const RECIPE: Recipe = Recipe {
    packages: &[
        "jupyter_server>=2,<3",
        "jupyterlab>=4,<5",
        "ipykernel>=6.17",
        "psutil",
        "matplotlib",
        "numpy",
        "pip",
    ],
    with_uv: Installer {
        create: &["{uv}", "venv", "--no-project", "--python", "{base}", "{folder}"],
        install: &["{uv}", "pip", "install", "--python", "{python}"],
    },
    with_venv: Installer {
        create: &["{base}", "-m", "venv", "{folder}"],
        install: &["{python}", "-m", "pip", "install", "--no-input", "--no-compile"],
    },
    load: &[
        "{python}",
        "-c",
        "import sys; sys.dont_write_bytecode = False; \
         import jupyter_server.serverapp, jupyterlab.labapp, ipykernel.kernelapp, matplotlib.pyplot",
    ],
    any_base: ">=3.9",
    step_seconds: 20 * 60,
};
