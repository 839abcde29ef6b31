mod search;

use base::{Error, Result};
use model::{Run, RunId, Status};
use runs::{Pace, Pattern};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with_macros::skip_serializing_none;

use self::search::{MatchedLine, search};
use crate::render;
use crate::render::{Attachment, Gallery, Reply, Room, Shortened, page, stable_end};
use crate::tools::shared::arguments::{CellName, NamedRun};
use crate::tools::shared::selectors::{Selected, Selectors};
use crate::tools::{Call, Effect, Tool};

/// Page through or search all that a run printed, as a terminal would show it. Works after the
/// runtime is gone. For one stream of a process, byte for byte, use colab_process_output.
#[derive(Deserialize, JsonSchema)]
pub struct RunOutput {
    #[serde(flatten)]
    run: NamedRun,
    /// Byte offset to read from, such as a `next_offset` from this tool or colab_run_status.
    #[serde(default)]
    offset: u64,
    /// Bytes to show. Default: what fits in 10 KB.
    #[schemars(range(min = 1, max = 1_000_000))]
    limit: Option<usize>,
    /// Show only the last N lines.
    #[schemars(range(min = 1, max = 1_000_000))]
    tail: Option<u64>,
    /// Return only lines that match this regex.
    #[schemars(length(min = 1, max = 1000))]
    search: Option<String>,
    /// Show only this cell's output: its id, or its index in the notebook as it was run.
    cell: Option<CellName>,
    /// Also return the code that was run.
    #[serde(default)]
    include_source: bool,
    #[serde(flatten)]
    selectors: Selectors,
}

/// Part of a run's output.
#[derive(Serialize)]
pub struct OutputResult {
    #[serde(flatten)]
    subject: Subject,
    #[serde(flatten)]
    content: Content,
}

/// The run or cell whose output is shown.
#[skip_serializing_none]
#[derive(Serialize)]
struct Subject {
    run_id: RunId,
    status: Status,
    cell: Option<usize>,
    hint: Option<&'static str>,
    #[serde(flatten)]
    caveats: render::run::Caveats,
    /// The code of each cell that was run. Given only with `include_source`.
    source: Option<Shortened<Vec<String>>>,
    argv: Option<Shortened<Vec<String>>>,
}

/// The output in the reply: Jupyter output objects, or lines of the run's text.
#[skip_serializing_none]
#[derive(Serialize)]
#[serde(untagged)]
enum Content {
    Outputs(Selected),
    Text {
        #[serde(flatten)]
        lines: Lines,
        hint: Option<String>,
        next_offset: u64,
        total_bytes: u64,
        more_available: bool,
        eof: bool,
    },
}

/// The lines of a run's text that matched `search` or, with no search, a page of that text.
#[derive(Serialize)]
#[serde(untagged)]
enum Lines {
    Matches {
        matches: Vec<MatchedLine>,
    },
    Page {
        offset: u64,
        text: String,
        #[serde(skip_serializing_if = "Vec::is_empty")]
        pictures: Vec<Attachment>,
        #[serde(skip_serializing_if = "Vec::is_empty")]
        files: Vec<Attachment>,
    },
}

impl Tool for RunOutput {
    const NAME: &str = "colab_run_output";
    const EFFECT: Effect = Effect::Reads;
    type Output = OutputResult;

    async fn call(self, call: &Call) -> Result<Reply<OutputResult>> {
        let reads_text = self.offset > 0 || self.tail.is_some() || self.search.is_some();
        if reads_text && self.selectors.picks_outputs() {
            return Err(Error::invalid(
                "`start_output`, `end_output` and `metadata_only` pick whole outputs, so they \
                 cannot go with `offset`, `tail` or `search`",
            ));
        }
        self.selectors.check()?;
        if self.search.is_some() {
            self.selectors
                .refuse_pictures("does not go with `search`, which returns only lines")?;
        }
        let pattern = self.search.as_deref().map(|it| Pattern::new("search", it)).transpose()?;
        let watch = call.look(self.run.find(call)?, Pace::Steady).await;
        call.fetch_end(&watch).await;
        let progress = watch.progress();
        let run = &progress.run;
        let place = self.cell.as_ref().map(|cell| place_of(call, run, cell)).transpose()?;

        let is_ahead =
            run.notebook().is_some() && place.is_some_and(|it| it >= run.state.started_cells());
        let source = self.include_source.then(|| {
            let cells = call.runs.source(run);
            let wanted = place.map_or(&cells[..], |it| cells.get(it..=it).unwrap_or_default());
            Shortened::new(wanted.to_vec(), self.limit.map_or(Room::Wire(4000), Room::Text))
        });
        let subject = Subject {
            run_id: run.id.clone(),
            status: render::run::status(&progress),
            cell: place.and_then(|it| render::run::cell_index(run, it)),
            hint: is_ahead.then_some("The run has not reached that cell."),
            caveats: render::run::caveats(&progress).without_stacks(),
            source,
            argv: if self.include_source { render::run::argv(run) } else { None },
        };
        let room = Room::beside(&subject, self.limit);
        let (content, images) = tokio::task::block_in_place(|| {
            let (content, gallery) = self.read(call, (run, place), pattern.as_ref(), room)?;
            Ok::<_, Error>((content, self.selectors.images(gallery)))
        })?;
        Ok(Reply::within(OutputResult { subject, content }, room).with_images(images))
    }
}

impl RunOutput {
    fn read(
        &self,
        call: &Call,
        (run, place): (&Run, Option<usize>),
        pattern: Option<&Pattern>,
        room: Room,
    ) -> Result<(Content, Gallery)> {
        let transcript = call.runs.transcript(run)?;
        if self.selectors.picks_outputs() {
            let cells = if place.is_none() { render::run::cell_indexes(run) } else { &[] };
            let (selected, gallery) = self.selectors.show_run(&transcript, (place, cells), room)?;
            return Ok((Content::Outputs(selected), gallery));
        }
        let text = transcript.text();
        let end = stable_end(&text, run.is_complete())?;
        let mut range = match place {
            None => 0..end,
            Some(place) => transcript.cell(place)?.unwrap_or_default(),
        };
        range.end = range.end.min(end).max(range.start);
        range.start = self.offset.clamp(range.start, range.end);
        if let Some(lines) = self.tail {
            range.start = range.start.max(text.start_of_tail(range.end, lines)?);
        }
        let mut open_line = None;
        let (lines, hint, read_to, gallery) = if let Some(pattern) = pattern {
            let found = search(&transcript, pattern, range.clone(), room)?;
            open_line = found.open_line.filter(|_| !run.is_complete());
            let hint = found.cut_at.map(|at| {
                format!("The output at offset {at} has more matches. Narrow `search`, or read it.")
            });
            (Lines::Matches { matches: found.matches }, hint, found.next_offset, Gallery::default())
        } else {
            let page = page(&transcript, range.clone(), self.tail.is_some(), room)?;
            let hint = match page.cut_at {
                _ if page.range.start > range.start => Some(format!(
                    "Only the last of those lines fit. The first is at offset {}.",
                    range.start
                )),
                Some(at) => Some(format!(
                    "The output at offset {at} was cut. Read from there with a larger `limit`."
                )),
                None => None,
            };
            let lines = Lines::Page {
                offset: page.range.start,
                text: page.text,
                pictures: page.pictures,
                files: page.files,
            };
            (lines, hint, page.range.end, page.gallery)
        };
        let content = Content::Text {
            lines,
            hint,
            next_offset: open_line.unwrap_or(read_to),
            total_bytes: text.len(),
            more_available: read_to < range.end,
            eof: run.is_complete() && read_to >= range.end,
        };
        Ok((content, gallery))
    }
}

/// Finds a cell's position in the list of cells that the run executes. For a cell that is listed
/// twice, returns the later position.
fn place_of(call: &Call, run: &Run, cell: &CellName) -> Result<usize> {
    let cells = call.runs.notebook_cells(run)?;
    let by_id = cells.iter().rposition(|it| Some(it.id.as_str()) == cell.id());
    let by_index = || match usize::try_from(cell.index()?) {
        Ok(index) => (0..run.cells()).rfind(|it| render::run::cell_index(run, *it) == Some(index)),
        Err(_) => run.cells().checked_add_signed(isize::try_from(cell.index()?).ok()?),
    };
    by_id.or_else(by_index).ok_or_else(|| {
        let (id, count) = (&run.id, run.cells());
        Error::invalid(format!("`cell` is {cell}, which is not among the {count} that the run has"))
            .with("argument", "cell")
            .with_hint(format!("colab_run_status run_id={id} include_cells=true lists them."))
    })
}
