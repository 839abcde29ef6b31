//! Finds a notebook's parts in its JSON.

use super::format::Format;
use super::json::{Json, Object, Span};
use super::write::Changes;
use super::{Cell, ParseError};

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

pub(super) fn cells(json: &Json, root: &Object, format: Format) -> Result<Vec<Cell>, ParseError> {
    let mut spans = Vec::new();
    match format {
        Format::V4 => spans = list(json, root, "cells")?,
        Format::V3 => {
            for sheet in list(json, root, "worksheets")? {
                spans.extend(list(json, &object(json, &sheet, "a worksheet")?, "cells")?);
            }
        }
    }
    spans.iter().enumerate().map(|(index, span)| cell(json, span, index, format)).collect()
}

/// The kernel's language, from the first place that names it.
pub(super) fn language(json: &Json, root: &Object, cells: &[Cell]) -> Option<String> {
    let child = |object: &Object, name| json.object(object.get(name)?);
    let word = |object: &Object, name| json.string(object.get(name)?).filter(|s| !s.is_empty());
    let declared = child(root, "metadata").and_then(|metadata| {
        let field = |parent, name| word(&child(&metadata, parent)?, name);
        field("kernelspec", "language")
            .or_else(|| {
                // Colab names only the kernel, and keeps a stale `language_info`
                // when the runtime is switched to R.
                field("kernelspec", "name").filter(|name| name == "ir").map(|_| "r".to_owned())
            })
            .or_else(|| field("language_info", "name"))
            .or_else(|| word(&metadata, "language"))
    });
    let of_v3_cell = || cells.iter().find_map(|cell| word(&cell.object, "language"));
    declared.or_else(of_v3_cell).map(|language| language.to_lowercase())
}

fn cell(json: &Json, span: &Span, index: usize, format: Format) -> Result<Cell, ParseError> {
    let object = object(json, span, "a cell")?;
    let Some(kind) = object.get("cell_type").and_then(|span| json.string(span)) else {
        return Err(json.error(span.start, format!("cell {index} has no `cell_type`")));
    };
    let code = (kind == "code").then(|| source(json, &object, index, format)).transpose()?;
    let id = object.get("id").and_then(|span| json.string(span));
    Ok(Cell { object, id, code, changes: Changes::new() })
}

fn source(json: &Json, cell: &Object, index: usize, format: Format) -> Result<String, ParseError> {
    let key = format.code_key();
    let Some(span) = cell.get(key) else {
        return Err(json.error(cell.start, format!("cell {index} has no `{key}`")));
    };
    let text = |span: &Span| {
        let cause = || format!("the `{key}` of cell {index} must be text or a list of lines");
        json.string(span).ok_or_else(|| json.error(span.start, cause()))
    };
    match json.array(span) {
        Some(lines) => Ok(format.join(&lines.iter().map(text).collect::<Result<Vec<_>, _>>()?)),
        None => text(span),
    }
}

fn object(json: &Json, span: &Span, what: &str) -> Result<Object, ParseError> {
    json.object(span).ok_or_else(|| json.error(span.start, format!("{what} must be an object")))
}

fn list(json: &Json, parent: &Object, name: &str) -> Result<Vec<Span>, ParseError> {
    let Some(span) = parent.get(name) else {
        return Err(json.error(parent.start, format!("this is not a notebook: it has no `{name}`")));
    };
    json.array(span).ok_or_else(|| json.error(span.start, format!("`{name}` must be a list")))
}
