//! `mcp_servers` in a TOML file.

use serde_json::Value;
use toml_edit::{Array, DocumentMut, InlineTable, Item, Table, TableLike};

use super::{Servers, at, line_ending};

const SERVERS: &str = "mcp_servers";
const WIDTH: usize = 100;
const INDENT: &str = "\n  ";

pub fn servers(text: &str) -> Result<Servers, String> {
    match parse(text)?.get(SERVERS).map(to_json) {
        None => Ok(Servers::new()),
        Some(Value::Object(servers)) => Ok(servers),
        Some(_) => Err(format!("`{SERVERS}` is not a table")),
    }
}

pub fn put(text: &str, name: &str, entry: &Value) -> Result<String, String> {
    let mut document = parse(text)?;
    let before = document.to_string();
    let servers = document.entry(SERVERS).or_insert_with(|| {
        let mut servers = Table::new();
        servers.set_implicit(true);
        servers.into()
    });
    let is_inline = servers.is_inline_table();
    let servers = servers.as_table_like_mut().ok_or(format!("`{SERVERS}` is not a table"))?;
    let after = if is_inline || servers.get(name).is_some_and(Item::is_table_like) {
        set(servers, name, entry);
        document.to_string()
    } else {
        // Append the entry at the end of the file, so that no comment is separated from its table.
        servers.remove(name);
        let mut added = format!("[{SERVERS}.{name}]\n");
        for (key, value) in entry.as_object().into_iter().flatten() {
            added += &format!("{key} = {}\n", from_json(value));
        }
        let rest = document.to_string();
        let gap = (0..2).find(|gap| rest.is_empty() || rest.ends_with(&"\n".repeat(2 - gap)));
        rest + &"\n".repeat(gap.unwrap_or(2)) + &added
    };
    let kept = carry_over(text, &before, &after);
    let content = |text: &str| parse(text).map(|document| to_json(document.as_item()));
    Ok(if content(&kept) == content(&after) {
        kept
    } else {
        after.replace('\n', line_ending(text))
    })
}

fn parse(text: &str) -> Result<DocumentMut, String> {
    text.parse().map_err(|error: toml_edit::TomlError| {
        at(text, error.span().map_or(0, |span| span.start), error.message())
    })
}

/// Sets `key` to `value`. Parts that already match are left as written, with their comments.
fn set(table: &mut dyn TableLike, key: &str, value: &Value) {
    let Some(item) = table.get_mut(key) else {
        table.insert(key, from_json(value).into());
        return;
    };
    if to_json(item) == *value {
        return;
    }
    if let (Some(inner), Some(wanted)) = (item.as_table_like_mut(), value.as_object()) {
        let keys: Vec<String> = inner.iter().map(|(key, _)| key.to_owned()).collect();
        for key in keys.iter().filter(|key| !wanted.contains_key(*key)) {
            inner.remove(key);
        }
        return wanted.iter().for_each(|(key, value)| set(inner, key, value));
    }
    let mut new = from_json(value);
    if let Some(old) = item.as_value() {
        *new.decor_mut() = old.decor().clone();
    }
    *item = new.into();
}

/// Applies the difference between `before` and `after` to `original`. `before` is `original` as
/// toml_edit prints it. Using toml_edit's output directly would rewrite every line ending and
/// regroup dotted keys.
fn carry_over(original: &str, before: &str, after: &str) -> String {
    let ending = line_ending(original);
    let kept: Vec<&str> = original.split_inclusive('\n').collect();
    let (old, new): (Vec<&str>, Vec<&str>) = (before.lines().collect(), after.lines().collect());
    let head = old.iter().zip(&new).take_while(|(old, new)| old == new).count().min(kept.len());
    let ends = old[head..].iter().rev().zip(new[head..].iter().rev());
    let tail = ends.take_while(|(old, new)| old == new).count().min(kept.len() - head);

    let mut text = kept[..head].concat();
    if !text.is_empty() && !text.ends_with('\n') {
        text += ending;
    }
    text.extend(new[head..new.len() - tail].iter().flat_map(|line| [*line, ending]));
    text + &kept[kept.len() - tail..].concat()
}

fn to_json(item: &Item) -> Value {
    use toml_edit::Value::{Array, Boolean, Integer, String};
    if let Some(table) = item.as_table_like() {
        return table.iter().map(|(key, item)| (key, to_json(item))).collect();
    }
    match item {
        Item::Value(String(text)) => text.value().as_str().into(),
        Item::Value(Integer(number)) => (*number.value()).into(),
        Item::Value(Boolean(flag)) => (*flag.value()).into(),
        Item::Value(Array(list)) => list.iter().map(|it| to_json(&it.clone().into())).collect(),
        Item::ArrayOfTables(list) => list.iter().map(|it| to_json(&it.clone().into())).collect(),
        _ => item.as_float().into(),
    }
}

fn from_json(value: &Value) -> toml_edit::Value {
    match value {
        Value::Object(pairs) => {
            pairs.iter().map(|(key, it)| (key, from_json(it))).collect::<InlineTable>().into()
        }
        Value::Array(items) => wrapped(items.iter().map(from_json).collect()).into(),
        Value::String(text) => text.into(),
        Value::Bool(flag) => (*flag).into(),
        other => other.as_i64().map_or_else(|| other.as_f64().unwrap_or(0.0).into(), Into::into),
    }
}

fn wrapped(mut list: Array) -> Array {
    if list.to_string().len() <= WIDTH {
        return list;
    }
    let mut used = WIDTH;
    for item in list.iter_mut() {
        item.decor_mut().clear();
        let width = item.to_string().len() + ", ".len();
        let fits = used + width <= WIDTH;
        used = if fits { used + width } else { INDENT.len() + width };
        item.decor_mut().set_prefix(if fits { " " } else { INDENT });
    }
    list.set_trailing_comma(true);
    list.set_trailing("\n");
    list
}
