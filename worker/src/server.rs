//! The MCP server that the supervisor talks to.

mod status;
mod tasks;

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use base::{Code, Error, Result};
use protocol::{Control, Hello};
use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CallToolResult, CancelTaskParams, ContentBlock,
    CustomRequest, CustomResult, ErrorCode, GetTaskParams, GetTaskResult, Implementation,
    ListResourcesResult, ListToolsResult, PaginatedRequestParams, ProgressNotificationParam,
    ReadResourceRequestParams, ReadResourceResponse, ReadResourceResult, ServerCapabilities,
    ServerConfig, Tool, ToolAnnotations, UpdateTaskParams,
};
use rmcp::service::RequestContext;
use rmcp::{ErrorData, RoleServer, ServerHandler, ServiceExt};
use scheduler::{Role, TaskRunner};
use tokio::io::{AsyncRead, ReadBuf};
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use crate::render::{Rendered, safe_error};
use crate::services::Services;
use crate::signal::Stop;
use crate::tools::{self, Call, Effect};

const INSTRUCTIONS: &str = "Remote compute. colab_start a session, send files with \
    colab_workspace_sync, run code with colab_execute or commands with colab_run_command, and \
    colab_stop it when done, which brings new files home: runtimes bill until then, or until they \
    expire. For unattended training, one \
    colab_job_start does all that and survives a lost runtime. \
    Work goes on when a wait ends; follow `next` in the reply, and never send it again. \
    colab_run_status with no id shows what has happened.";
const LOST_CALL_HINT: &str = "The work may be running. colab_run_status with no id lists the \
    runs; repeating the call with the same request_id joins it and never runs it twice.";
const PREPARE_WITHIN: Duration = Duration::from_secs(3);

struct Server {
    /// An error if a setting is invalid. The tools are then still listed, and each call returns it.
    services: Result<Arc<Services>>,
    runner: Arc<TaskRunner>,
    end_waits: CancellationToken,
}

/// Serves MCP on `socket` until the supervisor disconnects or a stop signal arrives.
pub async fn serve(socket: &str, services: Result<Arc<Services>>) -> Result<()> {
    let link = protocol::link::connect(socket, &Hello::worker(LOST_CALL_HINT)).await;
    let (reader, writer) = tokio::io::split(link.map_err(Error::internal)?);
    let mut stop = Stop::listen();
    let closed = CancellationToken::new();
    let runner = Arc::new(TaskRunner::default());
    let server = Server { services, runner: runner.clone(), end_waits: CancellationToken::new() };
    let serving = async {
        let service = server.serve((UntilClosed { reader, closed: closed.clone() }, writer)).await;
        service.map_err(Error::internal)?.waiting().await.map_err(Error::internal).map(drop)
    };
    // Leak the future: dropping it would cancel the calls, and so interrupt their cells.
    let serving = Box::leak(Box::new(Box::pin(serving)));
    let outcome = tokio::select! {
        outcome = serving => outcome,
        () = closed.cancelled() => Ok(()),
        _ = stop.requested() => Ok(()),
    };
    runner.hand_over();
    outcome
}

/// A reader that signals the end of input through `closed`, and hides it from rmcp, which would
/// cancel every call. A client that disconnects has not asked for its cells to be interrupted.
struct UntilClosed<R> {
    reader: R,
    closed: CancellationToken,
}

impl<R: AsyncRead + Unpin> AsyncRead for UntilClosed<R> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<std::io::Result<()>> {
        let room = buffer.remaining();
        let read = ready!(Pin::new(&mut self.reader).poll_read(context, buffer));
        if read.is_ok() && (room == 0 || buffer.remaining() < room) {
            return Poll::Ready(read);
        }
        self.closed.cancel();
        Poll::Pending
    }
}

impl Server {
    /// Answers a request about an MCP task, with its errors as JSON-RPC's.
    async fn about_task<T, F>(
        &self,
        task_id: String,
        answer: impl FnOnce(Arc<Services>, String) -> F,
    ) -> Result<T, ErrorData>
    where
        T: Send + 'static,
        F: Future<Output = Result<T>> + Send + 'static,
    {
        // It is spawned, as rmcp would send no response if it panicked.
        let answered = match self.services.clone() {
            Ok(services) => tokio::spawn(answer(services, task_id)).await,
            Err(error) => Ok(Err(error)),
        };
        answered.map_err(Error::internal).flatten().map_err(|error| {
            let error = safe_error(error);
            match error.code() {
                Code::RunNotFound => ErrorData::invalid_params(error.to_string(), None),
                _ => ErrorData::internal_error(error.to_string(), None),
            }
        })
    }
}

impl ServerHandler for Server {
    fn get_info(&self) -> ServerConfig {
        let capabilities = ServerCapabilities::builder()
            .enable_resources()
            .enable_tasks()
            .enable_tools()
            .enable_tool_list_changed();
        ServerConfig::new(capabilities.build())
            .with_server_info(Implementation::new("colab-mcp", env!("CARGO_PKG_VERSION")))
            .with_instructions(INSTRUCTIONS)
    }

    async fn list_tools(
        &self,
        _request: Option<PaginatedRequestParams>,
        _context: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        let listed = tools::all().iter().map(|tool| {
            let annotations = ToolAnnotations::new()
                .read_only(tool.effect == Effect::Reads)
                .destructive(tool.effect == Effect::Destroys);
            Tool::new(tool.name, tool.description(), tool.schema()).with_annotations(annotations)
        });
        Ok(ListToolsResult::with_all_items(listed.collect()))
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let services = match &self.services {
            Ok(services) => services.clone(),
            Err(error) => return Ok(result(Rendered::from(Err(error.clone()))).into()),
        };
        let (report, mut reports) = mpsc::channel(1);
        let call = Call::new(services, context.ct.clone(), self.end_waits.clone(), report);
        let arguments = request.arguments.unwrap_or_default().into();
        // Run the tool in its own task, as rmcp would send no response if it panicked.
        let takes_tasks = context.meta.client_capabilities().is_some_and(|it| it.supports_tasks());
        let mut task = tokio::spawn(async move {
            let reply = tools::call(&request.name, arguments, &call).await;
            if takes_tasks && let Some(task) = tasks::in_place_of(&reply, &call) {
                return CallToolResponse::from(task);
            }
            result(reply).into()
        });
        let mut count = 0.0;
        let finished = loop {
            tokio::select! {
                finished = &mut task => break finished,
                Some(message) = reports.recv() => if let Some(token) = context.meta.get_progress_token() {
                    count += 1.0;
                    let progress = ProgressNotificationParam::new(token, count).with_message(message);
                    let _ = context.peer.notify_progress(progress).await;
                },
            }
        };
        Ok(finished.unwrap_or_else(|panic| result(Err(Error::internal(panic)).into()).into()))
    }

    async fn get_task(
        &self,
        request: GetTaskParams,
        _context: RequestContext<RoleServer>,
    ) -> Result<GetTaskResult, ErrorData> {
        self.about_task(request.task_id, tasks::get).await.map(GetTaskResult::new)
    }

    async fn update_task(
        &self,
        request: UpdateTaskParams,
        _context: RequestContext<RoleServer>,
    ) -> Result<(), ErrorData> {
        self.about_task(request.task_id, tasks::update).await
    }

    async fn cancel_task(
        &self,
        request: CancelTaskParams,
        _context: RequestContext<RoleServer>,
    ) -> Result<(), ErrorData> {
        self.about_task(request.task_id, tasks::cancel).await
    }

    async fn list_resources(
        &self,
        _request: Option<PaginatedRequestParams>,
        _context: RequestContext<RoleServer>,
    ) -> Result<ListResourcesResult, ErrorData> {
        Ok(ListResourcesResult::with_all_items(vec![status::resource()]))
    }

    async fn read_resource(
        &self,
        request: ReadResourceRequestParams,
        _context: RequestContext<RoleServer>,
    ) -> Result<ReadResourceResponse, ErrorData> {
        if request.uri != status::URI {
            let message = format!("the only resource is {}", status::URI);
            return Err(ErrorData::resource_not_found(message, None));
        }
        let services = self.services.clone();
        // Read the status in its own task, as rmcp would send no response if that panicked.
        let read =
            tokio::spawn(async move { status::read(services.as_deref().map_err(Error::clone)) });
        let read = read.await.unwrap_or_else(|panic| status::read(Err(Error::internal(panic))));
        let contents = read.map_err(|text| ErrorData::internal_error(text, None))?;
        Ok(ReadResourceResult::new(vec![contents]).into())
    }

    async fn on_custom_request(
        &self,
        request: CustomRequest,
        _context: RequestContext<RoleServer>,
    ) -> Result<CustomResult, ErrorData> {
        let Some(control) = Control::from_method(&request.method) else {
            return Err(ErrorData::new(ErrorCode::METHOD_NOT_FOUND, request.method, None));
        };
        match (control, &self.services) {
            (Control::Prepare, Ok(services)) => {
                let _ =
                    tokio::time::timeout(PREPARE_WITHIN, services.sessions.connect_early()).await;
            }
            (Control::Activate, Ok(services)) => {
                self.runner.start(&services.scheduler, Role::Server)
            }
            (Control::Retire, _) => self.runner.stop().await,
            (Control::EndWaits, _) => self.end_waits.cancel(),
            (Control::Prepare | Control::Activate, Err(_)) => {}
        }
        Ok(CustomResult::new(serde_json::json!({})))
    }
}

fn result(rendered: Rendered) -> CallToolResult {
    let texts = rendered.texts.into_iter().map(ContentBlock::text);
    let images = rendered.images.into_iter().map(|(mime, data)| ContentBlock::image(data, mime));
    let mut result = CallToolResult::success(texts.chain(images).collect());
    result.is_error = Some(rendered.is_error);
    result.structured_content = rendered.structured;
    result
}
