//! Credential plugins: the `exec` of a user.

use std::io::{IsTerminal, Read};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::{Context, KubeconfigError};

/// Long enough to log in with a browser.
const TIME_LIMIT: Duration = Duration::from_secs(300);
const LONGEST_ANSWER: u64 = 1 << 20;
const OWN_EXTENSION: &str = "client.authentication.k8s.io/exec";

/// Runs the plugin once, as a client would. A certificate takes the plugin's place, since only the proxy can show
/// it to the server. With a token the plugin stays, and clients go on asking it themselves.
pub fn prepare(context: &mut Context) -> Result<(), KubeconfigError> {
    let Some(plugin) = context.user.settings.get("exec").filter(|plugin| plugin.is_object()).cloned() else {
        return Ok(());
    };
    let name = plugin["command"].as_str().ok_or_else(|| context.user.problem("`exec` has no `command`"))?;
    let is_interactive = std::io::stdin().is_terminal() && plugin["interactiveMode"] != "Never";
    let status = run(name, &plugin, &request(context, &plugin, is_interactive)?, is_interactive)
        .map_err(|cause| context.user.problem(format!("the credential plugin `{name}` {cause}")))?;
    let given = |key: &str| status[key].as_str().filter(|text| !text.is_empty());
    if let (Some(certificate), Some(key)) = (given("clientCertificateData"), given("clientKeyData")) {
        context.user.forget("exec");
        context.user.set("client-certificate-data", BASE64_STANDARD.encode(certificate));
        context.user.set("client-key-data", BASE64_STANDARD.encode(key));
        given("token").into_iter().for_each(|token| context.user.set("token", token));
    } else if plugin["provideClusterInfo"] == true {
        // A client would tell the plugin of the proxy, and might get a token for that.
        let script = ["-c", r#"KUBERNETES_EXEC_INFO=$0 exec "$@""#, &request(context, &plugin, false)?, name];
        let mut wrapped = plugin.clone();
        wrapped["command"] = "/bin/sh".into();
        wrapped["args"] = script.into_iter().map(String::from).chain(arguments(&plugin)).collect();
        context.user.set("exec", wrapped);
    }
    Ok(())
}

fn text(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), String::from)
}

fn arguments(plugin: &Value) -> impl Iterator<Item = String> {
    plugin["args"].as_array().into_iter().flatten().map(text)
}

fn request(context: &Context, plugin: &Value, is_interactive: bool) -> Result<String, KubeconfigError> {
    let mut spec = json!({"interactive": is_interactive});
    if plugin["provideClusterInfo"] == true {
        let mut cluster = context.cluster.clone();
        let (authority, extensions) =
            (cluster.content("certificate-authority")?, cluster.settings.remove("extensions"));
        cluster.forget("certificate-authority");
        authority.into_iter().for_each(|pem| cluster.set("certificate-authority-data", BASE64_STANDARD.encode(pem)));
        let own = extensions.iter().filter_map(Value::as_array).flatten().filter(|each| each["name"] == OWN_EXTENSION);
        own.for_each(|own| cluster.set("config", own["extension"].clone()));
        spec["cluster"] = cluster.settings.into();
    }
    Ok(json!({"kind": "ExecCredential", "apiVersion": plugin["apiVersion"], "spec": spec}).to_string())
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
        serde_json::Deserializer::from_reader(output?.take(LONGEST_ANSWER)).into_iter::<Value>().last()?.ok()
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
