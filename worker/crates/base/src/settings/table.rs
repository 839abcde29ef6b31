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
    /// The variable's name without [`super::PREFIX`].
    pub name: &'static str,
    /// The default, parsed as if the user had set it. Empty if there is none.
    pub default: &'static str,
    /// The description, in Markdown with links relative to `docs/`.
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
    STATE_DIR = "~/.config/colab-mcp": "The folder that holds the store, runs' output, the sign-in and local runtimes",
    PROVIDERS = "colab": "The [providers](providers.md) that tools may use, separated by commas. The first is the default. The command line's `--provider` may name any provider",
    WAIT_SECONDS = "50": "Seconds that a call with no `timeout` waits, from 0.1 to 21600. Some clients give up at 60",
    SECRETS = "": "Names of the server's environment variables that calls may [pass to a runtime](runs.md#secrets), separated by commas",
    LOG_LEVEL = "INFO": "`DEBUG`, `INFO`, `WARNING` or `ERROR`. Logs are JSON lines on stderr, with `timestamp`, `level`, `logger`, `event` and any `exception`",
    HOT_RELOAD = "on": "Whether [reloads](self-repair.md) are allowed. Any value but `on`, `1`, `true` or `yes` turns them off",
    HOT_RELOAD_ROOT = "": "The source checkout that a reload builds the new worker from",

    ["Keeping runtimes"]
    KEEPALIVE = "execute": "How [keep-alive](colab.md#keep-alive) works. `execute` pings, and also executes on the control kernel while work runs. `ping` only pings",
    KEEPALIVE_SECONDS = "60": "Seconds between keep-alive pings",
    IDLE_MINUTES = "": "The default of [`idle_minutes`](sessions.md#when-a-runtime-expires); 0 is never. Unset, it is 60 on Colab runtimes that we allocated, and never elsewhere",
    DETACH = "on": "Whether to start a [detached keepalive](sessions.md#with-the-client-closed), which looks after work once the client closes: `on` or `off`",
    MAX_RUNTIMES = "2": "The most runtimes that [jobs](jobs.md) may hold at once",
    JOB_HOLD_MINUTES = "30": "Minutes that a job, a failing export or a stop keeps a runtime whose results could not be downloaded",

    ["Watching runs"]
    STALL_MINUTES = "15": "Minutes without a sign of life or progress after which a run is [`stalled`](monitoring.md#alerts); 0 is never",
    NOTIFY_URL = "": "A webhook, such as Slack's or an ntfy topic, that gets [a POST](waking.md#notices) when a job or a long run ends, or a run raises an alert. It is treated as a secret",

    ["Files and output"]
    LOCAL_ROOTS = "": "The only [local folders](security.md#local-files) that tools may use, separated as in `PATH`",
    SAVE_DIR = "colab_results": "Where downloads and results go, unless a call names a place",
    RESCUE_GB = "20": "The most gigabytes of [unsaved files](sessions.md#unsaved-files) that a job or an unattended release downloads without being asked for them by name",
    EXPORT_POLL_SECONDS = "5": "Seconds before a failed export is first retried",
    PROXY_DOWNLOAD_LANES = "4": "How many HTTP ranges a download from Colab fetches in parallel",
    KEEP_OUTPUT_DAYS = "30": "A run's output is [pruned](runs.md#pruning) this many days after the run ends; 0 is never",
    KEEP_OUTPUT_GB = "10": "The oldest output is pruned while finished runs' output totals more than this many gigabytes; 0 is never",

    ["Other providers"]
    PYTHON = "": "The Python interpreter for the `local` and `slurm` providers. It must have jupyter_server 2 and ipykernel, and nothing is then installed",

    ["WebRTC"]
    WEBRTC_ICE_SERVERS = r#"[{"urls": "stun:stun.l.google.com:19302"}]"#: "The [STUN and TURN servers](webrtc.md#servers), as JSON",
    WEBRTC_LANES = "1": "How many WebRTC connections a transfer uses in parallel",
};
