//! A client of the control plane that spells out each request.

use std::io;

use colab_mcp_tests::http::{self, Response};
use colab_mcp_tests::{StandIn, Value};

pub struct Account {
    url: String,
    pub authorization: String,
}

impl Account {
    pub fn sign_in(standin: &StandIn, account: &str) -> Self {
        Self::with_tokens(standin, &refresh(standin, &standin.credentials(account)).json())
    }

    pub fn with_tokens(standin: &StandIn, tokens: &Value) -> Self {
        let authorization = format!("Bearer {}", text(&tokens["access_token"]));
        Self { url: standin.url().to_owned(), authorization }
    }

    pub fn url(&self, route: &str) -> String {
        let joint = if route.contains('?') { '&' } else { '?' };
        format!("{}/tun/m/{route}{joint}authuser=0", self.url)
    }

    pub fn send(&self, method: &str, route: &str, extra: &[(&str, &str)]) -> io::Result<Response> {
        let headers = [&[("Authorization", self.authorization.as_str())], extra].concat();
        http::send(method, &self.url(route), &headers, (method == "POST").then_some(""))
    }

    pub fn get(&self, route: &str) -> Response {
        self.send("GET", route, &[]).unwrap()
    }

    /// GET for the XSRF token, then POST.
    pub fn try_post(&self, route: &str) -> io::Result<Response> {
        let token = self.get(route).json()["token"].take();
        self.send("POST", route, &[("X-Goog-Colab-Token", text(&token))])
    }

    pub fn post(&self, route: &str) -> Response {
        self.try_post(route).unwrap()
    }

    pub fn assignments(&self) -> Vec<Value> {
        self.get("assignments").json()["assignments"].as_array().unwrap().clone()
    }
}

/// The route that assigns this accelerator to the `notebook`th notebook.
pub fn assign(notebook: u32, accelerator: &str) -> String {
    let variant = if accelerator == "NONE" { "DEFAULT" } else { "GPU" };
    let nbh = format!("{notebook:08x}_0000_4000_8000_000000000000........");
    format!("assign?nbh={nbh}&variant={variant}&accelerator={accelerator}")
}

pub fn refresh(standin: &StandIn, credentials: &Value) -> Response {
    let field = |name| (name, text(&credentials[name]));
    let grant = ("grant_type", "refresh_token");
    post_form(
        standin,
        "token",
        &[grant, field("client_id"), field("client_secret"), field("refresh_token")],
    )
}

pub fn post_form(standin: &StandIn, route: &str, fields: &[(&str, &str)]) -> Response {
    let headers = [("Content-Type", "application/x-www-form-urlencoded")];
    http::send("POST", &format!("{}/{route}", standin.url()), &headers, Some(&form(fields)))
        .unwrap()
}

/// Enough for these tests, whose values need no escaping but for spaces.
pub fn form(fields: &[(&str, &str)]) -> String {
    let pairs: Vec<String> = fields.iter().map(|(name, value)| format!("{name}={value}")).collect();
    pairs.join("&").replace(' ', "+")
}

pub fn query_value(url: &str, name: &str) -> String {
    let value = url.split(['?', '&']).find_map(|pair| pair.strip_prefix(name)?.strip_prefix('='));
    value.unwrap_or_else(|| panic!("no {name} in {url}")).replace("%2F", "/")
}

#[track_caller]
pub fn text(value: &Value) -> &str {
    value.as_str().expect("a string")
}
