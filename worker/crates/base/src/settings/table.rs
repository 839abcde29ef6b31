//! The general settings, the supervisor's included. Each provider has a table of its own. The
//! parser takes its defaults from the tables, and docs/settings.md is made from them.

use serde::Serialize;

#[derive(Serialize)]
pub struct Topic {
    pub title: &'static str,
    pub settings: &'static [Setting],
}

#[derive(Serialize)]
pub struct Setting {
    /// Without [`super::PREFIX`].
    pub name: &'static str,
    /// Parsed as if it had been given. Empty if there is none.
    pub default: &'static str,
    /// Markdown, with links from `docs/`.
    pub meaning: &'static str,
}

/// Makes a `&[Topic]` from titles in brackets, each followed by `NAME = "default": "meaning",` rows.
#[macro_export]
macro_rules! settings_table {
    ($([$title:literal] $($name:ident = $default:literal: $meaning:literal,)*)*) => {
        &[$($crate::settings::Topic {
            title: $title,
            settings: &[$($crate::settings::Setting {
                name: stringify!($name),
                default: $default,
                meaning: $meaning,
            },)*],
        },)*]
    };
}

pub const TOPICS: &[Topic] = settings_table! {
    ["The server"]
    STATE_DIR = "~/.config/colab-mcp": "Holds the store, output, sign-in and local runtimes",
    PROVIDERS = "colab": "The [providers](providers.md) that tools may use, with commas between them and the default first. A person's `--provider` needs no listing",
    WAIT_SECONDS = "50": "How long a call with no `timeout` waits, from 0.1 to 21600. Some clients give up at 60",
    SECRETS = "": "Names of the server's variables that calls may [pass on](runs.md#secrets), with commas between them",
    LOG_LEVEL = "INFO": "`DEBUG`, `INFO`, `WARNING` or `ERROR`. Logs are JSON lines on stderr, with `timestamp`, `level`, `logger`, `event` and any `exception`",
    HOT_RELOAD = "on": "Anything but `on`, `1`, `true` or `yes` refuses every [reload](self-repair.md)",
    HOT_RELOAD_ROOT = "": "The checkout that a reload builds",

    ["Keeping runtimes"]
    KEEPALIVE = "execute": "`ping` leaves out [keep-alive](colab.md#keep-alive)'s executions",
    KEEPALIVE_SECONDS = "60": "The time between pings",
    IDLE_MINUTES = "": "The default of [`idle_minutes`](sessions.md#when-a-runtime-expires); 0 is never. Unset, it is 60 on Colab runtimes that we allocated, and never elsewhere",
    DETACH = "on": "`off` starts no [detached keepalive](sessions.md#with-the-client-closed)",
    MAX_RUNTIMES = "2": "Runtimes that [jobs](jobs.md) may hold at once",
    JOB_HOLD_MINUTES = "30": "How long a job, a failing export or a stop keeps a runtime whose results are not home",

    ["Files and output"]
    LOCAL_ROOTS = "": "The only [local folders](security.md#local-files) that tools may use, separated as in `PATH`",
    SAVE_DIR = "colab_results": "Where downloads and results go, unless a call names a place",
    RESCUE_GB = "20": "The most that a job or an unattended release [brings home](sessions.md#unsaved-files) without its having been named",
    EXPORT_POLL_SECONDS = "5": "The pause after an export's first failure",
    PROXY_DOWNLOAD_LANES = "4": "HTTP ranges fetched at once from Colab",
    KEEP_OUTPUT_DAYS = "30": "A run's output is [pruned](runs.md#pruning) so long after its end; 0 is never",
    KEEP_OUTPUT_GB = "10": "The oldest output is pruned while that of all finished runs is larger; 0 is never",

    ["Other providers"]
    PYTHON = "": "For `local` and `slurm`: an interpreter that has jupyter_server 2 and ipykernel, so that nothing is installed",

    ["WebRTC"]
    WEBRTC_ICE_SERVERS = r#"[{"urls": "stun:stun.l.google.com:19302"}]"#: "The [STUN and TURN servers](webrtc.md#servers), as JSON",
    WEBRTC_LANES = "1": "Connections that share a transfer",
};
