//! HTTP/1.1 on the etcd link: `/health`, `/version`, `/metrics` and the JSON gateway. No rule looks into it.

mod body;

use std::future::poll_fn;
use std::pin::pin;

use http::header::{CONNECTION, HOST, TE, TRANSFER_ENCODING, UPGRADE};
use http::{HeaderMap, HeaderValue, Request, Uri, Version};
use hyper_util::rt::TokioIo;

use super::config::Endpoint;
use super::connection::{Route, opening};
use super::transport::{Buffered, Socket};
use crate::exchange::{Abort, Body, Reply, user_agent};
use crate::model::{Http2Code, Stage};

/// Passes bytes on as they came, so that chunking, upgrades and mistakes all stay the client's and the server's own.
pub async fn relay_bytes(route: &Route, mut client: Buffered, mut upstream: Buffered) -> Result<(), String> {
    let named = opening(&route.conditions, first_user_agent(&mut client)).await?;
    route.conditions.reach(Stage::Requested, |peer| peer.user_agent = named);
    let mut copy = pin!(tokio::io::copy_bidirectional(&mut client, &mut upstream));
    let copied = poll_fn(|cx| {
        route.conditions.take_goaway().inspect(|firing| firing.skipped("the connection does not speak HTTP/2"));
        copy.as_mut().poll(cx)
    });
    if copied.await.is_err() {
        route.conditions.sever();
    }
    Ok(())
}

async fn first_user_agent(client: &mut Buffered) -> Option<std::sync::Arc<str>> {
    loop {
        let mut headers = [httparse::EMPTY_HEADER; 100];
        let mut request = httparse::Request::new(&mut headers);
        if request.parse(client.input.bytes()).ok()?.is_complete() {
            return request
                .headers
                .iter()
                .find(|header| header.name.eq_ignore_ascii_case("user-agent"))
                .map(|header| user_agent(header.value));
        }
        client.fill().await.then_some(())?;
    }
}

/// Sends a request that came over HTTP/2 on a connection of its own.
pub async fn send_once(endpoint: &Endpoint, mut request: Request<Body>) -> Reply {
    let failed = Abort::Reset(Http2Code::InternalError.number());
    let socket = Socket::connect(endpoint, None).await.map_err(|_| failed)?;
    let (mut sender, connection) =
        hyper::client::conn::http1::handshake(TokioIo::new(socket)).await.map_err(|_| failed)?;
    // It ends with the response's body, or when that is dropped.
    tokio::task::spawn_local(connection);
    let host = request.uri().authority().and_then(|authority| HeaderValue::from_str(authority.as_str()).ok());
    request.headers_mut().extend(host.map(|host| (HOST, host)));
    request.headers_mut().remove(TE);
    *request.uri_mut() = request.uri().path_and_query().cloned().map(Uri::from).unwrap_or_default();
    *request.version_mut() = Version::HTTP_11;
    let mut response = sender.send_request(request.map(body::Outgoing::new)).await.map_err(|_| failed)?;
    remove_connection_headers(response.headers_mut());
    Ok(response.map(|incoming| body::incoming(incoming, failed)))
}

/// HTTP/2 forbids these.
fn remove_connection_headers(headers: &mut HeaderMap) {
    for name in [CONNECTION.as_str(), TRANSFER_ENCODING.as_str(), UPGRADE.as_str(), "keep-alive", "proxy-connection"] {
        headers.remove(name);
    }
}
