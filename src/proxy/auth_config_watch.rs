//! Watches the ConfigMap in which an apiserver publishes the headers that it trusts.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::{Request, StatusCode};
use http_body_util::Full;
use tokio::sync::watch;

use super::dial;
use super::endpoint::Endpoint;
use super::http_client::{self, Answer};
use super::identity::front_proxy;
use super::identity::trusted_headers::TrustedHeaders;
use super::listener::Listener;
use super::transport::Alpn;

const WATCH: &str = "/api/v1/namespaces/kube-system/configmaps?watch=1&resourceVersion=0&timeoutSeconds=31536000\
    &fieldSelector=metadata.name%3Dextension-apiserver-authentication";
const ANSWER_TIMEOUT: Duration = Duration::from_secs(5);
const RETRY_PAUSE: Duration = Duration::from_secs(1);
/// A ConfigMap holds at most 1 MiB, which JSON can make longer.
const MAX_EVENT: usize = 8 << 20;

/// In the proxy's own name. Only administrators and a few components may read that ConfigMap.
pub fn watch_request() -> Request<Full<Bytes>> {
    let request =
        Request::get(WATCH).header(front_proxy::USER, "kubefault").header(front_proxy::GROUP, "system:masters");
    request.body(Full::default()).unwrap_or_default()
}

/// Keeps `known` up to date for one upstream. Its flags change only with a restart, which ends the watch.
pub async fn follow(listener: Arc<Listener>, endpoint: Endpoint, known: watch::Sender<TrustedHeaders>) {
    let mut has_warned = false;
    loop {
        let opened = tokio::time::timeout(ANSWER_TIMEOUT, open_watch(&listener, &endpoint)).await;
        match opened.unwrap_or_else(|_| Err("it does not answer".into())) {
            Ok(answer) => {
                has_warned = false;
                read_events(answer, &known).await;
            }
            Err(cause) => {
                if !std::mem::replace(&mut has_warned, true) {
                    listener.injector.journal().warn(&format!(
                        "cannot learn which headers {endpoint} trusts ({cause}); until then, callers with a \
                         certificate can send only the usual headers of Kubernetes clients"
                    ));
                }
            }
        }
        // The apiserver may be restarting with other flags.
        known.send_replace(TrustedHeaders::Unknown);
        tokio::time::sleep(RETRY_PAUSE).await;
    }
}

async fn open_watch(listener: &Listener, endpoint: &Endpoint) -> Result<Answer, String> {
    let credentials = listener.credentials.get();
    let socket = dial::connect(endpoint, None).await.map_err(|error| error.to_string())?;
    let certificate = credentials.identity.own_certificate();
    let transport = credentials.connector.secure(socket, endpoint, Alpn::Http1, certificate).await?;
    let answer = http_client::exchange(transport, endpoint.authority.as_str(), watch_request()).await?;
    if answer.status == StatusCode::OK { Ok(answer) } else { Err(format!("it answered {}", answer.status)) }
}

async fn read_events(mut answer: Answer, known: &watch::Sender<TrustedHeaders>) {
    while let Ok(Some(line)) = answer.read_line(MAX_EVENT).await {
        known.send_replace(TrustedHeaders::from_event(&line).unwrap_or(TrustedHeaders::Unknown));
    }
}
