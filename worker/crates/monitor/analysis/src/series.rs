//! The table of a run's series: their names, their latest values and their new points.

use std::cmp::Reverse;
use std::collections::HashSet;

use model::{Latest, Number};
use serde::{Deserialize, Serialize};

use crate::syntax::names::{Meaning, Role, Split};
use crate::{Axis, Point, Series};

const MOST_TELLING: usize = 8;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Entry {
    pub name: String,
    /// The folder of the series' log file. `None` for a printed series or one of resource use.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub folder: Option<String>,
    pub meaning: Meaning,
    pub axis: Axis,
    pub points: u64,
    pub step: i64,
    pub latest: Number,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Table {
    entries: Vec<Entry>,
    #[serde(skip)]
    points: Vec<Point>,
}

impl Table {
    pub fn entry(&mut self, index: u16) -> &mut Entry {
        &mut self.entries[usize::from(index)]
    }

    /// Finds a printed series by its name, on any axis unless one is given.
    pub fn find_printed(&self, name: &str, axis: Option<Axis>) -> Option<u16> {
        let found = self.entries.iter().position(|entry| {
            entry.name == name
                && entry.folder.is_none()
                && axis.map_or(entry.axis != Axis::Seconds, |axis| axis == entry.axis)
        });
        found.map(|index| index as u16)
    }

    /// Returns the index of a series, adding it if it is new. `None` if the table is too full for a
    /// series of its importance.
    pub fn open(
        &mut self,
        name: &str,
        folder: Option<&str>,
        meaning: Meaning,
        axis: Axis,
    ) -> Option<u16> {
        let is_it =
            |it: &Entry| it.axis == axis && it.name == name && it.folder.as_deref() == folder;
        if let Some(index) = self.entries.iter().position(is_it) {
            return Some(index as u16);
        }
        // More important series get a higher limit, so that junk names cannot crowd them out.
        let limit = match meaning.role {
            _ if axis == Axis::Seconds => usize::MAX,
            Role::Loss if name == "loss" && folder.is_none() => 170,
            Role::Loss | Role::Score if meaning.is_plain && !has_digit(name) => 160,
            Role::Loss | Role::Score | Role::GradNorm => 128,
            _ => 96,
        };
        if self.entries.len() >= limit {
            return None;
        }
        self.entries.push(Entry {
            name: name.to_owned(),
            folder: folder.map(str::to_owned),
            meaning,
            axis,
            points: 0,
            step: 0,
            latest: Number(f64::NAN),
        });
        Some((self.entries.len() - 1) as u16)
    }

    pub fn plot(&mut self, series: u16, step: i64, value: f64) {
        let entry = self.entry(series);
        entry.points += 1;
        entry.step = step;
        self.points.push(Point { series, step, value });
    }

    /// How many points have been added since the last `take_points`.
    pub fn points_added(&self) -> usize {
        self.points.len()
    }

    pub fn take_points(&mut self) -> Vec<Point> {
        std::mem::take(&mut self.points)
    }

    pub fn list(&self) -> Vec<Series> {
        let describe = |entry: &Entry| Series {
            name: self.shown_name(entry),
            axis: entry.axis,
            is_superseded: entry.folder.is_none()
                && entry.axis != Axis::Seconds
                && self.namesakes(entry).any(|other| other.folder.is_some()),
        };
        let mut list: Vec<Series> = self.entries.iter().map(describe).collect();
        // A name that the program chose may equal one that we generated, such as `loss_by_epoch`.
        let mut taken = HashSet::new();
        for series in list.iter_mut().filter(|series| !series.is_superseded) {
            while !taken.insert(series.name.clone()) {
                series.name.push_str("_2");
            }
        }
        list
    }

    fn namesakes<'a>(&'a self, entry: &'a Entry) -> impl Iterator<Item = &'a Entry> {
        self.entries.iter().filter(move |other| {
            !std::ptr::eq(*other, entry) && other.name.eq_ignore_ascii_case(&entry.name)
        })
    }

    /// The series' name, with a folder or a suffix such as `_by_epoch` if the name is not unique.
    fn shown_name(&self, entry: &Entry) -> String {
        let name = &entry.name;
        if let Some(folder) = &entry.folder {
            let mut others = self.namesakes(entry).filter_map(|it| it.folder.as_deref()).peekable();
            if others.peek().is_none() {
                let is_taken = self.namesakes(entry).any(|other| other.axis == Axis::Seconds);
                return if is_taken { format!("{name}_by_step") } else { name.clone() };
            }
            let is_enough = others.all(|other| last_part(other) != last_part(folder));
            return format!("{}/{name}", if is_enough { last_part(folder) } else { folder });
        }
        let order =
            |axis| [Axis::Seconds, Axis::Step, Axis::Epoch].iter().position(|it| *it == axis);
        let order = |axis| order(axis).unwrap_or(usize::MAX);
        let mut printed = self.namesakes(entry).filter(|other| other.folder.is_none());
        if !printed.any(|other| order(other.axis) < order(entry.axis)) {
            return name.clone();
        }
        match entry.axis {
            Axis::Step => format!("{name}_by_step"),
            Axis::Epoch => format!("{name}_by_epoch"),
            Axis::Count | Axis::Seconds => format!("{name}_by_count"),
        }
    }

    /// The latest values of the metrics that say most about how the run is going.
    pub fn most_telling(&self) -> Vec<Latest> {
        let mut entries: Vec<&Entry> = Vec::new();
        for entry in self.entries.iter().filter(|entry| rank(entry).is_some()) {
            match entries.iter_mut().find(|other| is_same_metric(entry, other)) {
                Some(other) if is_fresher(entry, other) => *other = entry,
                Some(_) => {}
                None => entries.push(entry),
            }
        }
        entries.sort_by_key(|it| {
            (rank(it), it.meaning.split.min(Split::Train), !it.meaning.is_plain, Reverse(it.points))
        });
        // Put the best metric of each top rank first, so that many scores do not hide the losses.
        let (mut leading, mut others) = (Vec::<&Entry>::new(), Vec::new());
        for entry in entries {
            let is_first = leading.last().is_none_or(|last| rank(last) != rank(entry));
            if is_first && rank(entry) <= Some(3) {
                leading.push(entry)
            } else {
                others.push(entry)
            }
        }
        let latest = |entry: &Entry| Latest { name: self.shown_name(entry), value: entry.latest };
        leading.into_iter().chain(others).take(MOST_TELLING).map(latest).collect()
    }
}

fn has_digit(name: &str) -> bool {
    name.bytes().any(|byte| byte.is_ascii_digit())
}

pub fn last_part(folder: &str) -> &str {
    folder.trim_end_matches('/').rsplit('/').next().unwrap_or(folder)
}

/// A series' rank in a summary, where 0 is the most informative. `None` if it is not shown there.
fn rank(entry: &Entry) -> Option<u8> {
    let is_held_out = entry.meaning.split.is_held_out();
    match entry.meaning.role {
        _ if entry.axis == Axis::Seconds => None,
        Role::Score if is_held_out => Some(0),
        Role::Loss if is_held_out => Some(1),
        Role::Loss => Some(2),
        Role::Score => Some(3),
        Role::Best | Role::Vague => Some(4),
        Role::Other => Some(5),
        Role::GradNorm | Role::LearningRate => Some(6),
        _ => None,
    }
}

/// Whether a printed series and a log file's series are the same metric: Trainer's printed `loss`
/// is `train/loss` in its event file, and `eval_loss` is `eval/loss`.
fn is_same_metric(one: &Entry, other: &Entry) -> bool {
    fn letters(entry: &Entry) -> impl Iterator<Item = u8> {
        let name = entry.name.strip_prefix("train/").unwrap_or(&entry.name);
        name.bytes().filter(u8::is_ascii_alphanumeric).map(|byte| byte.to_ascii_lowercase())
    }
    one.folder.is_some() != other.folder.is_some() && letters(one).eq(letters(other))
}

/// Whether to show `one` rather than `other`, where one is printed and one is from a log file. The
/// file has more digits, so it wins unless late flushing has left it behind the printed series.
fn is_fresher(one: &Entry, other: &Entry) -> bool {
    let is_ahead = |printed: &Entry, file: &Entry| {
        printed.axis == Axis::Step && printed.step > file.step.saturating_add(1)
    };
    if one.folder.is_none() { is_ahead(one, other) } else { !is_ahead(other, one) }
}
