//! The public error codes, each with a hint about what to do next.

macro_rules! codes {
    ($([$topic:literal] $($variant:ident = $name:literal: $hint:literal,)*)*) => {
        /// What went wrong, in the terms that a caller would act on.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
        pub enum Code {
            $($(#[serde(rename = $name)] $variant,)*)*
        }

        impl Code {
            pub const ALL: &[Code] = &[$($(Code::$variant,)*)*];
            /// The codes, under the titles of their topics in docs/errors.md.
            pub const TOPICS: &[(&str, &[Code])] = &[$(($topic, &[$(Code::$variant,)*]),)*];

            pub fn as_str(self) -> &'static str {
                match self { $($(Code::$variant => $name,)*)* }
            }

            /// The default hint for errors with this code.
            pub fn hint(self) -> &'static str {
                match self { $($(Code::$variant => $hint,)*)* }
            }
        }
    };
}

codes! {
    ["The caller's input"]
    InvalidArgument = "invalid_argument": "Correct the argument and call again.",
    InvalidSetting = "invalid_setting": "Correct the variable in the server's environment, then restart the client.",
    InvalidNotebook = "invalid_notebook": "Repair the file at the place named; it was left as it is.",
    UnknownTool = "unknown_tool": "List the tools to see their names.",
    PathOutsideRoot = "path_outside_root": "Use a path inside /content, the runtime's root.",
    PathNotFound = "path_not_found": "Check the path, or create it first.",
    LocalPathNotAllowed = "local_path_not_allowed": "Use another local path, or list its folder in COLAB_MCP_LOCAL_ROOTS and restart the client.",
    SecretNotAvailable = "secret_not_available": "Set the variable in the server's environment and list its name in COLAB_MCP_SECRETS.",
    RequestIdConflict = "request_id_conflict": "Use a new request_id for different work.",

    ["Notebooks"]
    CellNotFound = "cell_not_found": "colab_notebook_read lists the cells; nothing was changed.",
    SourceConflict = "source_conflict": "Make the edit again from the cell's current source; nothing was changed.",
    PatchMismatch = "patch_mismatch": "Give an `old` that occurs exactly once in the cell; nothing was changed.",
    NotebookChanged = "notebook_changed": "Another program keeps writing the file; call again once it has finished.",
    NotPaused = "notebook_not_paused": "colab_paused_notebooks lists what can be resumed.",
    CheckpointMissing = "checkpoint_not_available": "Put the files back as the earlier job left them, or start without resume_from.",
    CheckpointConflict = "checkpoint_conflict": "Use another checkpoint_name for a different loop.",

    ["This machine"]
    StoreUnreadable = "store_unreadable": "Restore the file, with any -wal file beside it, or move it aside; then colab_reconcile lists the runtimes that are still alive.",
    StoreLocked = "store_locked": "Let the process that has locked the store finish, or end it; then call again. colab_stop with force=true releases a runtime even while it is locked.",
    LocalIo = "local_io_failed": "Check the path, its permissions and the free disk space.",
    CallTimedOut = "call_timed_out": "What was asked for may still happen. Check its effect, then call again.",
    Internal = "internal_error": "This is a fault in colab-mcp. Its log has more; colab_connector can reload a mended build.",

    ["Sign-in"]
    NotSignedIn = "not_signed_in": "Run `colab-mcp auth` in a terminal, then call again.",
    SignInRevoked = "sign_in_revoked": "Run `colab-mcp auth` in a terminal to sign in again.",
    SignInFailed = "sign_in_failed": "Run `colab-mcp auth` again.",
    OauthClientMissing = "oauth_client_missing": "Install Google's Colab CLI (`uv tool install google-colab-cli`), or set COLAB_MCP_OAUTH_CONFIG to the JSON file of a desktop OAuth client.",
    AccountMismatch = "account_mismatch": "Sign in to the account that started this session; it stays tracked until then.",

    ["Providers"]
    ProviderNotEnabled = "provider_not_enabled": "List the provider in COLAB_MCP_PROVIDERS, then restart the client.",
    ProviderUnreachable = "provider_unreachable": "Check the network and call again; nothing was forgotten.",
    ProviderReplyInvalid = "provider_reply_invalid": "Call again; if it persists, check for a proxy or login page in the way.",
    RateLimited = "rate_limited": "Wait a little, then call again.",
    NotSupported = "not_supported": "Leave the option out, or use a provider that has it.",
    NotEntitled = "accelerator_not_entitled": "Pick hardware that colab_capacity lists as eligible, or give a fallback list.",
    TooManyRuntimes = "too_many_runtimes": "Stop a runtime or attach to one; colab_capacity lists them.",
    QuotaSpent = "quota_spent": "Use gpu=\"CPU\", wait for the quota to refill, or add compute units.",
    NoStock = "no_stock": "Call again later, or give a fallback list of other accelerators.",
    AccountBlocked = "account_blocked": "Open Colab in a browser to see why; no call from here can help.",
    AllocationUnknown = "allocation_outcome_unknown": "Call colab_start again; a runtime from the unanswered request is found and used or released.",
    LaunchFailed = "runtime_launch_failed": "Mend the cause in the message, then call colab_start again.",
    ReleaseFailed = "release_failed_runtime_held": "The runtime is still tracked and may bill; call colab_stop again.",
    SlurmRefused = "slurm_refused": "Mend the `slurm` options; colab_capacity lists the partitions.",
    SshFailed = "ssh_failed": "Make `ssh HOST true` work with no prompt, then call again; nothing was forgotten.",
    JupyterTokenRefused = "jupyter_token_refused": "Call colab_start again with the server's current token.",
    JupyterLoginPage = "jupyter_login_page": "Use a URL that takes a token; on a hub, your own server's URL with an API token.",
    JupyterTunnelDown = "jupyter_tunnel_down": "Start the server or its tunnel again, and give colab_start the new `url`.",
    JupyterNotFound = "jupyter_not_found": "Give the URL that the Jupyter server printed when it started.",
    CertificateRefused = "certificate_refused": "Add the server's certificate authority to the system's, or name it in SSL_CERT_FILE.",

    ["Sessions"]
    SessionNotFound = "session_not_found": "colab_sessions lists the tracked sessions; colab_start makes one.",
    SessionAmbiguous = "session_ambiguous": "Name one of them in `session`.",
    SessionExists = "session_exists": "Use that session, stop it, or pick another name.",
    SessionNotReady = "session_not_ready": "Repeat colab_start with the same arguments to wait for it.",
    SetupFailed = "setup_failed": "Mend the command and call colab_start again; colab_run_output has its whole log.",
    AssignmentGone = "assignment_no_longer_exists": "Start a new runtime with colab_start; output that was copied home is still readable.",
    AssignmentLookupTimedOut = "assignment_lookup_timed_out": "Call again; the runtime may well be alive.",
    AllocationLeaseLost = "allocation_lease_lost": "The runtime is gone; start a new one with colab_start.",
    AllocationLeaseChanged = "allocation_lease_changed": "List the sessions with colab_sessions.",
    RuntimeReplaced = "runtime_replaced": "Its files and variables are gone: colab_stop the session, then colab_start a new one.",
    LeaseStale = "operation_lease_stale": "Get a new lease from colab_allocation_probe, or leave lease_token out.",
    LeaseExpired = "operation_lease_expired": "Get a new lease from colab_allocation_probe, or leave lease_token out.",
    LeaseMissing = "operation_lease_missing": "Get a new lease from colab_allocation_probe, or leave lease_token out.",
    UnsavedFiles = "unsaved_files": "The runtime still bills. Call colab_stop with keep=[globs] to save only those files, keep=[\"**\"] for all or keep=[] for none. Unanswered, it is released after the hold time, with what fits saved.",
    DriveNotFlushed = "drive_not_flushed": "The runtime still bills. Call colab_stop again, or with force=true to release it though Drive may lack the latest writes.",
    LogsNotHome = "export_failed_runtime_held": "Call colab_stop again, or with force=true to release the runtime without them.",

    ["Work on a runtime"]
    NotSubmitted = "kernel_connection_failed_request_not_submitted": "Nothing ran. Call again.",
    OutcomeUnknown = "request_submission_outcome_unknown_response_lost": "Check with colab_run_status before you repeat it.",
    KernelUnreachable = "kernel_unreachable": "Use a Jupyter server whose kernels run as one user on one machine, as each must read the others' connection files.",
    KernelRestarted = "kernel_restarted": "Nothing ran. Call again to run on a fresh kernel, and rebuild the variables first.",
    KernelNeeded = "kernel_not_started": "Nothing ran. Call again.",
    KernelNotFound = "kernel_not_found": "colab_kernel action=list names the kernels.",
    KernelBusy = "kernel_busy": "Wait for the run that holds it, or end that with colab_run_cancel.",
    RuntimeIo = "runtime_io_failed": "Check the runtime's disk with colab_inspect.",
    RunNotFound = "run_not_found": "colab_run_status with no id lists the runs.",
    ProcessNotFinished = "process_not_finished": "Wait for it with colab_run_status, then call again.",

    ["Files"]
    SyncConflict = "sync_conflict": "Compare the versions (colab_files reads the runtime's); then repeat with overwrite=true, and `include` to name the files.",
    EmptySelection = "empty_selection": "Check the folder and the patterns; nothing was changed.",
    TransferLimit = "transfer_limit_exceeded": "Raise the argument that the message names, or select less with `include` or `exclude`; nothing was changed.",
    TransferFailed = "transfer_failed_staging_preserved": "Repeat the call to resume it, or give its `staging_path` to colab_transfer_cleanup.",
    WebrtcFailed = "webrtc_failed": "What was staged is kept: repeat the call, with transport=\"kernel\" if this network allows no peer channel.",
    TransferCancelled = "transfer_cancelled": "Repeat the call to resume it.",
    TransferIncomplete = "transfer_incomplete": "Stop what is writing to those files, or mend their names or permissions; then call again.",
    DestinationExists = "destination_exists": "Move it aside or use another local path; overwrite=true replaces a file.",
    DiskFull = "disk_full": "Free some space and repeat the call; no file was replaced.",
    RuntimeReplyInvalid = "runtime_reply_invalid": "Nothing was published. Code on the runtime may have tampered with the agent; use a new runtime.",
}

impl std::fmt::Display for Code {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(self.as_str())
    }
}

/// Errors are stored, so a code may come from a newer worker. An unknown code becomes `Internal`.
impl<'de> serde::Deserialize<'de> for Code {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let name = String::deserialize(deserializer)?;
        Ok(Self::ALL.iter().copied().find(|code| code.as_str() == name).unwrap_or(Self::Internal))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_code_from_a_newer_worker_can_still_be_read() {
        let codes: [Code; 2] = serde_json::from_str(r#"["no_stock", "yet_to_come"]"#).unwrap();
        assert_eq!(codes, [Code::NoStock, Code::Internal]);
    }
}
