//! The `SLURM_` settings, and the rules that they share with `colab_start`'s options.

use std::ops::RangeInclusive;
use std::time::Duration;

use super::{Variables, invalid};
use crate::Result;

const LONGEST_WORD: usize = 200;

#[derive(Clone, Debug)]
pub struct Slurm {
    /// An ssh destination. Unset, Slurm's commands run here.
    pub host: Option<String>,
    /// Our folder on the cluster, as given: a `~` in it is the home there.
    pub folder: Option<String>,
    pub partition: Option<String>,
    pub gres: Option<String>,
    pub cpus: u64,
    pub mem_mb: u64,
    pub time_limit: String,
    pub modules: Vec<String>,
    /// How long a job may run before its server listens.
    pub ready_seconds: usize,
}

impl Slurm {
    pub const CPUS: RangeInclusive<usize> = 1..=4096;
    /// To Slurm, 0 means all that the node has.
    pub const MEM_MB: RangeInclusive<usize> = 0..=100_000_000;
    pub const NODES: RangeInclusive<usize> = 1..=4096;
    pub const WORD: &str = "up to 200 letters, digits and `_ . , : / + @ = -`, not led by `-`";
    pub const TIME: &str = "a time from a minute to a year: MINUTES, H:MM:SS or D-H:MM:SS";

    pub(super) fn parse(variables: &Variables) -> Result<Self> {
        let check = |name: &str, text: String| match Self::is_word(&text) {
            true => Ok(text),
            false => Err(invalid(name, &text, Self::WORD)),
        };
        let word = |name: &str| variables.text(name).map(|text| check(name, text)).transpose();
        let modules = variables.list("SLURM_MODULES").into_iter();
        let time_limit = variables.value("SLURM_TIME");
        if Self::walltime(&time_limit).is_none() {
            return Err(invalid("SLURM_TIME", &time_limit, Self::TIME));
        }
        let folder = variables.text("SLURM_DIR");
        if let Some(folder) = folder.as_ref().filter(|folder| !folder.starts_with(['/', '~'])) {
            return Err(invalid("SLURM_DIR", folder, "a path that starts with / or ~"));
        }
        Ok(Self {
            host: word("SLURM_HOST")?,
            folder,
            partition: word("SLURM_PARTITION")?,
            gres: word("SLURM_GRES")?,
            cpus: variables.count("SLURM_CPUS", Self::CPUS)? as u64,
            mem_mb: variables.count("SLURM_MEM", Self::MEM_MB)? as u64,
            time_limit,
            ready_seconds: variables.count("SLURM_READY_SECONDS", 1..=3600)?,
            modules: modules.map(|name| check("SLURM_MODULES", name)).collect::<Result<_>>()?,
        })
    }

    /// Whether it can be taken for nothing but a name, by a program that parses
    /// options or by `module`, whose output the shell evaluates.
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
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_limit_means_what_it_does_to_sbatch() {
        let minutes = |text| Slurm::walltime(text).map(|limit| limit.as_secs() / 60);
        let forms = ["90", "4:30", "4:00:00", "1-2", "1-2:30", "1-0:00:01"];
        assert_eq!(forms.map(minutes), [90, 5, 240, 1560, 1590, 1441].map(Some));
        for bad in ["", "0", "4h", "-5", "+5", "1:2:3:4", "1-", "1--2", "366-0", "99999999999"] {
            assert_eq!(minutes(bad), None, "{bad}");
        }
    }

    #[test]
    fn a_bad_setting_is_named() {
        for (name, value) in [
            ("COLAB_MCP_SLURM_HOST", "-oProxyCommand=x"),
            ("COLAB_MCP_SLURM_MODULES", "$(x)"),
            ("COLAB_MCP_SLURM_MEM", "32G"),
            ("COLAB_MCP_SLURM_TIME", "4h"),
            ("COLAB_MCP_SLURM_DIR", "scratch"),
        ] {
            let lookup = |asked: &str| (asked == name).then(|| value.to_owned());
            let error = Slurm::parse(&Variables(&lookup)).unwrap_err();
            assert!(error.message().starts_with(&format!("{name} is `{value}`")), "{error}");
        }
    }
}
