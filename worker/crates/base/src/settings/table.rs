//! Every setting, the supervisor's included. The parser takes its defaults from here, and
//! docs/settings.md is made from it.

pub struct Setting {
    /// Without [`super::PREFIX`].
    pub name: &'static str,
    /// Parsed as if it had been given. Empty if there is none.
    pub default: &'static str,
    /// Markdown, with links from `docs/`.
    pub meaning: &'static str,
}

macro_rules! settings {
    ($([$topic:literal] $($name:ident = $default:literal: $meaning:literal,)*)*) => {
        /// The settings, under the titles of their topics.
        pub const TOPICS: &[(&str, &[Setting])] = &[$(($topic, &[
            $(Setting { name: stringify!($name), default: $default, meaning: $meaning },)*
        ]),)*];
    };
}

settings! {
    ["The server"]
    STATE_DIR = "~/.config/colab-mcp": "Holds the store, output, sign-in and local runtimes",
    PROVIDERS = "colab": "The [providers](providers.md) that tools may use, with commas between them and the default first. A person's `--provider` needs no listing",
    WAIT_SECONDS = "50": "How long a call with no `timeout` waits, from 0.1 to 21600. Some clients give up at 60",
    SECRETS = "": "Names of the server's variables that calls may [pass on](runs.md#secrets), with commas between them",
    LOG_LEVEL = "INFO": "`DEBUG`, `INFO`, `WARNING` or `ERROR`. Logs are JSON lines on stderr, with `timestamp`, `level`, `logger`, `event` and any `exception`",
    HOT_RELOAD = "on": "Anything but `on`, `1`, `true` or `yes` refuses every [reload](self-repair.md)",
    HOT_RELOAD_ROOT = "": "The checkout that a reload builds",

    ["Colab"]
    AUTH = "oauth2": "`adc` uses only [application default credentials](sign-in.md#sign-ins-that-you-already-have)",
    CREDENTIALS = "": "A Google authorized-user JSON file, used in place of any other sign-in",
    OAUTH_CONFIG = "": "The JSON file of an [OAuth client](sign-in.md#the-oauth-client)",
    COLAB_URL = "https://colab.research.google.com": "Colab's control plane",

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
    JUPYTER_URL = "": "The default server of the [`jupyter` provider](jupyter.md), and the only one that is given secrets",
    JUPYTER_TOKEN = "": "That server's token",

    ["Slurm"]
    SLURM_HOST = "": "An [ssh](slurm.md#through-ssh) alias of a login node. Unset, Slurm's commands run here",
    SLURM_DIR = "": "Our folder on the cluster. Unset, `slurm` in the state directory, or through ssh `~/.colab-mcp`",
    SLURM_PARTITION = "": "The default of the [option](slurm.md#options) `partition`. Unset, the cluster's",
    SLURM_GRES = "": "The default of `gres`. Unset, none",
    SLURM_CPUS = "4": "The default of `cpus`",
    SLURM_MEM = "32000": "The default of `mem_mb`",
    SLURM_TIME = "4:00:00": "The default of `time_limit`",
    SLURM_MODULES = "": "The default of `modules`, with commas between them",
    SLURM_READY_SECONDS = "120": "A job that has run this long and has no server is cancelled",

    ["WebRTC"]
    WEBRTC_ICE_SERVERS = r#"[{"urls": "stun:stun.l.google.com:19302"}]"#: "The [STUN and TURN servers](webrtc.md#servers), as JSON",
    WEBRTC_LANES = "1": "Connections that share a transfer",
    WEBRTC_MIN_BYTES = "4194304": "Accepted, and without effect: `auto` never picks WebRTC",
}

pub fn all() -> impl Iterator<Item = &'static Setting> {
    TOPICS.iter().flat_map(|(_, settings)| *settings)
}
