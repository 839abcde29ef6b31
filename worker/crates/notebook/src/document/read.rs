//! Finds a notebook's parts in its JSON.

use super::format::Format;
use super::json::{Json, Object, Span};
use super::piece::Piece;
use super::{Cell, Document, ParseError};

/// The format and its minor version.
pub(super) fn version(json: &Json, root: &Object) -> Result<(Format, u64), ParseError> {
    let number = |name| {
        let read = |span: &Span| {
            let cause = || json.error(span.start, format!("`{name}` must be a whole number"));
            json.integer(span).ok_or_else(cause)
        };
        root.get(name).map(read).transpose()
    };
    let format = match number("nbformat")? {
        Some(3) => Format::V3,
        None if root.get("worksheets").is_some() => Format::V3,
        Some(4) | None => Format::V4,
        Some(other) => {
            let cause = format!(
                "notebook format {other} is not supported, only 3 and 4; \
                 convert it with `jupyter nbconvert --to notebook --nbformat 4`"
            );
            return Err(json.error(root.get("nbformat").map_or(0, |span| span.start), cause));
        }
    };
    Ok((format, number("nbformat_minor")?.unwrap_or(0)))
}

/// The byte range of each cell list: one in format 4, and one per worksheet in format 3.
pub(super) fn sheets(json: &Json, root: &Object, format: Format) -> Result<Vec<Span>, ParseError> {
    if format == Format::V4 {
        return Ok(vec![member(json, root, "cells")?]);
    }
    let sheets = items(json, &member(json, root, "worksheets")?, "worksheets")?;
    sheets.iter().map(|it| member(json, &object(json, it, "a worksheet")?, "cells")).collect()
}

pub(super) fn items(json: &Json, list: &Span, name: &str) -> Result<Vec<Span>, ParseError> {
    let items = json.parts(list, b'[');
    let items = items.ok_or_else(|| json.error(list.start, format!("`{name}` must be a list")))?;
    let items: Vec<Span> = items.take(Document::MAX_CELLS + 1).collect();
    match items.get(Document::MAX_CELLS) {
        Some(extra) => {
            let cause = format!("more {name} than the limit of {}", Document::MAX_CELLS);
            Err(json.error(extra.start, cause))
        }
        None => Ok(items),
    }
}

pub(super) fn cell(
    json: &Json,
    span: &Span,
    (sheet, index): (usize, usize),
    format: Format,
    cut: impl FnOnce(Object) -> Piece,
) -> Result<Cell, ParseError> {
    if index == Document::MAX_CELLS {
        return Err(json.error(span.start, format!("more cells than the limit of {index}")));
    }
    let object = object(json, span, "a cell")?;
    let lacks = |key| json.error(span.start, format!("cell {index} has no `{key}`"));
    let kind = object.get("cell_type").and_then(|span| json.string(span));
    let kind = kind.ok_or_else(|| lacks("cell_type"))?;
    let key = format.source_key(kind == "code");
    let text = |span: &Span| {
        let cause = || format!("the `{key}` of cell {index} must be text or a list of lines");
        json.string(span).ok_or_else(|| json.error(span.start, cause()))
    };
    let source = match object.get(key).map(|span| (span, json.array(span))) {
        Some((_, Some(lines))) => {
            format.join(&lines.iter().map(text).collect::<Result<Vec<_>, _>>()?)
        }
        Some((span, None)) => text(span)?,
        None if kind == "code" => return Err(lacks(key)),
        None => String::new(),
    };
    let mut cell = Cell::new(cut(object), format, kind, source);
    cell.sheet = sheet;
    Ok(cell)
}

fn object(json: &Json, span: &Span, what: &str) -> Result<Object, ParseError> {
    json.object(span).ok_or_else(|| json.error(span.start, format!("{what} must be an object")))
}

fn member(json: &Json, parent: &Object, name: &str) -> Result<Span, ParseError> {
    let cause = || format!("this is not a notebook: it has no `{name}`");
    parent.get(name).cloned().ok_or_else(|| json.error(parent.start, cause()))
}
