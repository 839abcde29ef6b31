mod search;

use base::{Error, Result};
use model::Run;
use runs::{Pace, Pattern};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use self::search::search;
use crate::render;
use crate::render::{Gallery, Reply, Room, add, page, shrink, stable_end};
use crate::tools::shared::arguments::{CellName, NamedRun};
use crate::tools::shared::selectors::Selectors;
use crate::tools::{Call, Effect, Tool};

/// Page through or search all that a run printed, as a terminal would show it. Works after the
/// runtime is gone. For one stream of a process, byte for byte, use colab_process_output.
#[derive(Deserialize, JsonSchema)]
pub struct RunOutput {
    #[serde(flatten)]
    run: NamedRun,
    /// Byte offset, such as a `next_offset` from this tool or colab_run_status.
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
    /// Only this cell: its id, or its index in the notebook as it was run.
    cell: Option<CellName>,
    /// Also return the code that was run.
    #[serde(default)]
    include_source: bool,
    #[serde(flatten)]
    selectors: Selectors,
}

impl Tool for RunOutput {
    const NAME: &str = "colab_run_output";
    const EFFECT: Effect = Effect::Reads;

    async fn call(self, call: &Call) -> Result<Reply> {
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

        let mut reply = json!({"run_id": run.id, "status": render::run::status(&progress)});
        add(&mut reply, json!({"cell": place.and_then(|it| render::run::cell_index(run, it))}));
        if run.notebook().is_some() && place.is_some_and(|it| it >= run.state.started_cells()) {
            reply["hint"] = "The run has not reached that cell.".into();
        }
        add(&mut reply, render::run::caveats(&progress));
        if self.include_source {
            let cells = call.runs.source(run);
            reply["source"] =
                json!(place.map_or(&cells[..], |it| cells.get(it..=it).unwrap_or_default()));
            add(&mut reply, json!({"argv": render::run::argv(run)}));
            shrink(&mut reply["source"], self.limit.map_or(Room::Wire(4000), Room::Text));
        }
        let room = Room::beside(&reply, self.limit);
        let images = tokio::task::block_in_place(|| {
            let (fields, gallery) = self.read(call, (run, place), pattern.as_ref(), room)?;
            add(&mut reply, fields);
            Ok::<_, Error>(self.selectors.images(gallery))
        })?;
        Ok(Reply::within(reply, room).with_images(images))
    }
}

impl RunOutput {
    fn read(
        &self,
        call: &Call,
        (run, place): (&Run, Option<usize>),
        pattern: Option<&Pattern>,
        room: Room,
    ) -> Result<(Value, Gallery)> {
        let transcript = call.runs.transcript(run)?;
        if self.selectors.picks_outputs() {
            let cells = if place.is_none() { render::run::cell_indexes(run) } else { &[] };
            return self.selectors.show_run(&transcript, (place, cells), room);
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
        let (mut fields, read_to, gallery) = if let Some(pattern) = pattern {
            let found = search(&transcript, pattern, range.clone(), room)?;
            open_line = found.open_line.filter(|_| !run.is_complete());
            let mut fields = json!({"matches": found.matches});
            let hint = found.cut_at.map(|at| {
                format!("The output at offset {at} has more matches. Narrow `search`, or read it.")
            });
            add(&mut fields, json!({"hint": hint}));
            (fields, found.next_offset, Gallery::default())
        } else {
            let page = page(&transcript, range.clone(), self.tail.is_some(), room)?;
            let mut fields = json!({"offset": page.range.start, "text": page.text});
            let any = |files: Vec<Value>| Some(files).filter(|files| !files.is_empty());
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
            let (pictures, files) = (any(page.pictures), any(page.files));
            add(&mut fields, json!({"pictures": pictures, "files": files, "hint": hint}));
            (fields, page.range.end, page.gallery)
        };
        let more = json!({
            "next_offset": open_line.unwrap_or(read_to),
            "total_bytes": text.len(),
            "more_available": read_to < range.end,
            "eof": run.is_complete() && read_to >= range.end,
        });
        add(&mut fields, more);
        Ok((fields, gallery))
    }
}

/// Finds a cell's position in the run's queue. A cell queued twice gives its last position.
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
