//! Real programs and independent clients for the tests. Nothing here uses kubefault's own code.

pub mod api;
pub mod client;
pub mod cluster;
pub mod etcd;
pub mod messages;
pub mod pki;
pub mod process;
pub mod proxy;
pub mod rig;
pub mod staging;
pub mod wire;

use std::net::{SocketAddr, TcpStream};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// How long anything that must happen is waited for. It is no measure of speed.
pub const PATIENCE: Duration = Duration::from_secs(60);
pub const DEFAULT_ETCD: &str = "3.4.16";
const PAUSE: Duration = Duration::from_millis(10);

pub async fn eventually(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    let deadline = Instant::now() + PATIENCE;
    while !holds().await {
        assert!(Instant::now() < deadline, "waited in vain until {what}");
        tokio::time::sleep(PAUSE).await;
    }
}

#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + PATIENCE;
    while !holds() {
        assert!(Instant::now() < deadline, "waited in vain until {what}");
        std::thread::sleep(PAUSE);
    }
}

pub async fn in_time<T>(future: impl Future<Output = T>) -> T {
    tokio::time::timeout(PATIENCE, future).await.expect("no answer came")
}

#[track_caller]
pub fn assert_contains(text: &str, part: &str) {
    assert!(text.contains(part), "`{part}` is missing from:\n{text}");
}

pub fn connect(address: SocketAddr) -> TcpStream {
    let socket = TcpStream::connect(address).unwrap();
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    socket
}

pub fn tls_server(own: &pki::Identity) -> Arc<rustls::ServerConfig> {
    let builder = rustls::ServerConfig::builder_with_provider(pki::provider()).with_safe_default_protocol_versions();
    Arc::new(builder.unwrap().with_no_client_auth().with_single_cert(own.chain(), own.private_key()).unwrap())
}

/// A plan file with these rules.
pub fn plan(rules: &str) -> String {
    format!("apiVersion: kubefault/v1\nkind: Plan\nrules:\n{rules}\n")
}

/// The status and body of an HTTP/1.1 exchange.
pub fn http(method: &str, url: &str, headers: &[(&str, &str)], body: &[u8]) -> Result<(u16, String), ureq::Error> {
    let config = ureq::Agent::config_builder().http_status_as_error(false).proxy(None).timeout_global(Some(PATIENCE));
    let request = http::Request::builder().method(method).uri(url);
    let request = headers.iter().fold(request, |request, (name, value)| request.header(*name, *value));
    let mut response = ureq::Agent::from(config.build()).run(request.body(body)?)?;
    Ok((response.status().as_u16(), response.body_mut().read_to_string()?))
}

/// Every file in this folder, at any depth.
pub fn below(path: PathBuf) -> Vec<PathBuf> {
    if path.is_dir() {
        path.read_dir().unwrap().flat_map(|entry| below(entry.unwrap().path())).collect()
    } else {
        vec![path]
    }
}
