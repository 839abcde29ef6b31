//! `colab-mcp auth`: the terminal's side of signing in to Google.

use std::process::{Command, Stdio};
use std::sync::Arc;

use base::{Code, Error, Result, Settings};
use providers::auth::{self, Account, SignIn};

#[derive(clap::Args)]
#[command(args_conflicts_with_subcommands = true)]
pub struct Args {
    #[command(subcommand)]
    action: Option<Action>,
    /// Print the sign-in link without opening a browser, to use it on another machine
    #[arg(long)]
    no_browser: bool,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Check with Google that the sign-in is still valid, and show its account
    Status,
    /// Switch to the account that a shared credentials file (another program's, or one named by a
    /// setting) is now signed in to
    Accept,
    /// Delete the saved sign-in, and stop using other programs' sign-ins
    Logout,
}

pub async fn run(args: Args, settings: Arc<Settings>) -> Result<()> {
    match args.action {
        None => sign_in(&settings, !args.no_browser).await,
        Some(Action::Status) => auth::status(&settings).await.map(|account| show(&account)),
        Some(Action::Accept) => auth::accept(&settings).await.map(|account| show(&account)),
        Some(Action::Logout) => sign_out(&settings),
    }
}

pub async fn sign_in(settings: &Settings, use_browser: bool) -> Result<()> {
    let sign_in = SignIn::begin(settings).await?;
    println!("Using the OAuth client in {}.", sign_in.client_file().display());
    println!("Open this link to sign in to Google:\n\n{}\n", sign_in.link());
    println!("A browser on another machine ends at a localhost page that does not load.");
    println!("Paste that page's address here and press Enter.");
    if use_browser {
        open_in_browser(sign_in.link().as_str());
    }
    show(&sign_in.finish(settings, pasted_line()).await?);
    if let Some(setting) = auth::overriding_setting(settings) {
        println!("This sign-in is not used while {setting} is set.");
    }
    Ok(())
}

fn sign_out(settings: &Settings) -> Result<()> {
    let theirs = auth::sign_out(settings)?;
    if let Some(setting) = auth::overriding_setting(settings)
        && auth::signed_in(settings)
    {
        let message =
            format!("still signed in through {setting}, whose file is not ours to delete");
        return Err(Error::new(Code::InvalidSetting, message)
            .with_hint("Unset it here and in your MCP client's configuration."));
    }
    println!("Signed out. Runtimes that are running stay allocated.");
    for file in theirs {
        println!("Another program's sign-in in {} is left there, unused.", file.display());
    }
    Ok(())
}

pub fn show(account: &Account) {
    println!("Signed in as {}.", account.owner.label);
    println!("Credentials: {} ({})", account.file.display(), account.origin.describe());
}

/// Reads the first non-blank line from stdin. If stdin ends first it never returns, as the
/// browser's redirect may still complete the sign-in.
async fn pasted_line() -> String {
    let (sender, line) = tokio::sync::oneshot::channel();
    // Read on a plain thread: Tokio's stdin would delay our exit until Enter is pressed.
    std::thread::spawn(move || {
        let mut lines = std::io::stdin().lines().map_while(Result::ok);
        lines.find(|line| !line.trim().is_empty()).map(|line| sender.send(line))
    });
    match line.await {
        Ok(line) => line,
        Err(_) => std::future::pending().await,
    }
}

/// Tries to open a browser. Failures are ignored, as the link has also been printed.
fn open_in_browser(link: &str) {
    let variable = |name| std::env::var_os(name).filter(|value| !value.is_empty());
    let mut command = if let Some(browser) = variable("BROWSER") {
        Command::new(browser)
    } else if cfg!(windows) {
        // Avoid `cmd /c start`, as cmd would split the link at each `&`.
        let mut handler = Command::new("rundll32");
        handler.arg("url.dll,FileProtocolHandler");
        handler
    } else if cfg!(target_os = "macos") {
        Command::new("open")
    } else if variable("DISPLAY").or(variable("WAYLAND_DISPLAY")).is_some() {
        Command::new("xdg-open")
    } else {
        return;
    };
    command.arg(link).stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
    if let Err(cause) = base::process::detach(&mut command).spawn() {
        tracing::debug!(%cause, "cannot open a browser");
    }
}
