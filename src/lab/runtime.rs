//! A container runtime with no containers: enough of the CRI for a kubelet to become Ready.

use std::convert::Infallible;
use std::os::unix::net::UnixListener;

use http::{Request, Response};
use hyper::body::Incoming;
use hyper::server::conn::http2;
use hyper_util::rt::{TokioExecutor, TokioIo};
use prost::Message;
use tokio::task::JoinSet;
use tonic::Status;
use tonic::body::Body;
use tonic_prost::ProstCodec;

use super::port_forward::accept_with_retry;
use crate::proxy::with_any_authority;

pub async fn serve(listener: UnixListener) {
    let Ok(listener) = tokio::net::UnixListener::from_std(listener) else { return };
    let mut connections = JoinSet::new();
    loop {
        let (stream, _) = accept_with_retry(|| listener.accept()).await;
        while connections.try_join_next().is_some() {}
        // Older kubelets send the socket's path as the authority.
        let stream = TokioIo::new(with_any_authority(stream));
        let server = http2::Builder::new(TokioExecutor::new());
        connections.spawn(server.serve_connection(stream, hyper::service::service_fn(route)));
    }
}

async fn route(request: Request<Incoming>) -> Result<Response<Body>, Infallible> {
    let path = request.uri().path().to_owned();
    let (service, method) = path.rsplit_once('/').unwrap_or_default();
    Ok(match method {
        "Version" => answer(request, version()).await,
        "Status" => answer(request, status()).await,
        // Before it had versions, the API named a file system in another way, and none was needed.
        "ImageFsInfo" if service.starts_with("/runtime.v1") => answer(request, image_filesystem()).await,
        "ImageFsInfo" | "RuntimeConfig" | "UpdateRuntimeConfig" => answer(request, ()).await,
        _ if method.starts_with("List") => answer(request, ()).await,
        _ => Status::unimplemented("a lab runs no containers").into_http(),
    })
}

/// No answer depends on its request, so that is decoded as an empty message.
async fn answer<M: Message + Clone + 'static>(request: Request<Incoming>, message: M) -> Response<Body> {
    let method = tower::service_fn(move |_: tonic::Request<()>| {
        std::future::ready(Ok::<_, Status>(tonic::Response::new(message.clone())))
    });
    tonic::server::Grpc::new(ProstCodec::default()).unary(method, request).await
}

fn version() -> VersionResponse {
    VersionResponse {
        version: "0.1.0".into(),
        runtime_name: "kubefault".into(),
        runtime_version: "0.1.0".into(),
        runtime_api_version: "v1".into(),
    }
}

fn status() -> StatusResponse {
    let conditions = ["RuntimeReady", "NetworkReady"].map(|kind| Condition { kind: kind.into(), holds: true });
    StatusResponse { status: RuntimeStatus { conditions: conditions.into() } }
}

fn image_filesystem() -> ImageFsInfoResponse {
    let id = FilesystemId { mountpoint: "/var/lib".into() };
    ImageFsInfoResponse { filesystem: FilesystemUsage { id, used_bytes: (), inodes_used: () } }
}

// These messages have the same numbers in every version of the API.

#[derive(Clone, Message)]
struct VersionResponse {
    #[prost(string, tag = "1")]
    version: String,
    #[prost(string, tag = "2")]
    runtime_name: String,
    #[prost(string, tag = "3")]
    runtime_version: String,
    #[prost(string, tag = "4")]
    runtime_api_version: String,
}

#[derive(Clone, Message)]
struct StatusResponse {
    #[prost(message, required, tag = "1")]
    status: RuntimeStatus,
}

#[derive(Clone, Message)]
struct RuntimeStatus {
    #[prost(message, repeated, tag = "1")]
    conditions: Vec<Condition>,
}

#[derive(Clone, Message)]
struct Condition {
    #[prost(string, tag = "1")]
    kind: String,
    #[prost(bool, tag = "2")]
    holds: bool,
}

#[derive(Clone, Message)]
struct ImageFsInfoResponse {
    #[prost(message, required, tag = "1")]
    filesystem: FilesystemUsage,
}

/// An empty message reads as a count of 0.
#[derive(Clone, Message)]
struct FilesystemUsage {
    #[prost(message, required, tag = "2")]
    id: FilesystemId,
    #[prost(message, required, tag = "3")]
    used_bytes: (),
    #[prost(message, required, tag = "4")]
    inodes_used: (),
}

#[derive(Clone, Message)]
struct FilesystemId {
    #[prost(string, tag = "1")]
    mountpoint: String,
}
