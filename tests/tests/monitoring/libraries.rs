//! Our series against the real libraries' own records. `scripts/check-training` runs these.

use std::fs;

use colab_mcp_tests::{ACCOUNT, Session, StandIn, Value, World, checkout, json, text};

use super::{Row, kinds, points, series};

/// How a library shows a value.
#[derive(Clone, Copy)]
enum Digits {
    Significant(usize),
    /// Keras has four decimals, in scientific notation below a thousandth.
    Keras,
    Decimals(usize),
    /// Log files hold the whole `f32`.
    Float32,
}

#[derive(Clone, Copy, Debug)]
enum Way {
    Process,
    Cell,
}

struct Lab {
    session: Session,
}

/// One finished run of a program in tests/projects/curves.
struct Trial {
    what: String,
    reply: Value,
    ours: Vec<Row>,
    /// The library's own record, as rows that each have a `step`.
    theirs: Vec<Value>,
}

impl Digits {
    fn round(self, value: f64) -> f64 {
        let shown = match self {
            Self::Significant(count) => format!("{value:.*e}", count - 1),
            Self::Keras if value.abs() < 1e-3 => format!("{value:.4e}"),
            Self::Keras => format!("{value:.4}"),
            Self::Decimals(count) => format!("{value:.count$}"),
            Self::Float32 => (value as f32).to_string(),
        };
        shown.parse().unwrap()
    }
}

impl Lab {
    fn with(packages: &[&str]) -> Self {
        let world = World::facing(&StandIn::start_with_image("training"));
        world.sign_in(ACCOUNT);
        let session = Session::start(world);
        for entry in fs::read_dir(checkout().join("tests/projects/curves")).unwrap().flatten() {
            if entry.path().is_file() {
                fs::copy(entry.path(), session.path("").join(entry.file_name())).unwrap();
            }
        }
        if !packages.is_empty() {
            let wheels = checkout().join("target/python/training-wheels");
            let pip = ["pip", "install", "--no-index", "--find-links", wheels.to_str().unwrap()];
            let argv = [&pip, packages].concat();
            let installed =
                session.client.call("colab_run_command", json!({"argv": argv, "timeout": 110}));
            assert_eq!(installed["exit_code"], 0, "{installed}");
        }
        Self { session }
    }

    fn run(&self, way: Way, command: &str) -> Trial {
        let (client, what) = (&self.session.client, format!("{command}, as a {way:?}"));
        let run = match way {
            Way::Cell => self.session.begin(&format!("%run {command}")),
            Way::Process => {
                let argv: Vec<&str> = ["python"].into_iter().chain(command.split(' ')).collect();
                text(&client.call("colab_process_start", json!({"argv": argv}))["process_id"])
            }
        };
        // An alert ends the first wait.
        self.session.finished(&run);
        let reply = self.session.finished(&run);
        assert_eq!(reply["status"], "succeeded", "{what}: {reply}");
        let record = self.session.read("record.json").replace("NaN", "null");
        let (ours, theirs) =
            (points(&self.session.world, client, &run), serde_json::from_str(&record).unwrap());
        Trial { what, reply, ours, theirs }
    }
}

impl Trial {
    fn record(&self, name: &str, digits: Digits) -> Vec<(i64, f64)> {
        let point =
            |row: &Value| Some((row["step"].as_f64()? as i64, digits.round(row[name].as_f64()?)));
        let record: Vec<_> = self.theirs.iter().filter_map(point).collect();
        assert!(!record.is_empty(), "{}: its record has no {name}", self.what);
        record
    }

    /// Asserts that our series `name` has exactly the points that the record has under `recorded`.
    #[track_caller]
    fn assert_equal(&self, name: &str, recorded: &str, digits: Digits) {
        let mut ours = series(&self.ours, name);
        if let Digits::Float32 = digits {
            ours.iter_mut().for_each(|(_, value)| *value = digits.round(*value));
        }
        assert_eq!(ours, self.record(recorded, digits), "{name} of {}", self.what);
        assert_eq!(kinds(&self.reply), [""; 0], "{}", self.what);
    }
}

#[test]
#[ignore = "needs PyTorch: run scripts/check-training"]
fn trainers_series_equal_its_log_history_and_its_hidden_nan_is_found() {
    let lab = Lab::with(&[]);
    for command in ["with_trainer.py", "with_trainer.py no-bar"] {
        let trial = lab.run(Way::Process, command);
        for name in ["loss", "grad_norm", "eval_loss", "eval_accuracy"] {
            if command.ends_with("no-bar") {
                // Without its bar, Trainer prints no step.
                let values = |points: Vec<(i64, f64)>| points.into_iter().map(|point| point.1);
                let record = trial.record(name, Digits::Significant(4));
                assert!(
                    values(series(&trial.ours, name)).eq(values(record)),
                    "{name}: {:?}",
                    trial.ours
                );
            } else {
                trial.assert_equal(name, name, Digits::Significant(4));
            }
        }
    }
    let trial = lab.run(Way::Process, "with_trainer.py tensorboard");
    trial.assert_equal("train/loss", "loss", Digits::Float32);
    trial.assert_equal("eval/accuracy", "eval_accuracy", Digits::Float32);
    assert_eq!(trial.reply["progress"], json!({"step": 60, "total": 60}));

    // In a kernel, Trainer draws a table that has a row for each evaluation.
    let trial = lab.run(Way::Cell, "with_trainer.py");
    trial.assert_equal("eval_loss", "eval_loss", Digits::Decimals(6));
    assert_eq!(kinds(&lab.run(Way::Process, "with_trainer.py nan").reply), ["nan"]);
    assert_eq!(kinds(&lab.run(Way::Cell, "with_trainer.py nan").reply), ["nan"]);
}

#[test]
#[ignore = "needs PyTorch: run scripts/check-training"]
fn lightnings_and_keras_series_equal_their_records() {
    let lab = Lab::with(&["lightning", "keras"]);
    for (way, option) in [(Way::Process, "tqdm"), (Way::Process, "rich"), (Way::Cell, "tqdm")] {
        let trial = lab.run(way, &format!("with_lightning.py {option}"));
        for name in ["train_loss", "val_loss", "test_loss"] {
            trial.assert_equal(name, name, Digits::Float32);
        }
    }
    for (way, option) in [(Way::Process, "bar"), (Way::Process, "lines"), (Way::Cell, "bar")] {
        let trial = lab.run(way, &format!("with_keras.py {option}"));
        for name in ["loss", "accuracy", "val_loss", "val_accuracy"] {
            trial.assert_equal(name, name, Digits::Keras);
        }
    }
}

#[test]
#[ignore = "needs PyTorch: run scripts/check-training"]
fn tqdms_and_tensorboards_series_equal_their_records() {
    let lab = Lab::with(&[]);
    for (way, option) in [(Way::Process, "plain"), (Way::Process, "nested"), (Way::Cell, "plain")] {
        let trial = lab.run(way, &format!("with_tqdm.py {option}"));
        // A bar is redrawn by the clock, so its count can lag behind the value that it shows.
        let values =
            |points: Vec<(i64, f64)>| points.into_iter().map(|point| point.1).collect::<Vec<_>>();
        let record = values(trial.record("loss", Digits::Significant(3)));
        assert_eq!(values(series(&trial.ours, "loss")), record, "{}", trial.what);
    }
    for way in [Way::Process, Way::Cell] {
        let trial = lab.run(way, "with_tensorboard.py");
        trial.assert_equal("Loss/train", "Loss/train", Digits::Float32);
    }
}
