//! What can be told from a job's `argv` without running it.

/// Programs that take a Python script after options of their own.
const LAUNCHERS: [&str; 6] = ["accelerate", "deepspeed", "mpirun", "srun", "torchrun", "uv"];

/// The file that the command runs, if that is certain and its path is relative.
pub fn script(argv: &[String]) -> Option<&str> {
    let (program, arguments) = argv.split_first()?;
    let name = file_name(program);
    let is_python = name
        .strip_prefix("python")
        .is_some_and(|version| version.chars().all(|it| it.is_ascii_digit() || it == '.'));
    let script = if is_python {
        first_operand(arguments, "cm", "WX")?
    } else if matches!(name, "bash" | "sh" | "zsh") {
        // A shell also searches PATH, so only a `.sh` name is assumed to be the project's script.
        first_operand(arguments, "cs", "oO").filter(|it| it.ends_with(".sh"))?
    } else if LAUNCHERS.contains(&name) {
        launched_script(arguments)?
    } else if program.contains('/') {
        program
    } else {
        return None;
    };
    let is_elsewhere = script.starts_with(['/', '~']) || script.contains(':') || script == "-";
    (!is_elsewhere).then_some(script)
}

/// The first argument that is not an option. `instead` has the option letters that replace a
/// script, such as `-c`; one of those gives `None`. `with_value` has the letters that take a value.
fn first_operand<'a>(arguments: &'a [String], instead: &str, with_value: &str) -> Option<&'a str> {
    let mut words = arguments.iter();
    while let Some(word) = words.next() {
        let Some(letters) = word.strip_prefix('-').filter(|it| !it.is_empty()) else {
            return Some(word);
        };
        if letters.starts_with('-') {
            continue;
        }
        match letters
            .char_indices()
            .find(|(_, it)| instead.contains(*it) || with_value.contains(*it))
        {
            Some((_, letter)) if instead.contains(letter) => return None,
            Some((at, _)) if at + 1 == letters.len() => drop(words.next()),
            _ => {}
        }
    }
    None
}

fn launched_script(arguments: &[String]) -> Option<&str> {
    let mut previous = "";
    for word in arguments {
        let moves = ["--directory", "--chdir"].iter().any(|option| word.starts_with(option));
        if moves || matches!(word.as_str(), "-m" | "--module" | "-c") {
            return None;
        }
        if word.ends_with(".py") && !word.starts_with('-') {
            // A `.py` file after an option may be that option's value, such as a config file.
            let is_certain =
                !previous.starts_with('-') || previous.contains('=') || previous == "--script";
            return is_certain.then_some(word);
        }
        previous = word;
    }
    None
}

pub fn runs_uv(argv: &[String]) -> bool {
    argv.first().is_some_and(|program| program == "uv")
}

/// The options of `uv run` that choose what is installed.
pub fn uv_selection(argv: &[String]) -> Vec<String> {
    let mut selection = Vec::new();
    let mut words = argv.iter().skip(2).filter(|_| runs_uv(argv));
    while let Some(word) = words.next() {
        if word == "--extra" || word == "--group" {
            selection.extend(words.next().map(|value| format!("{word}={value}")));
        } else if word == "--all-extras"
            || word.starts_with("--extra=")
            || word.starts_with("--group=")
        {
            selection.push(word.clone());
        } else if word == "python" || word.ends_with(".py") {
            break;
        }
    }
    selection
}

/// Rewrites `uv run SCRIPT` as `python SCRIPT`, which uses the job's environment. For a PEP 723
/// script, uv would make its own environment and install every dependency again.
pub fn without_uv_run(argv: &[String], script: &str) -> Vec<String> {
    let words: Vec<&str> = argv.iter().map(String::as_str).collect();
    match words[..] {
        ["uv", "run", "--script", ref rest @ ..] | ["uv", "run", ref rest @ ..]
            if rest.first().is_some_and(|first| first.trim_start_matches("./") == script) =>
        {
            ["python"].iter().chain(rest).map(|word| (*word).to_owned()).collect()
        }
        _ => argv.to_vec(),
    }
}

fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn words(command: &str) -> Vec<String> {
        command.split(' ').map(str::to_owned).collect()
    }

    #[test]
    fn a_script_is_named_only_where_it_is_certain() {
        for (command, expected) in [
            ("python train.py --config a.py", Some("train.py")),
            ("python3.12 -u -X faulthandler -Wignore tools/train.py", Some("tools/train.py")),
            ("python -um pkg a.py", None),
            ("python -Sc pass", None),
            ("python /opt/train.py", None),
            ("bash -eo pipefail train.sh", Some("train.sh")),
            ("sh -c ./train.sh", None),
            ("./train.sh 1", Some("./train.sh")),
            ("torchrun --nproc_per_node 2 train.py", Some("train.py")),
            ("torchrun -m pkg a.py", None),
            ("uv run tool --config made.py", None),
            ("uv run https://example.org/a.py", None),
            ("uv run python train.py", Some("train.py")),
            ("make train.py", None),
        ] {
            assert_eq!(script(&words(command)), expected, "{command}");
        }
    }

    #[test]
    fn only_uvs_own_options_choose_what_is_installed() {
        let argv = words("uv run --extra gpu --group=train a.py --group b");
        assert_eq!(uv_selection(&argv), ["--extra=gpu", "--group=train"]);
        assert!(uv_selection(&words("python a.py --extra gpu")).is_empty());
    }
}
