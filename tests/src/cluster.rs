//! A real Slurm cluster and a real sshd, on a network of their own.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::network::Network;
use crate::process::{self, SIGKILL};
use crate::{World, checkout, eventually, python, skip};

/// Two nodes, `n1` and `n2`, each with 8 CPUs and 64,000 MB; `n2` has two fake
/// A100s. The partitions are `cpu` (both nodes, the default), `gpu` (`n2`) and
/// `urgent`, whose jobs preempt those of the others.
pub struct Cluster<'w>(&'w World);

impl World {
    /// The `slurm` provider, on the login node of a cluster of its own. On
    /// `None` the test returns; the skip has been reported.
    pub fn slurm() -> Option<Self> {
        let world = Self::on(Some(network()?));
        world.set("COLAB_MCP_PROVIDERS", "slurm").set("COLAB_MCP_PYTHON", python("current"));
        world.set("SLURM_CONF", world.cluster().folder().join("slurm.conf"));
        world.cluster().script("slurm");
        Some(world)
    }

    /// The same from a laptop, where `login` is an ssh alias and Slurm's commands find no cluster.
    pub fn slurm_over_ssh() -> Option<Self> {
        let world = Self::slurm()?;
        world.cluster().start_sshd();
        world.unset("SLURM_CONF").set("COLAB_MCP_SLURM_HOST", "login");
        Some(world)
    }

    pub fn cluster(&self) -> Cluster<'_> {
        Cluster(self)
    }
}

fn network() -> Option<Network> {
    let check = Command::new(checkout().join("scripts/setup-cluster")).arg("--check").status();
    let made = match check.expect("cannot run scripts/setup-cluster").success() {
        true => Network::new().map_err(|cause| format!("a cluster needs root: {cause}")),
        false => Err("Slurm or sshd is missing; run `scripts/setup-cluster`".to_owned()),
    };
    made.map_err(|reason| skip(&reason)).ok()
}

impl Cluster<'_> {
    /// Holds the configuration and the daemons' logs.
    pub fn folder(&self) -> PathBuf {
        self.0.root().join("cluster")
    }

    /// Runs one of Slurm's commands, past any [`Self::wrap`], and returns what it printed.
    #[track_caller]
    pub fn run(&self, argv: &[&str]) -> String {
        let mut command = self.0.command(Path::new("/usr/bin").join(argv[0]));
        finish(command.args(&argv[1..]).env("SLURM_CONF", self.folder().join("slurm.conf")))
    }

    /// The ids of our jobs that are in one of these states, such as `all` or `pending,running`.
    pub fn jobs(&self, states: &str) -> Vec<String> {
        let rows = self.run(&["squeue", "-h", "-t", states, "-S", "i", "-o", "%i %j"]);
        let rows = rows.lines().filter_map(|row| row.split_once(' '));
        rows.filter(|(_, name)| name.starts_with("colab-mcp")).map(|(id, _)| id.into()).collect()
    }

    /// The id of our one running job.
    #[track_caller]
    pub fn job(&self) -> String {
        let [job] = self.jobs("running").try_into().expect("not exactly one running job");
        job
    }

    /// Brings a job's time limit forward to now. Slurm looks at limits every 30 s.
    pub fn hit_walltime(&self, job: &str) {
        self.run(&["scontrol", "update", &format!("JobId={job}"), "EndTime=now+1"]);
    }

    /// Fills both nodes with a job of `partition`, and returns its id once it runs.
    pub fn fill(&self, partition: &str) -> String {
        let whole = ["sbatch", "--parsable", "-N2", "-c8", "-o/dev/null", "--wrap=sleep 3600"];
        let job = self.run(&[&whole[..], &["-p", partition]].concat()).trim().to_owned();
        eventually("the cluster is full", || {
            self.run(&["squeue", "-h", "-j", &job, "-o", "%T"]).trim() == "RUNNING"
        });
        job
    }

    /// Puts this shell script in the place of a command, on the login node.
    /// It finds the real one in `$real`.
    pub fn wrap(&self, command: &str, script: &str) {
        let staged = self.folder().join("wrapper");
        fs::write(&staged, format!("#!/bin/sh\nreal=/usr/bin/{command}\n{script}\n")).unwrap();
        // Copied by another process: a file that a thread of ours had open for writing may be busy.
        finish(self.0.command("install").arg(staged).arg(self.wrapper(command)));
    }

    pub fn restore(&self, command: &str) {
        fs::remove_file(self.wrapper(command)).unwrap();
    }

    fn wrapper(&self, command: &str) -> PathBuf {
        self.0.root().join("bin").join(command)
    }

    /// The user's ssh configuration, which may be added to.
    pub fn ssh_config(&self) -> PathBuf {
        self.folder().join("ssh_config")
    }

    /// The user's home on the login node, when it is reached through ssh.
    pub fn remote_home(&self) -> PathBuf {
        self.folder().join("home")
    }

    pub fn start_sshd(&self) {
        self.script("sshd");
    }

    /// Cuts every ssh connection, and takes no new one until [`Self::start_sshd`].
    pub fn stop_sshd(&self) {
        eventually("sshd has ended", || {
            let mut daemons = self.0.processes();
            daemons.retain(|process| process.command.starts_with("sshd"));
            daemons.iter().for_each(|process| process::signal(process.pid, SIGKILL));
            daemons.is_empty()
        });
    }

    fn script(&self, part: &str) {
        let mut command = self.0.command(checkout().join("tests/cluster/start"));
        finish(command.arg(part).arg(self.folder()).arg(self.0.root().join("bin")));
    }
}

#[track_caller]
fn finish(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|cause| panic!("{command:?}: {cause}"));
    let said = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{:?} failed: {said}", command.get_program());
    String::from_utf8_lossy(&output.stdout).into_owned()
}
