//! Applies a change to a stored record without erasing the fields that a newer worker added.

use serde_json::Value;

/// Applies to `stored` the change from `before` to `after`. Fields in neither
/// were added by a newer worker, and stay.
pub(crate) fn overlay(stored: &mut Value, before: &Value, after: Value) {
    match (stored, before, after) {
        (Value::Object(stored), Value::Object(before), Value::Object(after)) => {
            stored.retain(|name, _| after.contains_key(name) || !before.contains_key(name));
            for (name, value) in after {
                let old = before.get(&name).unwrap_or(&Value::Null);
                if *old != value {
                    overlay(stored.entry(name).or_insert(Value::Null), old, value);
                }
            }
        }
        (Value::Array(stored), Value::Array(before), Value::Array(after))
            if stored.len() == before.len() && before.iter().any(has_fields) =>
        {
            let sources = sources(before, &after);
            let mut old_items = std::mem::take(stored);
            for (item, source) in after.into_iter().zip(sources) {
                let Some(index) = source else {
                    stored.push(item);
                    continue;
                };
                let mut kept = old_items[index].take();
                overlay(&mut kept, &before[index], item);
                stored.push(kept);
            }
        }
        (stored, _, after) => *stored = after,
    }
}

fn has_fields(value: &Value) -> bool {
    value.is_object() || value.is_array()
}

/// For each item of `after`, the index of the item of `before` that it came from, if any.
///
/// Items may have been added, removed, moved and changed. They are matched by the surest evidence
/// first: equal content, then an equal id, and then the same place in the array.
fn sources(before: &[Value], after: &[Value]) -> Vec<Option<usize>> {
    let is_equal = |old: usize, new: usize| before[old] == after[new];
    let has_same_id = |old: usize, new: usize| same_id(&before[old], &after[new]) == Some(true);
    let is_in_place =
        |old: usize, new: usize| old == new && same_id(&before[old], &after[new]).is_none();
    let is_unchanged = |old: usize, new: usize| old == new && is_equal(old, new);
    let tests: [&dyn Fn(usize, usize) -> bool; 4] =
        [&is_unchanged, &is_equal, &has_same_id, &is_in_place];

    let mut sources = vec![None; after.len()];
    let mut is_taken = vec![false; before.len()];
    for matches in tests {
        for (new, source) in sources.iter_mut().enumerate() {
            if source.is_none() {
                *source = (0..before.len()).find(|old| !is_taken[*old] && matches(*old, new));
            }
            if let Some(old) = *source {
                is_taken[old] = true;
            }
        }
    }
    sources
}

/// Whether two array items agree in their `id` and `*_id` fields. `None` if they share no such
/// field.
fn same_id(old: &Value, new: &Value) -> Option<bool> {
    let mut agree = None;
    for (name, value) in old.as_object()? {
        let is_id = name == "id" || name.ends_with("_id");
        if is_id && !value.is_null() && !new[name].is_null() {
            agree = Some(agree.unwrap_or(true) && *value == new[name]);
        }
    }
    agree
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn newer_fields_follow_their_items_through_any_change_of_an_array() {
        let (a, b) = (json!({"id": "a", "n": 1}), json!({"id": "b", "n": 1}));
        let newer = |id: &str, n: u32| json!({"id": id, "n": n, "later": id});
        let added = json!({"id": "c", "n": 1});
        for (after, expected) in [
            (json!([a, {"id": "b", "n": 2}]), json!([newer("a", 1), newer("b", 2)])),
            (json!([a, b, added]), json!([newer("a", 1), newer("b", 1), added])),
            (json!([b, a]), json!([newer("b", 1), newer("a", 1)])),
            (json!([{"id": "b", "n": 2}]), json!([newer("b", 2)])),
            (json!([a, added]), json!([newer("a", 1), added])),
            (json!([]), json!([])),
        ] {
            let mut stored = json!([newer("a", 1), newer("b", 1)]);
            overlay(&mut stored, &json!([a, b]), after);
            assert_eq!(stored, expected);
        }
    }

    #[test]
    fn an_item_with_no_id_is_known_by_its_place() {
        let mut stored = json!({"outer": [{"inner": [{"n": 1, "later": 7}], "later": 8}]});
        let known = |n: u32| json!({"outer": [{"inner": [{"n": n}]}]});
        overlay(&mut stored, &known(1), known(2));
        assert_eq!(stored, json!({"outer": [{"inner": [{"n": 2, "later": 7}], "later": 8}]}));
    }
}
