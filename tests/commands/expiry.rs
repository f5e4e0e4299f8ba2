//! Credentials that expire while a command runs.

use std::collections::{HashMap, VecDeque};
use std::fs;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::process::Command;
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use serde_json::{Value, json};

use super::kubeconfigs::{WHO, config};
use super::{CLUSTER, Desk};
use crate::support::process::{Running, run};
use crate::support::{assert_contains, tls_server, wait_until};

/// A JWT that no server accepts.
fn token_that_expires(time: SystemTime) -> String {
    let claims = json!({"exp": time.duration_since(SystemTime::UNIX_EPOCH).unwrap().as_secs()});
    format!("e30.{}.e30", BASE64_URL_SAFE_NO_PAD.encode(claims.to_string()))
}

/// An OIDC issuer that accepts each refresh token once, and wants the client's secret in the form.
struct Issuer {
    url: String,
    refreshes: usize,
    id_tokens: VecDeque<String>,
}

impl Issuer {
    fn start(id_tokens: Vec<String>) -> Arc<Mutex<Self>> {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("https://{}", listener.local_addr().unwrap());
        let issuer = Arc::new(Mutex::new(Self { url, refreshes: 0, id_tokens: id_tokens.into() }));
        let shared = issuer.clone();
        let tls = tls_server(&CLUSTER.ca.issue("issuer"));
        std::thread::spawn(move || {
            for socket in listener.incoming().flatten() {
                let stream = rustls::StreamOwned::new(rustls::ServerConnection::new(tls.clone()).unwrap(), socket);
                shared.lock().unwrap().serve(BufReader::new(stream)).ok();
            }
        });
        issuer
    }

    fn serve(&mut self, mut stream: BufReader<impl Read + Write>) -> io::Result<()> {
        let mut head = String::new();
        while stream.read_line(&mut head)? > 2 {}
        let length = head.lines().find_map(|line| line.to_lowercase().strip_prefix("content-length: ")?.parse().ok());
        let mut body = vec![0; length.unwrap_or(0)];
        stream.read_exact(&mut body)?;
        let form: HashMap<_, _> = form_urlencoded::parse(&body).into_owned().collect();
        let has = |key: &str, value: &str| form.get(key).is_some_and(|found| found == value);
        let (status, answer) = if head.starts_with("GET /.well-known/openid-configuration ") {
            (200, json!({"token_endpoint": format!("{}/token", self.url)}))
        } else if has("client_secret", "hush") && has("refresh_token", &format!("hush-{}", self.refreshes)) {
            self.refreshes += 1;
            let refresh_token = format!("hush-{}", self.refreshes);
            (200, json!({"access_token": "a", "id_token": self.id_tokens.pop_front(), "refresh_token": refresh_token}))
        } else {
            (400, json!({"error": "invalid_grant"}))
        };
        let answer = answer.to_string();
        let headers =
            format!("Connection: close\r\nContent-Type: application/json\r\nContent-Length: {}", answer.len());
        write!(stream.get_mut(), "HTTP/1.1 {status} -\r\n{headers}\r\n\r\n{answer}")
    }

    fn user(&self, id_token: &str) -> Value {
        json!({"auth-provider": {"name": "oidc", "config": {
            "idp-issuer-url": self.url, "idp-certificate-authority": CLUSTER.ca.files.cert,
            "client-id": "kubectl", "client-secret": "hush", "id-token": id_token, "refresh-token": "hush-0",
        }}})
    }
}

impl Desk {
    /// A JWT that the cluster accepts, of a new service account.
    fn token_of(&self, name: &str) -> String {
        let accounts = format!("POST /api/v1/namespaces/{}/serviceaccounts", self.namespace);
        CLUSTER.direct().send(&accounts, json!({"metadata": {"name": name}}).to_string()).is(201);
        let issued = CLUSTER.direct().send(&format!("{accounts}/{name}/token"), r#"{"spec": {}}"#).is(201);
        issued.json()["status"]["token"].as_str().unwrap().into()
    }
}

#[test]
fn an_oidc_token_is_refreshed_and_the_users_own_login_keeps_working() {
    let desk = Desk::new();
    let good = desk.token_of("carol");
    let expired = token_that_expires(SystemTime::UNIX_EPOCH);
    let short_lived = token_that_expires(SystemTime::now() + Duration::from_secs(4));
    let issuer = Issuer::start(vec![short_lived, good.clone(), desk.token_of("dave")]);
    let original = format!("# mine\n{}", config(json!({}), issuer.lock().unwrap().user(&expired)));
    desk.folder.write("config", &original);

    let script = format!("until {WHO}; do sleep 0.2; done; KUBECONFIG=$KUBEFAULT_DIRECT_KUBECONFIG {WHO}");
    let ran = desk.run("exec --plan slow.yaml --timeout 2m --out out", &script).succeeded();
    assert_eq!(ran.stdout.matches(":carol").count(), 2);
    let saved = original.replace(&expired, &format!("\"{good}\"")).replace("hush-0", "\"hush-2\"");
    assert_eq!(desk.folder.read("config"), saved);
    assert!(!desk.all_in("out").contains("hush"));

    desk.run("exec --plan slow.yaml", WHO).succeeded();
    assert_eq!(issuer.lock().unwrap().refreshes, 2, "a valid token is used as it is");
    desk.folder.write("config", saved.replace(&good, &expired));
    assert_contains(&run(desk.equip(Command::new("sh")).args(["-c", WHO])).succeeded().stdout, ":dave");

    desk.folder.write("config", &original);
    let refused = desk.run("exec --plan slow.yaml", WHO).exited(4);
    assert_contains(&refused.stderr, "400 Bad Request (invalid_grant); log in again");
    assert_eq!(desk.folder.read("config"), original);
}

#[test]
fn a_refresh_token_is_not_spent_if_its_successor_could_not_be_saved() {
    let desk = Desk::new();
    let issuer = Issuer::start(Vec::new());
    let original = config(json!({}), issuer.lock().unwrap().user(""));
    desk.folder.write("config", original.replace("hush-0", r#""hush\x2d0""#));
    assert_contains(&desk.run("exec --plan slow.yaml", WHO).exited(4).stderr, "could not be saved");
    desk.folder.write("config", original);
    desk.folder.write("config.lock", "");
    assert_contains(&desk.run("exec --plan slow.yaml", WHO).exited(4).stderr, "config.lock: File exists");
    assert_eq!(issuer.lock().unwrap().refreshes, 0);
}

#[test]
fn a_plugins_certificate_is_renewed_also_for_a_connection_that_is_open() {
    let desk = Desk::new();
    let answer = |name: &str, expires: Option<SystemTime>| {
        let own = CLUSTER.user(name, "system:masters");
        let [cert, key] = [own.cert, own.key].map(|path| fs::read_to_string(path).unwrap());
        let expires = expires.map(|time| jiff::Timestamp::try_from(time).unwrap().to_string());
        desk.plugin(json!({"clientCertificateData": cert, "clientKeyData": key, "expirationTimestamp": expires}), false)
    };
    desk.folder.write("config", config(json!({}), answer("first", Some(SystemTime::now() + Duration::from_secs(4)))));
    // `kubectl proxy` keeps one connection, as a controller does.
    let script = "kubectl proxy --port=0 > address & until [ -e done ]; do sleep 0.05; done; kill $!";
    let mut running = Running::start(&mut desk.command("exec --plan slow.yaml", script));
    desk.wait_for("address");
    let address = desk.folder.read("address").split_whitespace().last().unwrap().to_owned();
    let who = || {
        let url = format!("http://{address}/apis/authentication.k8s.io/v1/selfsubjectreviews");
        let (status, body) =
            crate::support::http("POST", &url, &[("content-type", "application/json")], b"{}").unwrap();
        assert_eq!(status, 201, "{body}");
        serde_json::from_str::<Value>(&body).unwrap()["status"]["userInfo"]["username"].take()
    };
    assert_eq!(who(), "first");
    answer("second", None);
    wait_until("the new certificate is in use", || who() == "second");
    desk.folder.write("done", "");
    assert_eq!(running.exit_code(), Some(0));
}

#[test]
fn a_credential_that_stops_working_is_not_blamed_on_the_fault() {
    let desk = Desk::new();
    let stopped = desk.exec_with(json!({}), json!({"token": "revoked"}), WHO).exited(4);
    assert_contains(&stopped.stderr, "the cluster does not accept the kubeconfig's credential");
    desk.exec_with(json!({}), json!({"token": "alice-token"}), &format!("{WHO}; false")).exited(1);

    let [cert, key] = [&CLUSTER.admin.cert, &CLUSTER.admin.key].map(|path| fs::read_to_string(path).unwrap());
    let status =
        json!({"clientCertificateData": cert, "clientKeyData": key, "expirationTimestamp": "2020-01-01T00:00:00Z"});
    assert_contains(&desk.exec_with(json!({}), desk.plugin(status, false), WHO).exited(4).stderr, "expired at 2020");
}
