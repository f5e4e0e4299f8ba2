//! What an apiserver asks the simulated node for. An operator may read a pod's log before it reports any status.

use std::convert::Infallible;

use http::{Request, Response, StatusCode};
use hyper::body::Incoming;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_rustls::TlsAcceptor;

/// Serves one connection.
pub async fn serve_kubelet_api(connection: impl AsyncRead + AsyncWrite + Unpin, tls: TlsAcceptor) {
    let Ok(connection) = tls.accept(connection).await else { return };
    let service = service_fn(async |request| Ok::<_, Infallible>(answer(&request)));
    hyper::server::conn::http1::Builder::new().serve_connection(TokioIo::new(connection), service).await.ok();
}

fn answer(request: &Request<Incoming>) -> Response<String> {
    if request.uri().path().starts_with("/containerLogs/") {
        return Response::default();
    }
    let mut refusal = Response::new("nothing runs in a simulated pod".into());
    *refusal.status_mut() = StatusCode::NOT_IMPLEMENTED;
    refusal
}
