mod outline;
mod output;
mod page;
mod whole;

use std::path::PathBuf;

use base::{Error, Result};
use notebook::Document;
use outline::Search;
use page::CellView;
use runs::notebooks::find_cell;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with_macros::skip_serializing_none;
use whole::Whole;

use crate::render::{Gallery, Reply, Room};
use crate::tools::shared::arguments::{CellName, refuse};
use crate::tools::shared::selectors::Selectors;
use crate::tools::{Call, Effect, Tool};

const HOW_TO_PAGE: &str =
    "To page through an output, name its cell, and give its index as start_output and end_output.";

/// Read a local notebook: an outline by default, `cells` in full, or `search` matches. Needs no
/// runtime.
#[derive(Deserialize, JsonSchema)]
pub struct NotebookRead {
    /// Path of a local .ipynb.
    path: String,
    /// Cells to read: ids, indexes (-1 is last) or ranges such as "2..5".
    cells: Option<Vec<CellName>>,
    /// The previous page's `next_offset`.
    offset: Option<usize>,
    /// Text or a regular expression to find in the cells' source.
    #[schemars(length(min = 1, max = 1000))]
    search: Option<String>,
    /// Also show, or search, the cells' outputs.
    outputs: Option<bool>,
    /// Also show cells' earlier versions, kept by colab_notebook_edit's preserve_history.
    #[serde(default)]
    include_history: bool,
    #[serde(flatten)]
    selectors: Selectors,
}

/// A page of a notebook's cells.
#[skip_serializing_none]
#[derive(Serialize)]
pub struct NotebookPage {
    #[serde(flatten)]
    notebook: Notebook,
    cells: Vec<CellView>,
    next_offset: Option<usize>,
    next: Option<String>,
}

/// The notebook-wide fields that every page of the reply repeats.
#[skip_serializing_none]
#[derive(Serialize)]
struct Notebook {
    path: PathBuf,
    nbformat: String,
    language: Option<String>,
    cell_count: usize,
}

impl Tool for NotebookRead {
    const NAME: &str = "colab_notebook_read";
    const EFFECT: Effect = Effect::Reads;
    type Output = NotebookPage;

    async fn call(self, call: &Call) -> Result<Reply<NotebookPage>> {
        tokio::task::block_in_place(|| self.read(call))
    }
}

impl NotebookRead {
    fn read(&self, call: &Call) -> Result<Reply<NotebookPage>> {
        let path = call.runs.notebooks.path(&self.path)?;
        self.selectors.check()?;
        // An output selector such as `start_output` turns outputs on even with `outputs=false`,
        // since false is the default and some clients always send it.
        let outputs = self.outputs == Some(true) || self.selectors.is_given();
        let selectors = outputs.then_some(&self.selectors);
        let search = self.search.as_deref().map(|it| Search::new(it, selectors)).transpose()?;
        let why = "does not go with `search`, which reads each cell as it is now";
        refuse("include_history", self.include_history && search.is_some(), why)?;
        let document = call.runs.notebooks.read(&path)?;
        let (all, named) = (document.cells(), self.cells.as_deref().unwrap_or_default());
        let notebook = Notebook {
            path: path.clone(),
            nbformat: document.version(),
            language: document.language(),
            cell_count: all.len(),
        };

        let indexes: Vec<usize> =
            if named.is_empty() { (0..all.len()).collect() } else { select(&document, named)? };
        let cells = indexes.iter().map(|&index| (index, &all[index]));
        let (offset, room) = (self.offset.unwrap_or(0), Room::beside(&notebook, None));
        let mut gallery =
            Gallery::with_widgets(outputs.then(|| document.metadata("widgets")).flatten());
        let page = match &search {
            Some(search) => outline::page(cells, offset, room, |cell| search.matches(cell)),
            None if named.is_empty() && !outputs && !self.include_history => {
                outline::page(cells, offset, room, |cell| Some(outline::glance(cell)))
            }
            None => {
                let mut whole = Whole {
                    selectors,
                    history: self.include_history,
                    gallery: &mut gallery,
                    pictures: &call.runs.notebooks.pictures(&path),
                };
                match indexes[..] {
                    [index] => whole.page_of_one((index, &all[index]), offset, room)?,
                    _ => whole.page(cells, offset, room)?,
                }
            }
        };
        let next = page.next_offset.map(|it| format!("Repeat the call with offset={it} for more."));
        let is_cut = || page.cells.iter().any(CellView::has_cut_output);
        let next = next.or_else(|| is_cut().then(|| HOW_TO_PAGE.to_owned()));
        let reply =
            NotebookPage { notebook, cells: page.cells, next_offset: page.next_offset, next };
        Ok(Reply::new(reply).with_images(self.selectors.images(gallery)))
    }
}

/// The named cells' indexes, in the order given and each once.
fn select(document: &Document, names: &[CellName]) -> Result<Vec<usize>> {
    let (mut indexes, mut seen) = (Vec::new(), vec![false; document.cells().len()]);
    let find = |name: &CellName| find_cell(document, name.id(), name.index());
    for name in names {
        // Cell ids never contain a dot, so `..` always means a range.
        let range = match name.id().and_then(|text| text.split_once("..")) {
            None => find(name).map(|index| index..=index)?,
            Some((first, last)) => {
                let end = |text: &str, open| match text.trim() {
                    "" => find(&CellName::Index(open)),
                    text => find(&CellName::Text(text.to_owned())),
                };
                end(first, 0)?..=end(last, -1)?
            }
        };
        if range.is_empty() {
            return Err(Error::invalid(format!("the range `{name}` in `cells` runs backwards")));
        }
        indexes.extend(range.filter(|index| !std::mem::replace(&mut seen[*index], true)));
    }
    Ok(indexes)
}
