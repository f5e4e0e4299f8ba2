//! A cluster behind a forward proxy. The proxy is scripted, and kubectl's direct kubeconfig shows that it is a fair one.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::Runtime;
use tokio_rustls::TlsAcceptor;

use super::kubeconfigs::{WHO, config};
use super::{CLUSTER, Desk};
use crate::support::process::{Port, run};
use crate::support::{assert_contains, plan, tls_server};

/// As a URL has it, and as the proxy sees it.
const LOGIN: [&str; 2] = ["me:hush%2F1", "me:hush/1"];

/// It leads to the shared cluster, for a client that asks for `target`.
struct ForwardProxy {
    address: SocketAddr,
    tunnels: Arc<AtomicUsize>,
    _runtime: Runtime,
}

impl ForwardProxy {
    fn start(scheme: &'static str, target: SocketAddr) -> Self {
        let runtime = Runtime::new().unwrap();
        let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let address = listener.local_addr().unwrap();
        let tls = TlsAcceptor::from(tls_server(&CLUSTER.ca.issue("proxy")));
        let tunnels = Arc::new(AtomicUsize::new(0));
        let counter = tunnels.clone();
        runtime.spawn(async move {
            while let Ok((socket, _)) = listener.accept().await {
                let tls = tls.clone();
                let counter = counter.clone();
                tokio::spawn(async move {
                    match scheme {
                        "https" => carry(tls.accept(socket).await?, scheme, target, &counter).await,
                        _ => carry(socket, scheme, target, &counter).await,
                    }
                });
            }
        });
        Self { address, tunnels, _runtime: runtime }
    }
}

trait Stream: AsyncRead + AsyncWrite + Unpin {}
impl<T: AsyncRead + AsyncWrite + Unpin> Stream for T {}

async fn carry(client: impl Stream, scheme: &str, target: SocketAddr, tunnels: &AtomicUsize) -> io::Result<()> {
    let mut client = BufReader::new(client);
    let is_granted = match scheme {
        "socks5" => socks(&mut client, target).await?,
        _ => connect(&mut client, target).await?,
    };
    client.flush().await?;
    if is_granted {
        tunnels.fetch_add(1, Ordering::Relaxed);
        tokio::io::copy_bidirectional(&mut client, &mut TcpStream::connect(CLUSTER.address).await?).await?;
    }
    Ok(())
}

async fn connect(client: &mut BufReader<impl Stream>, target: SocketAddr) -> io::Result<bool> {
    let mut head = String::new();
    while client.read_line(&mut head).await? > 2 {}
    let is_granted = head.starts_with(&format!("CONNECT {target} HTTP/1.1\r\n"))
        && head.contains(&format!("Proxy-Authorization: Basic {}\r\n", BASE64_STANDARD.encode(LOGIN[1])));
    client.write_all(format!("HTTP/1.1 {} -\r\n\r\n", if is_granted { 200 } else { 407 }).as_bytes()).await?;
    Ok(is_granted)
}

async fn socks(client: &mut impl Stream, target: SocketAddr) -> io::Result<bool> {
    async fn counted(client: &mut impl Stream) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; client.read_u8().await?.into()];
        client.read_exact(&mut bytes).await.map(|_| bytes)
    }
    let _version = client.read_u8().await?;
    let _methods = counted(client).await?;
    client.write_all(&[5, 2]).await?;
    let _version = client.read_u8().await?;
    let user = counted(client).await?;
    let password = counted(client).await?;
    let is_known = [user, password].join(&b':') == LOGIN[1].as_bytes();
    client.write_all(&[1, u8::from(!is_known)]).await?;
    let command = client.read_u32().await?;
    let address = client.read_u32().await?;
    let port = client.read_u16().await?;
    client.write_all(&[5, 0, 0, 1, 0, 0, 0, 0, 0, 0]).await?;
    Ok(is_known && command == 0x0501_0001 && SocketAddr::from((address.to_be_bytes(), port)) == target)
}

fn token() -> Value {
    json!({"token": "alice-token"})
}

#[test]
fn proxy_url_is_the_way_to_the_cluster() {
    let desk = Desk::new();
    let closed = Port::reserve();
    let script = format!(
        "{WHO}; KUBECONFIG=$KUBEFAULT_DIRECT_KUBECONFIG {WHO}; kubectl get --raw /openapi/v2 > large && ! grep hush $KUBECONFIG"
    );
    for scheme in ["http", "https", "socks5"] {
        let proxy = ForwardProxy::start(scheme, closed.address);
        let cluster = |login: &str| json!({"server": format!("https://{}", closed.address), "proxy-url": format!("{scheme}://{login}@{}", proxy.address)});
        let ran = desk.exec_with(cluster(LOGIN[0]), token(), &script).succeeded();
        assert_eq!(ran.stdout, "alicealice");
        assert!(desk.json("large")["paths"].is_object());
        assert!(!(desk.all_in("out") + &ran.stderr).contains("hush"));

        let refused = desk.exec_with(cluster("me:hush"), token(), "true").exited(4);
        assert_contains(&refused.stderr, &format!("the proxy at {}", proxy.address));
        assert!(!refused.stderr.contains("hush"), "{}", refused.stderr);

        desk.folder.write("config", config(cluster(LOGIN[0]), token()));
        desk.folder.write("cut.yaml", plan("- {name: cut, match: {link: kube}, fault: {partition: blackhole}}"));
        assert_contains(&desk.run("exec --plan cut.yaml --timeout 2s", WHO).exited(1).stderr, "did not end within");
    }
}

#[test]
fn the_environments_proxy_is_used_unless_no_proxy_names_the_cluster() {
    let desk = Desk::new();
    // It leads to this host, and Go does not count it as loopback.
    let server = SocketAddr::from(([0, 0, 0, 0], CLUSTER.address.port()));
    let proxy = ForwardProxy::start("http", server);
    let cluster = json!({"server": format!("https://{server}"), "tls-server-name": "localhost"});
    desk.folder.write("config", config(cluster, token()));
    for (no_proxy, is_used) in [("example.com", true), ("0.0.0.0/8", false)] {
        let mut command = desk.command("exec --plan slow.yaml", WHO);
        command.env("HTTPS_PROXY", format!("{}@{}", LOGIN[0], proxy.address)).env("NO_PROXY", no_proxy);
        assert_eq!(run(&mut command).succeeded().stdout, "alice");
        assert_eq!(proxy.tunnels.swap(0, Ordering::Relaxed) > 0, is_used);
    }
}
