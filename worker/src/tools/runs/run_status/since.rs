//! Parses the `since` argument of `colab_run_status`.

use base::time::{self, Timestamp};
use base::{Error, Result};

/// Parses an ISO time, which is UTC unless it has an offset, or a span before now such as `12h`.
pub fn since(text: &str) -> Result<Timestamp> {
    let text = text.trim();
    let forms = ["", "Z", "T00:00Z"].map(|end| format!("{text}{end}"));
    let time = forms.iter().find_map(|form| form.parse().ok());
    let ago = || Some(time::now().as_millisecond().saturating_sub((span(text)? * 1000.0) as i64));
    time.or_else(|| ago().map(time::from_millis)).ok_or_else(|| {
        let wanted = "a time like 2030-01-31T22:00Z or 2030-01-31, or a span like 90m, 12h or 2d";
        Error::invalid(format!("`since` must be {wanted}")).with("argument", "since")
    })
}

/// Parses a span such as `12h`, `1h30m` or `1.5 days ago` into seconds. The jiff crate's parser is
/// not used, as it rejects fractional days.
fn span(text: &str) -> Option<f64> {
    let text = text.to_ascii_lowercase();
    let mut rest = text.trim_end_matches("ago").trim();
    let mut seconds = None;
    while !rest.is_empty() {
        let (number, after) = rest.split_at(rest.find(|it: char| it.is_ascii_alphabetic())?);
        let (unit, after) =
            after.split_at(after.find(|it: char| !it.is_ascii_alphabetic()).unwrap_or(after.len()));
        let unit = match unit {
            "s" | "sec" | "second" | "seconds" => 1.0,
            "m" | "min" | "minute" | "minutes" => 60.0,
            "h" | "hr" | "hour" | "hours" => 3600.0,
            "d" | "day" | "days" => 86_400.0,
            "w" | "week" | "weeks" => 604_800.0,
            _ => return None,
        };
        let number = number.trim().parse::<f64>().ok().filter(|number| *number >= 0.0)?;
        (seconds, rest) = (Some(seconds.unwrap_or(0.0) + number * unit), after);
    }
    seconds
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn since_is_a_time_or_a_span() {
        for (text, time) in [
            ("2030-01-31T22:00:05+02:00", "2030-01-31T20:00:05Z"),
            ("2030-01-31 22:00", "2030-01-31T22:00:00Z"),
            ("2030-01-31", "2030-01-31T00:00:00Z"),
        ] {
            assert_eq!(since(text).unwrap().to_string(), time);
        }
        let spans = ["12h", "1h 30m", "1.5 Days ago", "0s"].map(span);
        assert_eq!(spans, [43_200.0, 5400.0, 129_600.0, 0.0].map(Some));
        for bad in ["", "12", "h", "-1h", "3 months", "yesterday", "1h 5", "2030-13-01", "1é"] {
            assert!(since(bad).is_err(), "{bad}");
        }
    }
}
