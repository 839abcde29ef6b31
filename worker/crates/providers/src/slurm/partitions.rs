//! Reads what `sinfo` says of a cluster's partitions.

use model::Accelerator;
use serde::Serialize;

/// A group of identical nodes in one partition.
#[derive(Debug, PartialEq, Serialize)]
pub struct Partition {
    partition: String,
    available: bool,
    max_time: String,
    nodes: u64,
    cpus_per_node: u64,
    memory_mb_per_node: u64,
    gres: Option<String>,
    default_partition: bool,
}

/// Parses `sinfo` lines in the format `%P|%a|%l|%D|%c|%m|%G`, and skips any other line.
pub fn parse(listing: &str) -> Vec<Partition> {
    let mut merged: Vec<(Partition, u64)> = Vec::new();
    for (kind, nodes) in listing.lines().filter_map(row) {
        match merged.iter_mut().find(|(known, _)| *known == kind) {
            Some((_, count)) => *count = count.saturating_add(nodes),
            None => merged.push((kind, nodes)),
        }
    }
    merged.into_iter().map(|(kind, nodes)| Partition { nodes, ..kind }).collect()
}

fn row(line: &str) -> Option<(Partition, u64)> {
    let fields: Vec<&str> = line.split('|').map(str::trim).collect();
    let [name, state, max_time, nodes, cpus, memory, gres] = fields[..] else { return None };
    let number = |text: &str| text.trim_end_matches('+').parse().ok();
    // Drop the parts in parentheses, which hold `null` or the CPU sockets that a device is near.
    let gres: String = gres.split(['(', ')']).step_by(2).collect();
    let kind = Partition {
        partition: name.trim_end_matches('*').to_owned(),
        available: state == "up",
        max_time: max_time.to_owned(),
        nodes: 0,
        cpus_per_node: number(cpus)?,
        memory_mb_per_node: number(memory)?,
        gres: Some(gres).filter(|gres| !gres.is_empty()),
        default_partition: name.ends_with('*'),
    };
    Some((kind, number(nodes)?))
}

/// The values of the tools' `gpu` argument that some available partition can provide.
pub fn eligible(partitions: &[Partition]) -> Vec<String> {
    let up = partitions.iter().filter(|it| it.available);
    let items: Vec<&str> =
        up.filter_map(|it| it.gres.as_deref()).flat_map(|it| it.split(',')).collect();
    let is_there = |name: &&str| {
        let prefix = format!("gpu:{}:", name.to_ascii_lowercase());
        *name == "CPU" || items.iter().any(|item| item.starts_with(&prefix))
    };
    Accelerator::names().filter(is_there).map(str::to_owned).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn like_nodes_merge_and_sockets_are_dropped() {
        let partitions = parse(
            "a warning\n\
             main*|up|infinite|3|64|256000+|(null)\n\
             gpu|up|2-00:00:00|1|32|512000|gpu:a100:4(S:0,1),mps:400(S:0)\n\
             gpu|up|2-00:00:00|2|32|512000|gpu:a100:4(S:0-1),mps:400(S:1)\n\
             old|down|1:00:00|1|8|64000|gpu:t4:1\n",
        );
        let rows = partitions
            .iter()
            .map(|it| json!([it.partition, it.nodes, it.gres, it.default_partition]));
        let expected = json!([
            ["main", 3, null, true],
            ["gpu", 3, "gpu:a100:4,mps:400", false],
            ["old", 1, "gpu:t4:1", false],
        ]);
        assert_eq!(rows.collect::<serde_json::Value>(), expected);
        assert_eq!(eligible(&partitions), ["CPU", "A100"]);
    }
}
