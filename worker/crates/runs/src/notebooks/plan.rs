//! Turns a notebook and a selection of its cells into the list of cells to send to a kernel.

use std::collections::HashSet;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};

use base::roots::Roots;
use base::{Code, Error, Result, files, secret};
use model::Session;
use model::notebook::NotebookRun;
use notebook::{CellType, Document, source_hash};
use serde_json::json;
use sha2::{Digest, Sha256};

use super::assignments::{first_overwrite, is_mentioned, may_read};
use super::parameters::{self, Parameters};
use super::save::mask;
use super::snapshot::{BLANK_COPY, CodeCells, Mark, SNAPSHOT, Snapshot};
use crate::{Pace, Runs, Submission, Task, Watch};

const DEFAULTS: &str = "parameters";
const INJECTED: &str = "injected-parameters";
const SKIPPED: &str = "skip-execution";
const MAY_RAISE: &str = "raises-exception";
/// The longest kernel name that the tools accept.
const LONGEST_KERNEL_NAME: usize = 200;

pub enum Selection {
    Whole,
    Range(RangeInclusive<usize>),
    /// The cells at these indexes, in this order, even if they are tagged to be skipped.
    Named(Vec<usize>),
}

/// What to run, and where its outputs go.
pub struct NotebookRequest<'a> {
    pub source: &'a Path,
    /// The notebook that receives the outputs: `source` itself, or a copy to create.
    pub output: &'a Path,
    pub parameters: &'a Parameters,
    pub stop_on_error: bool,
    pub roots: Roots,
}

pub struct Plan {
    source: PathBuf,
    output: PathBuf,
    steps: Vec<Step>,
    stop_on_error: bool,
    /// The name and content of each file to store in the run's folder.
    attachments: Vec<(&'static str, Vec<u8>)>,
    pub warning: Option<String>,
}

struct Step {
    /// The cell's index in the source notebook. The cell of injected parameters has none.
    index: Option<usize>,
    code: String,
    may_raise: bool,
}

impl Plan {
    /// Plans the run and checks the files for problems, without changing any file.
    pub fn new(
        request: NotebookRequest,
        mut document: Document,
        selection: &Selection,
    ) -> Result<Self> {
        let NotebookRequest { source, output, parameters, stop_on_error, roots } = request;
        parameters::check(parameters)?;
        if let Some(language) = document.language().filter(|name| !name.contains("python")) {
            let message = format!("{}: it is in {language}", source.display());
            return Err(
                Error::new(Code::InvalidNotebook, message).with_hint("Only Python can be run.")
            );
        }
        files::check_writable(output)?;

        let is_copy = source != output;
        let mut steps = select(&document, selection);
        if is_copy {
            let indexes = steps.iter().filter_map(|step| step.index);
            for index in indexes {
                if document.cells()[index].is_code() {
                    document.set_outputs(index, Vec::new(), None);
                }
            }
        }
        inject(&document, &mut steps, parameters);
        let warning = review(&document, &steps, parameters)?;
        let marks = mark(&mut document, &steps, parameters, is_copy);

        let snapshot = Snapshot { marks, is_whole: matches!(selection, Selection::Whole), roots };
        let mut attachments = vec![(SNAPSHOT, json!(snapshot).to_string().into_bytes())];
        attachments.extend(is_copy.then(|| (BLANK_COPY, document.to_bytes())));
        if !parameters.is_empty() {
            let shown = |step: &Step| match step.index {
                Some(_) => secret::scrub(&step.code),
                None => masked_source(parameters),
            };
            let cells: Vec<_> = steps.iter().map(shown).collect();
            attachments.push((Runs::SOURCE, json!(cells).to_string().into_bytes()));
        }
        let (source, output) = (source.to_owned(), output.to_owned());
        let plan = Self { source, output, steps, stop_on_error, attachments, warning };
        Submission::new(plan.task("")).check_size().map(|()| plan)
    }

    fn task(&self, kernel: &str) -> Task {
        let raising = self.steps.iter().enumerate().filter(|(_, step)| step.may_raise);
        Task::Notebook {
            kernel: kernel.to_owned(),
            cells: self.steps.iter().map(|step| step.code.clone()).collect(),
            stop_on_error: self.stop_on_error,
            may_raise: raising.map(|(place, _)| place).collect(),
            record: Box::new(NotebookRun {
                unsaved: true,
                path: self.output.clone(),
                source: Some(self.source.clone()).filter(|source| *source != self.output),
                kernel: kernel.to_owned(),
                indexes: self.steps.iter().map(|step| step.index).collect(),
                ..NotebookRun::default()
            }),
        }
    }
}

impl Runs {
    /// Starts the plan on `kernel`, or else on a kernel named after the notebook. `request`
    /// supplies every field of the submission but its task.
    pub fn start_notebook(
        &self,
        session: &Session,
        plan: &Plan,
        kernel: Option<&str>,
        request: Submission,
        pace: Pace,
    ) -> Result<Watch> {
        let kernel = kernel.map_or_else(|| kernel_name(&plan.source, session), str::to_owned);
        let name = plan.source.file_name().map(|name| name.to_string_lossy().into_owned());
        let submission = Submission {
            task: plan.task(&kernel),
            label: request.label.clone().or(name),
            ..request
        };
        self.start_with(session, submission, &plan.attachments, pace)
    }
}

/// A placeholder task for a request whose notebook has not been read. A repeated request joins the
/// earlier run, and never needs the real task.
pub fn blank_task() -> Task {
    Task::Cell { kernel: String::new(), code: String::new() }
}

/// Names a notebook's kernel by the notebook's path, relative to the session's project folder if it
/// is inside that.
fn kernel_name(notebook: &Path, session: &Session) -> String {
    let name = notebook.strip_prefix(&session.project).unwrap_or(notebook).to_string_lossy();
    if name.len() <= LONGEST_KERNEL_NAME {
        return name.into_owned();
    }
    let hash = hex::encode(&Sha256::digest(name.as_bytes())[..8]);
    let tail = name.ceil_char_boundary(name.len() + hash.len() + 1 - LONGEST_KERNEL_NAME);
    format!("{hash}-{}", &name[tail..])
}

/// Makes a step for each selected code cell. If the selection has a cell tagged `parameters` that
/// will not run, it is included as an empty step, to mark where the parameters go.
fn select(document: &Document, selection: &Selection) -> Vec<Step> {
    let cells = document.cells();
    let indexes: Vec<usize> = match selection {
        Selection::Whole => (0..cells.len()).collect(),
        Selection::Range(range) => (0..cells.len()).filter(|it| range.contains(it)).collect(),
        Selection::Named(indexes) => indexes.clone(),
    };
    let mut steps = Vec::new();
    for index in indexes {
        let cell = &cells[index];
        let is_skipped = cell.has_tag(SKIPPED) && !matches!(selection, Selection::Named(_));
        let runs = cell.is_code() && !is_skipped;
        if runs || cell.has_tag(DEFAULTS) {
            let code = if runs { cell.source().to_owned() } else { String::new() };
            steps.push(Step { index: Some(index), code, may_raise: cell.has_tag(MAY_RAISE) });
        }
    }
    steps
}

/// The indexes of the cells tagged `parameters` and `injected-parameters` (from an earlier run).
fn parameter_cells(document: &Document) -> (Option<usize>, Option<usize>) {
    let cells = document.cells();
    let defaults = cells.iter().position(|cell| cell.has_tag(DEFAULTS));
    (defaults, cells.iter().position(|cell| cell.is_code() && cell.has_tag(INJECTED)))
}

/// Inserts a step that assigns any parameters, replacing an earlier run's, and drops empty steps.
fn inject(document: &Document, steps: &mut Vec<Step>, parameters: &Parameters) {
    if !parameters.is_empty() {
        let (defaults, stale) = parameter_cells(document);
        let is_overridden = |step: &Step| step.index == defaults || step.index == stale;
        let place = steps.iter().rposition(is_overridden).map_or(0, |last| last + 1);
        let code = parameters::source(parameters);
        steps.insert(place, Step { index: None, code, may_raise: false });
        steps.retain(|step| step.index.is_none() || step.index != stale);
    }
    // Blank steps are dropped last, as a blank cell may mark where the parameters go.
    steps.retain(|step| !step.code.trim().is_empty());
}

/// Returns a [`Mark`] by which to find each step's cell later. If the outputs go to a copy of the
/// notebook, this also inserts the parameters' cell into that copy.
///
/// The source notebook never gains that cell, or its values would silently be the next run's
/// defaults.
fn mark(
    document: &mut Document,
    steps: &[Step],
    parameters: &Parameters,
    is_copy: bool,
) -> Vec<Mark> {
    if parameters.is_empty() {
        let cells = CodeCells::of(document);
        return steps.iter().filter_map(|step| step.index).map(|it| cells.mark(it)).collect();
    }
    let (defaults, stale) = parameter_cells(document);
    let shown = masked_source(parameters);
    let at = stale.or(defaults.map(|index| index + 1)).unwrap_or(0);
    if is_copy {
        if stale.is_some() {
            document.set_source(at, &shown);
            document.set_outputs(at, Vec::new(), None);
        } else {
            document.insert(at, CellType::Code, &shown);
            document.set_cell_metadata(at, "tags", &json!([INJECTED]));
        }
    }
    let cells = CodeCells::of(document);
    let shifted = |index| index + usize::from(is_copy && stale.is_none() && index >= at);
    let marks = steps.iter().map(|step| match step.index {
        Some(index) => cells.mark(shifted(index)),
        None if is_copy => cells.mark(at),
        None => Mark { id: INJECTED.to_owned(), source_hash: source_hash(&shown), twin: None },
    });
    marks.collect()
}

/// The parameters' cell with secrets masked. Values are masked before they become Python literals,
/// since a secret is not recognised once it is escaped.
fn masked_source(parameters: &Parameters) -> String {
    let mut shown = parameters.clone();
    shown.values_mut().for_each(mask);
    parameters::source(&shown)
}

/// Fails on a parameter that is overwritten before use, and warns of any that may have no effect.
fn review(document: &Document, steps: &[Step], parameters: &Parameters) -> Result<Option<String>> {
    let after_injection = steps.iter().skip_while(|step| step.index.is_some()).skip(1);
    let (indexes, later): (Vec<usize>, Vec<&str>) =
        after_injection.filter_map(|step| Some((step.index?, step.code.as_str()))).unzip();
    let runs_later: HashSet<&usize> = indexes.iter().collect();
    let mut others = Vec::new();
    for (index, cell) in document.cells().iter().enumerate() {
        if cell.is_code() && !cell.has_tag(INJECTED) && !runs_later.contains(&index) {
            others.push((index, cell.source()));
        }
    }

    let (mut unknown, mut unused, mut warnings) = (Vec::new(), Vec::new(), Vec::new());
    for name in parameters.keys().map(String::as_str) {
        if !later.iter().any(|code| is_mentioned(name, code)) {
            let is_known = others.iter().any(|(_, code)| is_mentioned(name, code));
            if is_known {
                unused.push(name)
            } else {
                unknown.push(name)
            }
            continue;
        }
        let Some(overwrite) = first_overwrite(name, &later) else { continue };
        let index = indexes[overwrite.cell];
        // An earlier cell may have defined a function that reads the parameter.
        let is_read_earlier = others.iter().any(|(at, code)| *at < index && may_read(name, code));
        if !overwrite.may_be_read && !is_read_earlier {
            return Err(overwritten(name, index));
        }
        warnings.push(format!("Cell {index} gives {name} another value."));
    }
    if !unknown.is_empty() {
        warnings.push(format!("No cell mentions {}.", unknown.join(", ")));
    }
    if !unused.is_empty() {
        let names = unused.join(", ");
        warnings.push(format!("No cell that runs after the parameters mentions {names}."));
    }
    Ok((!warnings.is_empty()).then(|| warnings.join(" ")))
}

fn overwritten(name: &str, index: usize) -> Error {
    let message = format!(
        "`parameters` sets `{name}`, but cell {index} overwrites it before anything reads it"
    );
    Error::invalid(message).with("argument", "parameters").with("cell", index).with_hint(format!(
        "Parameters are assigned after the first cell tagged `parameters`, or else before all cells. \
        Keep the default in such a cell, or patch it to `{name} = globals().get(\"{name}\", DEFAULT)`."
    ))
}
