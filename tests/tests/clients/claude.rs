//! Drives the real Claude Code by playing its model, on loopback.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::Command;

use super::real::Driver;
use super::*;

const PREFIX: &str = "mcp__colab__";

pub struct Claude {
    program: Program,
    listener: TcpListener,
    /// What the model has been asked, and has yet to answer.
    turn: (Value, TcpStream),
    answers: u32,
}

impl Claude {
    pub fn start(world: &World, era: Era) -> Self {
        let mut command = world.command("sh");
        // On a pipe it would wait for more of the prompt.
        command.args(["-c", "exec claude --print go --allowedTools mcp__colab </dev/null"]);
        if era == Era::Initialize {
            command.env("MCP_PROTOCOL_NEGOTIATION", "legacy");
        }
        command.env("ANTHROPIC_API_KEY", "none");
        Self::spawn(world, command)
    }

    /// Starts it on a pseudo-terminal, as a person would. Only then does it take MCP tasks.
    pub fn start_in_terminal(world: &World) -> Self {
        let mut config = read_json(world, CLAUDE);
        config["hasCompletedOnboarding"] = true.into();
        config["projects"][world.work().to_str().unwrap()]["hasTrustDialogAccepted"] = true.into();
        in_home(world, CLAUDE, config.to_string());
        let mut command = world.command(python("current"));
        command.args(["-c", "import pty, sys; pty.spawn(sys.argv[1:])"]);
        command.args(["claude", "go", "--allowedTools", "mcp__colab"]);
        // Given an API key, it would first ask whether to use it.
        command.env("TERM", "xterm").env("ANTHROPIC_AUTH_TOKEN", "none");
        // In a terminal it would fetch its maker's catalogue of plugins.
        command.env("CLAUDE_CODE_DISABLE_OFFICIAL_MARKETPLACE_AUTOINSTALL", "1");
        let mut claude = Self::spawn(world, command);
        // Its first turn does not wait for servers to start, and any tool's result begins another.
        eventually("Claude Code offers our tools", || {
            claude.use_tool("colab_health", json!({}));
            !claude.tools().is_empty()
        });
        claude
    }

    fn spawn(world: &World, mut command: Command) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        listener.set_nonblocking(true).unwrap();
        command.env("ANTHROPIC_BASE_URL", format!("http://{}", listener.local_addr().unwrap()));
        command.env("ENABLE_TOOL_SEARCH", "false");
        let program = Program::start(world, command);
        Self { turn: next_turn(&listener), program, listener, answers: 0 }
    }

    /// Has the model call one of our tools, and returns the `tool_result` block that it is given.
    pub fn use_tool(&mut self, tool: &str, arguments: Value) -> Value {
        let (id, name) = (format!("call_{}", self.answers), format!("{PREFIX}{tool}"));
        let block = json!({"type": "tool_use", "id": id, "name": name, "input": {}});
        let delta = json!({"type": "input_json_delta", "partial_json": arguments.to_string()});
        self.answer(block, delta, "tool_use");
        self.turn = next_turn(&self.listener);

        let messages = self.turn.0["messages"].as_array().unwrap();
        let mut blocks = messages.iter().filter_map(|it| it["content"].as_array()).flatten();
        blocks.find(|block| block["tool_use_id"] == id).unwrap().clone()
    }

    pub fn end_turn(&mut self) {
        let delta = json!({"type": "text_delta", "text": "done"});
        self.answer(json!({"type": "text", "text": ""}), delta, "end_turn");
    }

    /// Waits for Claude Code to begin a turn by itself, and returns the message that begins it.
    pub fn woken(&mut self) -> String {
        self.turn = next_turn(&self.listener);
        let messages = self.turn.0["messages"].as_array().unwrap();
        messages.iter().rfind(|message| message["role"] == "user").unwrap().to_string()
    }

    fn answer(&mut self, block: Value, delta: Value, stop_reason: &str) {
        self.answers += 1;
        let usage = json!({"input_tokens": 1, "output_tokens": 1});
        let message = json!({
            "id": format!("message_{}", self.answers), "type": "message", "role": "assistant",
            "model": self.turn.0["model"], "content": [], "usage": usage,
        });
        let events = [
            json!({"type": "message_start", "message": message}),
            json!({"type": "content_block_start", "index": 0, "content_block": block}),
            json!({"type": "content_block_delta", "index": 0, "delta": delta}),
            json!({"type": "content_block_stop", "index": 0}),
            json!({"type": "message_delta", "delta": {"stop_reason": stop_reason}, "usage": usage}),
            json!({"type": "message_stop"}),
        ];
        let events = events.map(|it| format!("event: {}\ndata: {it}\n\n", text(&it["type"])));
        respond(&self.turn.1, "200 OK", &events.concat());
    }
}

impl Driver for Claude {
    fn tools(&mut self) -> Vec<String> {
        let names = self.turn.0["tools"].as_array().unwrap().iter().map(|tool| text(&tool["name"]));
        names.filter_map(|name| name.strip_prefix(PREFIX).map(str::to_owned)).collect()
    }

    fn call(&mut self, tool: &str, arguments: Value) -> Value {
        let result = self.use_tool(tool, arguments);
        assert_ne!(result["is_error"], true, "{result}");
        let content = &result["content"];
        let said = text(content.get(0).map_or(content, |block| &block["text"]));
        // Reminders of its own may follow.
        let first = serde_json::Deserializer::from_str(&said).into_iter().next();
        let first: Value = first.and_then(Result::ok).unwrap_or_else(|| panic!("not JSON: {said}"));
        // Given structured content, it shows the model that in place of the text.
        first.get("result").unwrap_or(&first).clone()
    }

    fn close(mut self) {
        self.end_turn();
        assert_eq!(self.program.finish().success().stdout, "done\n");
    }
}

/// The next request that offers the model tools. Any other is refused.
fn next_turn(listener: &TcpListener) -> (Value, TcpStream) {
    eventually_some("Claude Code asks its model", || {
        let (stream, _) = listener.accept().ok()?;
        stream.set_nonblocking(false).unwrap();
        stream.set_read_timeout(Some(DEADLINE)).unwrap();
        let mut reader = BufReader::new(&stream);
        let lines = reader.by_ref().lines().map_while(Result::ok);
        let head: Vec<String> = lines.take_while(|line| !line.is_empty()).collect();
        let length = head.iter().find_map(|line| {
            line.to_lowercase().strip_prefix("content-length:")?.trim().parse().ok()
        });
        let body: Value =
            serde_json::from_reader(reader.take(length.unwrap_or(0))).unwrap_or_default();
        if body["stream"] == true && body["tools"].get(0).is_some() {
            return Some((body, stream));
        }
        respond(&stream, "404 Not Found", "");
        None
    })
}

fn respond(mut stream: &TcpStream, status: &str, body: &str) {
    let head = format!("Content-Type: text/event-stream\r\nContent-Length: {}", body.len());
    let _ = write!(stream, "HTTP/1.1 {status}\r\n{head}\r\nConnection: close\r\n\r\n{body}");
}
