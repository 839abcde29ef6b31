use fuzz::{Fuzz, Python};
use serde_json::{Value, json};

use super::partitions;

#[test]
fn any_listing_of_partitions_loses_no_node() {
    let seed = b"main*|up|infinite|3|64|256000+|(null)\ngpu|up|2-00:00:00|1|32|512|gpu:a100:4(S:0,1)\ngpu|up|2-00:00:00|2|32|512|gpu:a100:4(S:1)\n";
    let words = [
        "|",
        "(",
        ")",
        "+",
        "*",
        ",",
        "gpu|up|2-00:00:00|18446744073709551615|32|512|gpu:a100:4\n",
    ];
    Fuzz { seeds: &[seed], words: &words, cases: 1500, bytes_per_byte: 200 }.run(|input| {
        let listing = String::from_utf8_lossy(input);
        let nodes = |listing: &str| {
            let found = partitions::parse(listing).into_iter();
            found.map(|it| json!(it)["nodes"].as_u64().unwrap()).fold(0, u64::saturating_add)
        };
        assert_eq!(nodes(&listing), listing.lines().map(nodes).fold(0, u64::saturating_add));
        assert!(partitions::eligible(&partitions::parse(&listing)).contains(&"CPU".to_owned()));
        nodes(&listing) > 0
    });
}

#[test]
fn a_job_ends_only_on_slurms_own_word() {
    let seeds: [&[u8]; 4] = [
        b"other|6|FAILED|N/A|None\ncolab-mcp-k|7|RUNNING|1790000000|None\n",
        b"colab-mcp-k|7|PENDING|N/A|ReqNodeNotAvail, UnavailableNodes:n[1-2]\n",
        b"colab-mcp-k|CANCELLED by 1000\n",
        b"JobId=7 JobName=new name\n   JobState=RUNNING Reason=None\n   StdOut=/jobs/k/log\n   NodeAddr=10.0.0.1 Gres=gpu:a100:4(S:0)\n",
    ];
    let words = ["|", "=", "colab-mcp-k|", "TIMEOUT", "JobState=", "\x0c", "\u{85}", "9999999999"];
    let endings = ["FAIL", "CANCELLED", "TIMEOUT"];
    let mut python = Python::default();
    Fuzz { seeds: &seeds, words: &words, cases: 150, bytes_per_byte: 200 }.run(|input| {
        let said = python.call("slurm_says", json!([input]));
        let text = String::from_utf8_lossy(input);
        let row = text.split('\n').rev().find_map(|line| {
            let fields: Vec<&str> = line.splitn(5, '|').collect();
            (fields.len() == 5 && fields[0] == "colab-mcp-k").then(|| fields[2])
        });
        assert_eq!(said["row"]["state"].as_str(), row);
        if said["ended"].is_null() {
            let left = &said["runtime"]["seconds_left"];
            assert!(
                said["runtime"]["address"].is_string()
                    && (left.is_number() || *left == Value::Null)
            );
        } else {
            let is_anothers = row.is_none() && text.contains("JobName") && !text.contains('k');
            assert!(is_anothers || endings.iter().any(|it| text.contains(it)), "{said}");
        }
        true
    });
}
