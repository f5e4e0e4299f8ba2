//! Carries a client's connections to the proxy from an address of that client's own.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::task::JoinSet;

#[derive(Clone, Copy)]
pub struct PortForward {
    pub source: Ipv4Addr,
    pub target: SocketAddr,
}

impl PortForward {
    /// Linux answers at all of 127.0.0.0/8, and macOS only at the addresses that it was given.
    pub fn check_source(self) -> io::Result<()> {
        let source = self.source;
        std::net::TcpListener::bind((source, 0)).map(drop).map_err(|error| {
            let advice = format!("on macOS, add it with `sudo ifconfig lo0 alias {source}`");
            io::Error::new(error.kind(), format!("this host lacks its address, {source} ({error}); {advice}"))
        })
    }

    /// The listener must not block.
    pub async fn serve(self, listener: std::net::TcpListener) {
        let Ok(listener) = TcpListener::from_std(listener) else { return };
        let mut connections = JoinSet::new();
        loop {
            let (mut inner, _) = accept_with_retry(|| listener.accept()).await;
            while connections.try_join_next().is_some() {}
            connections.spawn(async move {
                if self.carry(&mut inner).await.is_err() {
                    // A reset is passed on as one.
                    socket2::SockRef::from(&inner).set_linger(Some(Duration::ZERO)).ok();
                }
            });
        }
    }

    async fn carry(self, inner: &mut TcpStream) -> io::Result<()> {
        let socket = TcpSocket::new_v4()?;
        socket.bind((self.source, 0).into())?;
        let mut outer = socket.connect(self.target).await?;
        inner.set_nodelay(true).and(outer.set_nodelay(true))?;
        tokio::io::copy_bidirectional(inner, &mut outer).await.map(drop)
    }
}

/// Giving up on one failed `accept` would look like a partition that nobody asked for.
pub async fn accept_with_retry<T, F: Future<Output = io::Result<T>>>(accept: impl Fn() -> F) -> T {
    loop {
        match accept().await {
            Ok(accepted) => return accepted,
            Err(_) => tokio::time::sleep(Duration::from_millis(50)).await,
        }
    }
}
