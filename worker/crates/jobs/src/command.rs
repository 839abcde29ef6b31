//! What can be told from a job's `argv` without running it.

/// Programs that take a Python script after options of their own.
const LAUNCHERS: [&str; 6] = ["accelerate", "deepspeed", "mpirun", "srun", "torchrun", "uv"];
/// The options of `uv run` that choose what is installed, and that `uv sync` takes too.
const UV_SELECTING: &str = "--extra --all-extras --no-extra --group --all-groups --no-group \
    --only-group --no-default-groups --no-dev --only-dev --package --all-packages";
/// The options of `uv run` that take a value, which must not be mistaken for the program.
const UV_WITH_VALUE: &str = "--extra --no-extra --group --no-group --only-group --package \
    -w --with --with-editable --with-requirements --no-editable-package --env-file \
    -p --python --python-platform --python-preference --project --directory --config-file \
    --index --default-index -i --index-url --extra-index-url -f --find-links --index-strategy \
    --keyring-provider --allow-insecure-host -P --upgrade-package --upgrade-group --resolution \
    --prerelease --prerelease-package --fork-strategy --exclude-newer --exclude-newer-package \
    --no-sources-package --reinstall-package --link-mode -C --config-setting --config-settings \
    --config-settings-package --no-build-isolation-package --no-build-package \
    --no-binary-package --cache-dir --refresh-package --color";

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

/// The options of `uv run` that choose what is installed, each as one word. Those after the
/// program's name are the program's own.
pub fn uv_selection(argv: &[String]) -> Vec<String> {
    let is_in = |list: &str, name: &str| list.split(' ').any(|option| option == name);
    let (mut selection, mut has_seen_run) = (Vec::new(), false);
    let mut words = argv.iter().skip(1).filter(|_| runs_uv(argv));
    while let Some(word) = words.next() {
        if word == "run" && !has_seen_run {
            has_seen_run = true;
            continue;
        }
        if word == "--" || !word.starts_with('-') {
            break;
        }
        let value = if is_in(UV_WITH_VALUE, word) { words.next() } else { None };
        if is_in(UV_SELECTING, word.split('=').next().unwrap_or_default()) {
            selection.push(value.map_or_else(|| word.clone(), |value| format!("{word}={value}")));
        }
    }
    selection
}

/// The requirements and constraints files that an installer's arguments name by a relative path.
pub fn requirement_lists(arguments: &[String]) -> Vec<&str> {
    let names_list = |option: &str| {
        matches!(option.trim_end_matches('s'), "-r" | "-c" | "--requirement" | "--constraint")
    };
    let (mut lists, mut previous) = (Vec::new(), "");
    for word in arguments {
        match word.split_once('=') {
            _ if names_list(previous) => lists.push(word.as_str()),
            Some((option, path)) if names_list(option) => lists.push(path),
            _ => {}
        }
        previous = word;
    }
    lists.retain(|path| !path.starts_with(['/', '~']) && !path.contains(':'));
    lists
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
        for (command, expected) in [
            ("python a.py --extra gpu", ""),
            ("uv run train --group ablation", ""),
            ("uv run -m pkg.train --group a", ""),
            ("uv run -- --group a", ""),
            ("uv tool run --group a", ""),
            ("uv -q run -p 3.12 --with a.py --extra gpu train --extra b", "--extra=gpu"),
            ("uv run --package trainer --all-groups train.py", "--package=trainer --all-groups"),
        ] {
            assert_eq!(uv_selection(&words(command)).join(" "), expected, "{command}");
        }
    }
}
