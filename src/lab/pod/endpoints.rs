//! The programs that run as in pods now, and the way into each one's network.

use std::io;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::io::{AsyncWriteExt, Interest};
use tokio::net::{TcpSocket, TcpStream, UnixStream};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::manifest::Manifest;
use super::sandbox::receive_sockets;

/// A program counts as started from its first call, which can come before it listens.
const TIME_TO_LISTEN: Duration = Duration::from_secs(10);
const RETRY_PAUSE: Duration = Duration::from_millis(25);
const SANDBOX_TIMEOUT: Duration = Duration::from_secs(2);

pub struct Endpoint {
    pub program: String,
    pub manifest: Manifest,
    /// The folder that has the files of its volumes.
    pub volumes: PathBuf,
    /// To its sandbox.
    channel: tokio::sync::Mutex<UnixStream>,
    started: Instant,
    /// It is cancelled while the program is paused.
    until_unready: Mutex<CancellationToken>,
}

pub type PodPort = (Arc<Endpoint>, u16);

pub struct Connection {
    pub stream: TcpStream,
    /// It is then to be closed, so that its client turns to another pod.
    pub until_unready: CancellationToken,
}

#[derive(Clone, Default)]
pub struct Endpoints(Arc<Mutex<Vec<Arc<Endpoint>>>>);

/// Takes its endpoint off the list when it is dropped, even if a connection that is being made still holds that.
pub struct EndpointGuard {
    pub endpoint: Arc<Endpoint>,
    list: Endpoints,
}

impl Drop for EndpointGuard {
    fn drop(&mut self) {
        self.list.0.lock().retain(|other| !Arc::ptr_eq(other, &self.endpoint));
    }
}

impl Endpoints {
    pub fn add(&self, program: String, manifest: Manifest, volumes: PathBuf, channel: UnixStream) -> EndpointGuard {
        let endpoint = Arc::new(Endpoint {
            program,
            manifest,
            volumes,
            channel: channel.into(),
            started: Instant::now(),
            until_unready: Mutex::default(),
        });
        self.0.lock().push(endpoint.clone());
        EndpointGuard { endpoint, list: self.clone() }
    }

    pub fn running(&self) -> Vec<Arc<Endpoint>> {
        self.0.lock().iter().filter(|endpoint| !endpoint.until_unready.lock().is_cancelled()).cloned().collect()
    }
}

impl Endpoint {
    pub fn set_ready(&self, is_ready: bool) {
        let mut until_unready = self.until_unready.lock();
        if !is_ready {
            until_unready.cancel();
        } else if until_unready.is_cancelled() {
            *until_unready = CancellationToken::new();
        }
    }

    async fn connect(&self, port: u16) -> io::Result<TcpStream> {
        let asked = async {
            let mut channel = self.channel.lock().await;
            channel.write_u8(0).await?;
            channel.async_io(Interest::READABLE, || receive_sockets(&*channel, &mut [0])).await
        };
        let socket = tokio::time::timeout(SANDBOX_TIMEOUT, asked).await??.1.pop().ok_or(io::ErrorKind::BrokenPipe)?;
        TcpSocket::from_std_stream(socket.into()).connect(SocketAddr::new(self.manifest.address.into(), port)).await
    }
}

/// To the first of these ports that takes the connection.
pub async fn connect_to_any(ports: &[PodPort]) -> io::Result<(Connection, &PodPort)> {
    loop {
        let mut is_starting = false;
        for pod_port @ (endpoint, port) in ports {
            match endpoint.connect(*port).await {
                Ok(stream) => {
                    return Ok((Connection { stream, until_unready: endpoint.until_unready.lock().clone() }, pod_port));
                }
                Err(error) => {
                    is_starting |=
                        error.kind() == io::ErrorKind::ConnectionRefused && endpoint.started.elapsed() < TIME_TO_LISTEN
                }
            }
        }
        if !is_starting {
            return Err(io::ErrorKind::ConnectionRefused.into());
        }
        tokio::time::sleep(RETRY_PAUSE).await;
    }
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;

    #[tokio::test]
    async fn a_stopped_program_is_not_listed_although_a_connection_still_holds_it() {
        let endpoints = Endpoints::default();
        let start = |program: &str| {
            let manifest = Manifest {
                pod: Value::Null,
                container: Value::Null,
                is_from_deployment: false,
                address: [10, 0, 0, 1].into(),
            };
            endpoints.add(program.into(), manifest, PathBuf::new(), UnixStream::pair().unwrap().0)
        };
        let [stopped, _kept] = ["stopped", "kept"].map(start);
        let held = endpoints.running();
        drop(stopped);
        let listed: Vec<String> = endpoints.running().iter().map(|endpoint| endpoint.program.clone()).collect();
        assert_eq!((held.len(), listed), (2, vec!["kept".into()]));
    }
}
