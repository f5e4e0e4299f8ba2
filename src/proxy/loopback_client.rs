//! An apiserver calls itself, and trusts only a certificate that it made in memory. Interception catches those
//! connections too, so they are passed on as bytes and meet no fault.

use tokio::net::TcpStream;

use super::dial;
use super::endpoint::Endpoint;
use super::transport::Socket;

/// What it asks for in its TLS hello. Another client that does so gets what a direct connection would give it.
const SERVER_NAME: &[u8] = b"apiserver-loopback-client";

pub async fn is_on(stream: &TcpStream) -> bool {
    let mut hello = vec![0; 2048];
    // It is on this host, so its hello comes in one piece.
    let length = stream.peek(&mut hello).await.unwrap_or(0);
    hello[0] == 0x16 && memchr::memmem::find(&hello[..length], SERVER_NAME).is_some()
}

pub async fn pass_by(stream: TcpStream, endpoint: &Endpoint) -> Result<(), String> {
    let upstream = dial::connect(endpoint, None).await;
    let mut upstream = upstream.map_err(|error| format!("cannot reach the upstream ({endpoint}: {error})"))?;
    tokio::io::copy_bidirectional(&mut Socket::accepted(stream, None), &mut upstream).await.ok();
    Ok(())
}
