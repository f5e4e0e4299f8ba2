//! Credential plugins: the `exec` of a user.

use std::io::{IsTerminal, Read};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::Timestamp;
use serde_json::{Value, json};

use super::{Context, KubeconfigError, NamedSection};

/// Long enough to log in with a browser.
const TIME_LIMIT: Duration = Duration::from_secs(300);
const MAX_ANSWER_LENGTH: u64 = 1 << 20;
const OWN_EXTENSION: &str = "client.authentication.k8s.io/exec";
/// Carries the request in the environment, since it can hold a proxy's password and arguments are public.
const REQUEST_VARIABLE: &str = "KUBEFAULT_EXEC_INFO";

pub struct Plugin {
    user: NamedSection,
    name: String,
    settings: Value,
    /// What it is told of the cluster, if it has asked for that.
    cluster: Option<Value>,
}

pub struct Credential {
    pub token: Option<String>,
    /// In PEM form.
    pub certificate_and_key: Option<String>,
    pub expires: Option<Timestamp>,
}

impl Plugin {
    /// `None` if the user has none, or has another credential, which client-go prefers.
    pub fn of(Context { cluster, user, .. }: &Context) -> Result<Option<Self>, KubeconfigError> {
        let Some(settings) = user.settings.get("exec").filter(|plugin| plugin.is_object()) else { return Ok(None) };
        let name = settings["command"].as_str().ok_or_else(|| user.problem("`exec` has no `command`"))?;
        if user.has_token_or_password() || (user.has("client-certificate") && user.has("client-key")) {
            return Ok(None);
        }
        let cluster = (settings["provideClusterInfo"] == true).then(|| cluster_info(cluster)).transpose()?;
        Ok(Some(Self { user: user.clone(), name: name.into(), settings: settings.clone(), cluster }))
    }

    /// Blocks, and runs it as a client would.
    pub fn run(&self, may_use_terminal: bool) -> Result<Credential, KubeconfigError> {
        let is_interactive =
            may_use_terminal && std::io::stdin().is_terminal() && self.settings["interactiveMode"] != "Never";
        let status = run(&self.name, &self.settings, &self.request(is_interactive), is_interactive);
        let credential = status.and_then(|status| credential(&status));
        credential.map_err(|cause| self.user.problem(format!("the credential plugin `{}` {cause}", self.name)))
    }

    /// Its `exec` entry for a kubeconfig that leads to the proxy. A client would tell the plugin of the proxy, and
    /// might get a token for that.
    pub fn for_other_server(&self) -> Value {
        let mut wrapped = self.settings.clone();
        if self.cluster.is_some() {
            let script = format!(r#"KUBERNETES_EXEC_INFO=${REQUEST_VARIABLE} exec "$0" "$@""#);
            let request = json!({"name": REQUEST_VARIABLE, "value": self.request(false)});
            wrapped["command"] = "/bin/sh".into();
            wrapped["args"] =
                ["-c".into(), script, self.name.clone()].into_iter().chain(arguments(&self.settings)).collect();
            wrapped["env"] = self.settings["env"].as_array().into_iter().flatten().cloned().chain([request]).collect();
        }
        wrapped
    }

    fn request(&self, is_interactive: bool) -> String {
        let mut spec = json!({"interactive": is_interactive});
        if let Some(cluster) = &self.cluster {
            spec["cluster"] = cluster.clone();
        }
        json!({"kind": "ExecCredential", "apiVersion": self.settings["apiVersion"], "spec": spec}).to_string()
    }
}

fn credential(status: &Value) -> Result<Credential, String> {
    let given = |key: &str| status[key].as_str().filter(|text| !text.is_empty());
    let certificate = given("clientCertificateData");
    let certificate_and_key = match (certificate, given("clientKeyData"), given("token")) {
        (Some(certificate), Some(key), _) => Some(format!("{certificate}\n{key}\n")),
        (None, None, Some(_)) => None,
        _ => return Err("gave neither a token nor a certificate with its key".into()),
    };
    let stated = given("expirationTimestamp").and_then(|time| time.parse().ok());
    let expires = stated.into_iter().chain(certificate.and_then(not_after)).min();
    Ok(Credential { token: given("token").map(String::from), certificate_and_key, expires })
}

fn not_after(certificate: &str) -> Option<Timestamp> {
    let (_, pem) = x509_parser::pem::parse_x509_pem(certificate.as_bytes()).ok()?;
    Timestamp::from_second(pem.parse_x509().ok()?.validity().not_after.timestamp()).ok()
}

fn text(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), String::from)
}

fn arguments(plugin: &Value) -> impl Iterator<Item = String> {
    plugin["args"].as_array().into_iter().flatten().map(text)
}

fn cluster_info(cluster: &NamedSection) -> Result<Value, KubeconfigError> {
    let mut cluster = cluster.clone();
    let authority = cluster.content("certificate-authority")?;
    let extensions = cluster.settings.remove("extensions");
    cluster.forget("certificate-authority");
    authority.into_iter().for_each(|pem| cluster.set("certificate-authority-data", BASE64_STANDARD.encode(pem)));
    let own = extensions.iter().filter_map(Value::as_array).flatten().filter(|each| each["name"] == OWN_EXTENSION);
    own.for_each(|own| cluster.set("config", own["extension"].clone()));
    Ok(cluster.settings.into())
}

/// The `status` of its answer.
fn run(name: &str, plugin: &Value, request: &str, is_interactive: bool) -> Result<Value, String> {
    let hint = plugin["installHint"].as_str().map(|hint| format!("\n{hint}")).unwrap_or_default();
    let unrunnable = |error: std::io::Error| format!("cannot be run: {error}{hint}");
    let variables =
        plugin["env"].as_array().into_iter().flatten().map(|each| (text(&each["name"]), text(&each["value"])));
    let mut command = Command::new(name);
    command.args(arguments(plugin)).envs(variables).env("KUBERNETES_EXEC_INFO", request).stdout(Stdio::piped());
    let mut child =
        command.stdin(if is_interactive { Stdio::inherit() } else { Stdio::null() }).spawn().map_err(unrunnable)?;
    let output = child.stdout.take();
    let answer = std::thread::spawn(move || {
        serde_json::Deserializer::from_reader(output?.take(MAX_ANSWER_LENGTH)).into_iter::<Value>().last()?.ok()
    });
    let deadline = Instant::now() + TIME_LIMIT;
    loop {
        match child.try_wait().map_err(unrunnable)? {
            Some(status) if !status.success() => return Err(format!("failed ({status})")),
            Some(_) if answer.is_finished() => break,
            _ if Instant::now() > deadline => {
                child.kill().and_then(|()| child.wait()).ok();
                return Err("did not end within 5m".into());
            }
            _ => std::thread::sleep(Duration::from_millis(5)),
        }
    }
    let status = answer.join().ok().flatten().map(|answer| answer["status"].clone());
    status.filter(Value::is_object).ok_or("printed no ExecCredential".into())
}
