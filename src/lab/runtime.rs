//! A container runtime with no containers: enough of the CRI for a kubelet to become Ready.

use std::os::unix::net::UnixListener;

use bytes::Bytes;
use h2::RecvStream;
use h2::server::SendResponse;
use http::{HeaderMap, HeaderName, Request, Response};
use tokio::net::UnixStream;
use tokio::task::JoinSet;

use super::door::until_it_works;
use crate::inject::etcd::grpc_frame;
use crate::inject::protobuf::{put_bytes, put_integer};
use crate::proxy::with_any_authority;
use crate::rules::model::GrpcCode;

pub async fn serve(listener: UnixListener) {
    let Ok(listener) = tokio::net::UnixListener::from_std(listener) else { return };
    let mut connections = JoinSet::new();
    loop {
        let (stream, _) = until_it_works(|| listener.accept()).await;
        while connections.try_join_next().is_some() {}
        connections.spawn(converse(stream));
    }
}

async fn converse(stream: UnixStream) -> Result<(), h2::Error> {
    // Older kubelets send the socket's path as the authority.
    let (mut connection, mut calls) = (h2::server::handshake(with_any_authority(stream)).await?, JoinSet::new());
    while let Some((request, respond)) = connection.accept().await.transpose()? {
        while calls.try_join_next().is_some() {}
        calls.spawn(call(request, respond));
    }
    Ok(())
}

async fn call(mut request: Request<RecvStream>, mut respond: SendResponse<Bytes>) -> Result<(), h2::Error> {
    while let Some(data) = request.body_mut().data().await.transpose()? {
        request.body_mut().flow_control().release_capacity(data.len())?;
    }
    let mut response = Response::new(());
    response.headers_mut().insert(http::header::CONTENT_TYPE, http::HeaderValue::from_static("application/grpc"));
    let (mut stream, message) = (respond.send_response(response, false)?, answer(request.uri().path()));
    let code = if message.is_some() { 0 } else { GrpcCode::Unimplemented.number() };
    message.map(|message| stream.send_data(grpc_frame(&message), false)).transpose()?;
    stream.send_trailers(HeaderMap::from_iter([(HeaderName::from_static("grpc-status"), code.into())]))
}

fn nested(fields: &[(u64, &[u8])]) -> Vec<u8> {
    let mut message = Vec::new();
    fields.iter().for_each(|(number, bytes)| put_bytes(&mut message, *number, bytes));
    message
}

/// These messages have the same numbers in every version of the API.
fn answer(path: &str) -> Option<Vec<u8>> {
    let (service, method) = path.rsplit_once('/')?;
    let holding = |condition: &[u8]| {
        let mut message = nested(&[(1, condition)]);
        put_integer(&mut message, 2, 1);
        message
    };
    Some(match method {
        "Version" => nested(&[(1, b"0.1.0"), (2, b"kubefault"), (3, b"0.1.0"), (4, b"v1")]),
        "Status" => nested(&[(1, &nested(&[(1, &holding(b"RuntimeReady")), (1, &holding(b"NetworkReady"))]))]),
        // Before it had versions, the API named a file system in another way, and none was needed.
        "ImageFsInfo" if service.starts_with("/runtime.v1") => {
            nested(&[(1, &nested(&[(2, &nested(&[(1, b"/var/lib")])), (3, &[]), (4, &[])]))])
        }
        "ImageFsInfo" | "RuntimeConfig" | "UpdateRuntimeConfig" => Vec::new(),
        list if list.starts_with("List") => Vec::new(),
        _ => return None,
    })
}
