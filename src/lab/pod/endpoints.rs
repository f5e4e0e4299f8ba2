//! The programs that run as in pods now, and the way into each one's network.

use std::io;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::{Arc, Weak};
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
pub struct Endpoints(Arc<Mutex<Vec<Weak<Endpoint>>>>);

impl Endpoints {
    /// It is listed until the result is dropped.
    pub fn add(&self, program: String, manifest: Manifest, volumes: PathBuf, channel: UnixStream) -> Arc<Endpoint> {
        let endpoint = Arc::new(Endpoint {
            program,
            manifest,
            volumes,
            channel: channel.into(),
            started: Instant::now(),
            until_unready: Mutex::default(),
        });
        self.0.lock().push(Arc::downgrade(&endpoint));
        endpoint
    }

    pub fn running(&self) -> Vec<Arc<Endpoint>> {
        let mut all = self.0.lock();
        all.retain(|endpoint| endpoint.strong_count() > 0);
        all.iter().filter_map(Weak::upgrade).filter(|endpoint| !endpoint.until_unready.lock().is_cancelled()).collect()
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
