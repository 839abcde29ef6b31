//! `colab-mcp clean`: lists or removes the files that jobs have left on persistent disks.

use std::process::ExitCode;
use std::time::Duration;

use base::{Result, Settings};
use indicatif::DecimalBytes;
use jobs::Leftover;

use super::person::{for_a_person, print};

const DAY: Duration = Duration::from_secs(24 * 3600);

#[derive(clap::Args)]
pub struct Args {
    /// Remove what is listed. Without this, nothing is changed
    #[arg(long, short)]
    yes: bool,
    /// Keep whatever was used in the last DAYS days
    #[arg(long, value_name = "DAYS", default_value_t = 0)]
    older_than: u32,
}

pub async fn run(args: Args, settings: &Settings) -> Result<ExitCode> {
    let disks = for_a_person(settings).jobs.clean(DAY * args.older_than, args.yes).await?;
    let (mut lines, mut freed, mut count, mut code) = (Vec::new(), 0, 0, ExitCode::SUCCESS);
    for disk in disks {
        let leftovers = match disk.leftovers {
            Ok(leftovers) => leftovers,
            Err(error) => {
                lines.push(format!("Not looked at: {}, as {}.", disk.owner, error.message()));
                code = ExitCode::FAILURE;
                continue;
            }
        };
        if !leftovers.is_empty() {
            lines.push(format!("On {}:", disk.owner));
        }
        for Leftover { kind, path, bytes, kept } in leftovers {
            let size = DecimalBytes(bytes).to_string();
            let line = format!("  {kind:<11}  {size:>10}  {path}");
            if let Some(why) = kept {
                lines.push(format!("{line}  (kept: {why})"));
            } else {
                lines.push(line);
                (freed, count) = (freed + bytes, count + 1);
            }
        }
    }
    let freed = DecimalBytes(freed);
    lines.push(match (count, args.yes) {
        (0, _) => "There is nothing to remove.".to_owned(),
        (_, true) => format!("Removed {count} of these, which held {freed}."),
        (_, false) => format!("With --yes, {count} of these are removed. They hold {freed}."),
    });
    print(&lines.join("\n")).map(|_| code)
}
