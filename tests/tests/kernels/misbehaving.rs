//! Each row of the manual's "Cells that misbehave", in several forms, on Colab's
//! ipykernel and on the newest. `hangs.rs` has how a death is told, and ends from outside.

use colab_mcp_tests::*;

use super::wait_for_output;

/// `arrive` closes its file itself, as Python swallows an interrupt that lands in a finalizer.
const SETUP: &str =
    "import asyncio, code, ctypes, getpass, io, multiprocessing, os, pdb, shutil, signal
import subprocess, sys, threading, time
kept, root, stdout = 1, os.getcwd(), sys.stdout
def arrive():
    with open(os.path.join(root, 'arrived'), 'w') as marker: marker.write('x')";

/// A cell, the status of its run, and words that the reply must have.
type Form = (&'static str, &'static str, &'static str);

const NO_INPUT: &str = "does not support input requests";
const SKIPPED: &str = "breakpoint() was skipped";

/// After each of these the kernel must still have its variables, and be able to print.
const SURVIVED: &[Form] = &[
    // Asks for input.
    ("input()", "failed", NO_INPUT),
    ("async def ask(): return input('name? ')\nawait ask()", "failed", NO_INPUT),
    ("getpass.getpass()", "failed", NO_INPUT),
    ("from getpass import getpass as ask\nask('key: ')", "failed", NO_INPUT),
    ("get_ipython().kernel._allow_stdin = True\ninput()", "failed", "EOFError"),
    ("print(repr(sys.stdin.readline()))", "succeeded", "''"),
    ("code.interact()", "failed", NO_INPUT),
    ("pdb.set_trace()\nx = 1", "failed", NO_INPUT),
    ("from IPython.core.debugger import set_trace\nset_trace()\nx = 1", "failed", NO_INPUT),
    ("pdb.run('1')", "failed", NO_INPUT),
    ("%debug", "failed", NO_INPUT),
    ("%%debug\nx = 1", "succeeded", NO_INPUT),
    ("%pdb on\n1 / 0", "failed", "ZeroDivisionError"),
    ("%pdb off", "succeeded", "OFF"),
    // Calls `breakpoint()`.
    ("breakpoint()", "succeeded", SKIPPED),
    ("def inner(): breakpoint(header='here')\ninner()", "succeeded", SKIPPED),
    // Runs a command that prompts.
    ("!read answer || echo no body | tr -d ' '", "succeeded", "nobody"),
    ("!read answer </dev/tty || echo no body | tr -d ' '", "succeeded", "nobody"),
    ("!{sys.executable} -c 'import getpass; getpass.getpass()'", "succeeded", "EOFError"),
    ("!!read answer || echo no body | tr -d ' '", "succeeded", "nobody"),
    ("%%bash\nread answer </dev/tty || echo no body | tr -d ' '", "succeeded", "nobody"),
    ("print('status', os.system('cat'))", "succeeded", "status 0"),
    ("subprocess.run(['cat'])", "succeeded", "returncode=0"),
    // Stops its own process.
    ("os.kill(os.getpid(), signal.SIGSTOP)", "succeeded", "was continued"),
    ("!kill -STOP {os.getpid()}", "succeeded", "was continued"),
    // Forks.
    ("child = os.fork()", "succeeded", ""),
    ("print('status', os.waitpid(child, 0)[1])", "succeeded", "status 0"),
    ("if os.fork() == 0: sys.exit(3)\nprint('status', os.wait()[1] >> 8)", "succeeded", "status 3"),
    ("if os.fork() == 0: 1 / 0\nprint('status', os.wait()[1] >> 8)", "succeeded", "status 1"),
    ("if os.fork() == 0: exit()\nelse: print('status', os.wait()[1])", "succeeded", "status 0"),
    (
        "with multiprocessing.get_context('fork').Pool(2) as pool: print(pool.map(abs, [-1, -2]))",
        "succeeded",
        "[1, 2]",
    ),
    // Closes or replaces its streams.
    ("sys.stdout.close(); print('still', 'open')", "succeeded", "still open"),
    ("with sys.stderr as stream: print('last', 'words', file=stream)", "succeeded", "last words"),
    ("with open('log', 'w') as sys.stdout: pass", "failed", "no_reply"),
    ("with open('log', 'w') as sys.stderr: pass", "failed", "no_reply"),
    ("sys.stdout = io.StringIO(); sys.stdout.close()", "succeeded", ""),
    ("sys.stdout = None", "succeeded", ""),
    ("del sys.stdout", "failed", ""),
    // Deletes the root folder.
    ("shutil.rmtree(root)", "succeeded", ""),
    ("!rm -rf {root}", "succeeded", ""),
    ("os.mkdir('inner'); os.chdir('inner'); shutil.rmtree(root)", "succeeded", ""),
    ("shutil.rmtree(root); os.mkdir(root)", "succeeded", ""),
    // Raises what would end a script.
    ("sys.exit(2)", "failed", "SystemExit"),
    ("exit(1)", "succeeded", "so the cell went on"),
    ("raise KeyboardInterrupt", "failed", "KeyboardInterrupt"),
];

/// These ask Colab's page for something.
const SURVIVED_ON_COLAB: &[Form] = &[
    (
        "from google.colab import auth, drive, files, output\noutput.eval_js('1')",
        "failed",
        "needs a browser",
    ),
    ("files.upload()", "failed", "needs a browser"),
    ("await asyncio.to_thread(output.eval_js, '1')", "failed", "needs a browser"),
    ("drive.mount('/content/drive')", "failed", "consent_url"),
    ("drive.mount('other', force_remount=True)", "failed", "consent_url"),
    ("auth.authenticate_user()", "failed", "consent_url"),
];

/// One cancel must end each of these, and leave the kernel as it was. A shell can lose a signal
/// while it starts a program, so `tail -f` both writes the marker and waits.
const INTERRUPTED: &[&str] = &[
    "try: arrive(); time.sleep(6000)\nexcept KeyboardInterrupt: pass",
    "heard = []; signal.signal(signal.SIGINT, lambda *_: heard.append(1)); arrive()
while not heard: time.sleep(0.01)",
    "!echo x > ready; tail -f ready > arrived",
    "!!echo x > ready; tail -f ready > arrived",
    "%%bash\necho x > ready; tail -f ready > arrived",
    "os.system('echo x > ready; tail -f ready > arrived')",
    "subprocess.run('echo x > ready; tail -f ready > arrived', shell=True)",
    "arrive(); await asyncio.sleep(6000)",
    "arrive(); threading.Event().wait()",
];

/// Only a cancel with `force` ends these.
const DEAF: &[&str] = &[
    "signal.signal(signal.SIGINT, signal.SIG_IGN); arrive(); time.sleep(6000)",
    "while True:\n    try: arrive(); time.sleep(6000)\n    except BaseException: pass",
];

/// Each of these ends its kernel, with this `cause`.
const FATAL: &[(&str, &str)] = &[
    ("exit()", "kernel_exited"),
    ("def leave(): quit()\nleave(); 1 / 0", "kernel_exited"),
    ("get_ipython().kernel.do_shutdown(True)", "kernel_exited"),
    ("os.abort()", "kernel_died"),
    ("!kill {os.getpid()}; sleep 1", "kernel_died"),
    ("os.execv('/bin/sleep', ['sleep', '6000'])", "kernel_died"),
];

/// Gathers every form that went wrong, so that one run shows them all.
struct Trial {
    session: Session,
    faults: Vec<String>,
}

impl Trial {
    fn start(world: World) -> Self {
        let session = Session::start(world);
        session.execute(SETUP);
        Self { session, faults: Vec::new() }
    }

    fn run(&self, code: &str) -> Value {
        self.session.client.call("colab_execute", json!({"code": code, "timeout": 100}))
    }

    fn check(&mut self, is_well: bool, code: &str, reply: &Value) {
        if !is_well {
            eprintln!("{code:?} gave {reply}");
            self.faults.push(code.to_owned());
        }
    }

    fn cancel(&self, run: &str, force: bool, seconds: f64) -> Value {
        let arguments = json!({"run_id": run, "force": force, "timeout": seconds});
        self.session.client.call("colab_run_cancel", arguments)
    }

    fn begin(&self, code: &str) -> String {
        let _ = std::fs::remove_file(self.session.path("arrived"));
        let run = self.session.begin(code);
        self.session.wait_at_gate();
        run
    }

    fn check_kernel_is_well(&mut self, code: &str) {
        let probe =
            "print(kept, os.getcwd() == root, flush=True); print('on stderr', file=sys.stderr)";
        let after = self.run(probe);
        if !printed(&after).contains("1 True\n") || !printed(&after).contains("on stderr\n") {
            self.check(false, &format!("the cell after {code}"), &after);
            super::kernel(&self.session, "restart");
            self.session.execute(SETUP);
        }
    }

    fn check_kernel_is_new(&mut self, code: &str) {
        let after = self.run(&format!("print('kept' in dir())\n{SETUP}"));
        self.check(printed(&after) == "False\n", code, &after);
    }

    fn survives(&mut self, forms: &[Form]) {
        for (code, status, words) in forms {
            let reply = self.run(code);
            let is_well = reply["status"] == *status && reply.to_string().contains(words);
            self.check(is_well, code, &reply);
            self.check_kernel_is_well(code);
        }
    }

    fn is_interrupted(&mut self) {
        for code in INTERRUPTED {
            let reply = self.cancel(&self.begin(code), false, 60.0);
            self.check(reply["status"] == "cancelled", code, &reply);
            self.check_kernel_is_well(code);
        }
        for code in DEAF {
            let run = self.begin(code);
            let ignored = self.cancel(&run, false, 0.5);
            self.check(ignored["status"] == "running", code, &ignored);
            let forced = self.cancel(&run, true, 60.0);
            self.check(forced["status"] == "cancelled", code, &forced);
            self.check_kernel_is_new(code);
        }
    }

    /// Leaves a callback that blocks the kernel once the cell is over.
    fn is_blocked(&mut self) {
        let block = "def block(): arrive(); time.sleep(6000)
async def task(): await asyncio.sleep(1); block()";
        for leave in
            ["asyncio.get_running_loop().call_later(1, block)", "asyncio.ensure_future(task())"]
        {
            self.begin(&format!("{block}\nleft = {leave}"));
            let next = json!({"run_id": self.session.begin("print('its', 'turn')")});
            eventually("the next run names the remedy", || {
                let status = self.session.client.call("colab_run_status", next.clone());
                status["message"].to_string().contains("interrupt or restart")
            });
            super::kernel(&self.session, "restart");
            self.check_kernel_is_new(leave);
        }
    }

    fn ends_its_kernel(&mut self) {
        for (code, cause) in FATAL {
            let reply = self.run(code);
            self.check(reply["cause"] == *cause, code, &reply);
            self.check_kernel_is_new(code);
        }
    }

    fn try_the_rows_of_every_kernel(&mut self) {
        self.survives(SURVIVED);
        self.is_interrupted();
        self.is_blocked();
        self.ends_its_kernel();
    }

    fn finish(self) {
        assert!(self.faults.is_empty(), "these went wrong: {:#?}", self.faults);
    }
}

#[test]
fn cells_that_misbehave_on_colabs_kernel() {
    let mut trial = Trial::start(World::colab());
    trial.survives(SURVIVED_ON_COLAB);

    let stubborn = "!trap '' INT; echo deaf; exec sleep 6000";
    let run = trial.session.begin(stubborn);
    wait_for_output(&trial.session, &run, "deaf");
    for (status, seconds) in [("running", 2.0), ("cancelled", 60.0)] {
        let reply = trial.cancel(&run, false, seconds);
        trial.check(reply["status"] == status, stubborn, &reply);
    }
    trial.check_kernel_is_well(stubborn);

    trial.try_the_rows_of_every_kernel();
    trial.finish();
}

#[test]
fn cells_that_misbehave_on_the_current_kernel() {
    let mut trial = Trial::start(World::local());
    trial.try_the_rows_of_every_kernel();
    trial.finish();
}
