//! The values that Slurm's options may have, whether they come from a caller or from the settings.

use std::ops::RangeInclusive;
use std::time::Duration;

const LONGEST_WORD: usize = 200;

pub const CPUS: RangeInclusive<usize> = 1..=4096;
/// The allowed memory per node. To Slurm, 0 means all that the node has.
pub const MEM_MB: RangeInclusive<usize> = 0..=100_000_000;
pub const NODES: RangeInclusive<usize> = 1..=4096;
pub const WORD: &str = "up to 200 letters, digits and `_ . , : / + @ = -`, not led by `-`";
pub const TIME: &str = "a time from a minute to a year: MINUTES, H:MM:SS or D-H:MM:SS";

/// Whether the text is safe to pass as a name, both to a program that parses options and to
/// `module`, whose output the shell evaluates.
pub fn is_word(text: &str) -> bool {
    (1..=LONGEST_WORD).contains(&text.len())
        && !text.starts_with('-')
        && text.chars().all(|it| it.is_ascii_alphanumeric() || "_.,:/+@=-".contains(it))
}

/// Reads a time limit in any of sbatch's forms. Like Slurm, it rounds up to minutes.
pub fn walltime(text: &str) -> Option<Duration> {
    let number = |part: &str| match part.bytes().all(|byte| byte.is_ascii_digit()) {
        true => part.parse::<u32>().ok().map(u64::from),
        false => None,
    };
    let (days, clock) = match text.split_once('-') {
        Some((days, clock)) => (Some(number(days)?), clock),
        None => (None, text),
    };
    let parts: Vec<u64> = clock.split(':').map(number).collect::<Option<_>>()?;
    let units: &[u64] = match (days, parts.len()) {
        (_, 4..) => return None,
        (None, 1 | 2) => &[60, 1],
        _ => &[3600, 60, 1],
    };
    let seconds: u64 = parts.iter().zip(units).map(|(part, unit)| part * unit).sum();
    let minutes = days.unwrap_or(0) * 24 * 60 + seconds.div_ceil(60);
    (1..=365 * 24 * 60).contains(&minutes).then(|| Duration::from_secs(minutes * 60))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_limit_means_what_it_does_to_sbatch() {
        let minutes = |text| walltime(text).map(|limit| limit.as_secs() / 60);
        let forms = ["90", "4:30", "4:00:00", "1-2", "1-2:30", "1-0:00:01"];
        assert_eq!(forms.map(minutes), [90, 5, 240, 1560, 1590, 1441].map(Some));
        for bad in ["", "0", "4h", "-5", "+5", "1:2:3:4", "1-", "1--2", "366-0", "99999999999"] {
            assert_eq!(minutes(bad), None, "{bad}");
        }
    }
}
