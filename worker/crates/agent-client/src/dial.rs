//! Opens a connection to a session's agent, getting a token and a control kernel if need be.

use std::time::Duration;

use base::{Code, Error, Result, time};
use jupyter::Client;
use model::{MachineInfo, Phase, Run, Session, SessionId, usable};

use crate::SessionRecords;
use crate::connection::{Attached, Connection, url};

const RENEW_EARLY: Duration = Duration::from_secs(300);
const LOOK_FOR_A_MOVE: Duration = Duration::from_millis(250);

#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    Work,
    /// Ending our work on a runtime that stays up. Only this purpose may connect to such a runtime
    /// while its session is stopping.
    Leave,
}

/// Connects with the session's stored token and control kernel, and changes nothing in the store.
pub async fn as_stored(session: &Session) -> Result<Connection> {
    let connection = connect(session).await.map_err(unreachable)?;
    Ok(establish(connection, session).await?.0)
}

/// Attaches the agent. A proxy may hang up on our custom message type, so if the socket closes
/// meanwhile, this reconnects and uses a Jupyter comm. That also works if the network was at fault.
async fn establish(connection: Connection, session: &Session) -> Result<(Connection, Attached)> {
    let attached = connection.establish(session).await;
    if !connection.was_hung_up_on() {
        return Ok((connection, attached?));
    }
    let connection = connect(session).await.map_err(unreachable)?;
    let attached = connection.establish_by_comm(session).await?;
    Ok((connection, attached))
}

/// Connects, renewing the token and replacing the control kernel if need be.
pub async fn dial(
    sessions: &SessionRecords,
    id: &SessionId,
    purpose: Purpose,
) -> Result<Connection> {
    loop {
        let session = usable(sessions.get(id)?)?;
        // Watch for a new URL while connecting, as a borrowed server's dead tunnel may hang.
        let is_borrowed = session.ownership.is_borrowed();
        tokio::select! {
            dialled = dial_once(sessions, session.clone(), purpose) => {
                // Retry if the URL has changed, as callers queued behind this try would share its
                // error.
                if dialled.is_ok() || !is_borrowed || !has_moved(sessions, &session)? {
                    return dialled;
                }
            }
            moved = moved(sessions, &session), if is_borrowed => moved?,
        }
    }
}

fn has_moved(sessions: &SessionRecords, from: &Session) -> Result<bool> {
    Ok(url(&sessions.get(&from.id)?) != url(from))
}

async fn moved(sessions: &SessionRecords, from: &Session) -> Result<()> {
    while !has_moved(sessions, from)? {
        tokio::time::sleep(LOOK_FOR_A_MOVE).await;
    }
    Ok(())
}

async fn dial_once(
    sessions: &SessionRecords,
    mut session: Session,
    purpose: Purpose,
) -> Result<Connection> {
    let id = &session.id.clone();
    // Refuse to reconnect during a stop, as that would start a kernel that nobody shuts down.
    let is_staying = session.ownership.outlives_session();
    if session.phase() == Phase::Stopping && is_staying && purpose == Purpose::Work {
        return Err(Error::new(Code::AssignmentGone, "its session was stopped"));
    }
    let expiry = session.runtime().and_then(|runtime| runtime.token_expires_at);
    if expiry.is_some_and(|expiry| time::until(expiry) < RENEW_EARLY) {
        // If the provider cannot be asked just now, the old token may still do.
        session = usable(sessions.look_up(&session).await.unwrap_or(session))?;
    }
    let first = match session.control_kernel() {
        Some(_) => connect(&session).await,
        None => connect_anew(sessions, &session).await?,
    };
    let connection = match first {
        Ok(connection) => connection,
        Err(cause) => recover(sessions, &session, cause).await?,
    };

    let session = sessions.get(id)?;
    let (connection, attached) = establish(connection, &session).await?;
    if session.is_unclaimed() {
        let Attached { root, python, installer, .. } = attached;
        sessions.update_allocation(id, |it| {
            it.machine = Some(MachineInfo { root, python, installer })
        })?;
    }
    Ok(connection)
}

/// Reconnects after a failure. An expired token, a missing kernel and a lost machine all give the
/// same error, so this asks the provider which it was.
async fn recover(
    sessions: &SessionRecords,
    session: &Session,
    cause: jupyter::Error,
) -> Result<Connection> {
    let session = match sessions.look_up(session).await {
        Ok(session) => usable(session)?,
        Err(error) if matches!(error.code(), Code::ProviderUnreachable) => {
            return Err(unreachable(cause));
        }
        Err(error) => return Err(error),
    };
    let (server, is_borrowed) =
        (server(&session).map_err(unreachable)?, session.ownership.is_borrowed());
    // No provider knows a borrowed server's state, so diagnose it to tell the caller what to fix.
    let kernels = match is_borrowed {
        true => server.examine().await?,
        false => server.kernels().await.map_err(unreachable)?,
    };
    let connection = match session.control_kernel() {
        Some(kernel) if kernels.contains(kernel) => connect(&session).await,
        _ => connect_anew(sessions, &session).await?,
    };
    connection.map_err(if is_borrowed { no_socket } else { unreachable })
}

/// Starts a control kernel and connects. If processes race, all use the kernel stored first.
async fn connect_anew(
    sessions: &SessionRecords,
    known: &Session,
) -> Result<Result<Connection, jupyter::Error>> {
    let server = server(known).map_err(unreachable)?;
    // A new session needs the user's kernel too, and both take a while to boot.
    let is_new = known.phase() == Phase::Connecting && known.default_kernel().is_none();
    let needs_users = is_new && expects_cells(sessions, known)?;
    let users = async { if needs_users { server.start_kernel().await.ok() } else { None } };
    let (control, users) = tokio::join!(server.start_kernel(), users);
    if users.is_some() {
        sessions.update_allocation(&known.id, |allocation| allocation.default_kernel = users)?;
    }
    let kernel = match control {
        Ok(kernel) => Some(kernel),
        Err(cause) => return Ok(Err(cause)),
    };
    let session = sessions.update_allocation(&known.id, |allocation| {
        if allocation.control_kernel.as_ref() == known.control_kernel() {
            allocation.control_kernel.clone_from(&kernel);
        }
    })?;
    if let Some(spare) = kernel.filter(|kernel| session.control_kernel() != Some(kernel)) {
        let _ = server.shut_down_kernel(&spare).await;
    }
    Ok(connect(&session).await)
}

/// Whether cells are likely to run in the session's default kernel. Among jobs, only a foreground
/// notebook uses it. Any other session gets one with its first cell.
fn expects_cells(sessions: &SessionRecords, session: &Session) -> Result<bool> {
    let Some(id) = &session.job else { return Ok(true) };
    let run = sessions.store.read(|tables| tables.get::<Run>(id))?;
    let job = run.as_ref().and_then(Run::job);
    Ok(job.is_some_and(|job| job.is_foreground && job.notebook.is_some()))
}

async fn connect(session: &Session) -> Result<Connection, jupyter::Error> {
    let missing = || jupyter::Error::Failed("the session has no control kernel".to_owned());
    let kernel = session.control_kernel().ok_or_else(missing)?;
    Ok(Connection::new(server(session)?.connect(kernel).await?, session))
}

pub fn server(session: &Session) -> Result<Client, jupyter::Error> {
    let server = session.runtime().map(|runtime| Client::new(&runtime.server));
    server.ok_or_else(|| jupyter::Error::Failed("the session has no runtime yet".to_owned()))
}

/// The error for a borrowed server that answers HTTP requests but gives no kernel connection.
pub fn no_socket(cause: jupyter::Error) -> Error {
    let message = format!("the server answers, but gives no connection to a kernel: {cause}");
    Error::new(Code::JupyterTunnelDown, message)
        .with_hint("Its tunnel or proxy must pass WebSockets, and its Python kernel must start.")
}

pub fn unreachable(cause: jupyter::Error) -> Error {
    Error::new(Code::NotSubmitted, format!("cannot reach the runtime: {cause}"))
}
