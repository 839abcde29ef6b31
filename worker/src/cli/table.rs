//! Lays out rows of text in columns.

/// The rows under their titles, or `None` if there are no rows.
pub fn table<const N: usize>(titles: [&str; N], mut rows: Vec<[String; N]>) -> Option<String> {
    if rows.is_empty() {
        return None;
    }
    rows.insert(0, titles.map(str::to_owned));
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max();
    let widths: Vec<usize> = (0..N).filter_map(width).collect();
    let line = |row: &[String; N]| {
        let cells = row.iter().zip(&widths).map(|(cell, width)| format!("{cell:width$}  "));
        format!("{}\n", cells.collect::<String>().trim_end())
    };
    Some(rows.iter().map(line).collect())
}
