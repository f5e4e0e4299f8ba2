//! Upgrades and endless bodies on the kube link, with real kubectl. A script stands in for an apiserver and the
//! kubelet behind it, since no container runs here. It speaks only HTTP/1.1, as some balancers do.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::Command;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::json;

use crate::support::api::{Api, BOTH};
use crate::support::cluster::{KUBERNETES, kubeconfig};
use crate::support::pki::{Authority, provider};
use crate::support::process::{Folder, Port, Running, program, run};
use crate::support::proxy::Proxy;
use crate::support::{PATIENCE, connect, wait_until};

type Peer = BufReader<rustls::StreamOwned<rustls::ServerConnection, TcpStream>>;

const ODD_EVENTS: &str = "not json\n{\"type\":\"ADDED\",\"object\":{\"metadata\":{\"resourceVersion\":\"5\"}}}\n";

fn send(peer: &mut Peer, bytes: impl AsRef<[u8]>) -> Option<()> {
    peer.get_mut().write_all(bytes.as_ref()).ok()
}

fn take(peer: &mut Peer, length: usize) -> Option<Vec<u8>> {
    let mut bytes = vec![0; length];
    peer.read_exact(&mut bytes).ok().map(|()| bytes)
}

fn converse(peer: &mut Peer) -> Option<()> {
    loop {
        let head: Vec<String> = peer.lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
        let header = |name: &str| head.iter().find_map(|line| line.strip_prefix(name));
        let path = head.first()?.split([' ', '?']).nth(1)?;
        let chunked = |text: &str| {
            let head = "HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nTransfer-Encoding: chunked";
            format!("{head}\r\n\r\n{:x}\r\n{text}\r\n", text.len())
        };
        let body = match path.rsplit('/').next()? {
            "exec" => return exec(peer, header("Sec-WebSocket-Key: ").or(header("Sec-Websocket-Key: "))?),
            "portforward" if header("Upgrade: SPDY").is_some() => return forward_port(peer),
            "log" => return send(peer, chunked("first line\n")).and_then(|()| take(peer, 1)).map(drop),
            "pods" => return send(peer, chunked(ODD_EVENTS) + "0\r\n\r\n"),
            "api" => json!({"versions": ["v1"]}),
            "v1" => {
                json!({"groupVersion": "v1", "resources": [{"name": "pods", "namespaced": true, "kind": "Pod", "verbs": ["get"]}]})
            }
            "web" => json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "web", "namespace": "default"},
                "spec": {"containers": [{"name": "main"}]}, "status": {"phase": "Running"}}),
            _ => json!({}),
        };
        let status = if header("Upgrade: ").is_some() { 400 } else { 200 };
        let body = body.to_string();
        send(
            peer,
            format!(
                "HTTP/1.1 {status} -\r\nContent-Type: application/json\r\nContent-Length: {}\r\n\r\n{body}",
                body.len()
            ),
        )?;
    }
}

/// Over WebSocket: greets in the same write as the 101, echoes stdin in capitals, and reports exit code 7.
fn exec(peer: &mut Peer, key: &str) -> Option<()> {
    let message = |channel: u8, text: &[u8]| {
        [&[0x82, 126][..], &(text.len() as u16 + 1).to_be_bytes(), &[channel], text].concat()
    };
    let proof = format!("{key}258EAFA5-E914-47DA-95CA-C5AB0DC85B11");
    let proof = BASE64_STANDARD.encode(ring::digest::digest(&ring::digest::SHA1_FOR_LEGACY_USE_ONLY, proof.as_bytes()));
    let head = format!(
        "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\
         Sec-WebSocket-Accept: {proof}\r\nSec-WebSocket-Protocol: v5.channel.k8s.io\r\n\r\n"
    );
    send(peer, [head.into_bytes(), message(1, b"hello ")].concat())?;
    loop {
        let length = usize::from(take(peer, 2)?[1] & 0x7f);
        let mask = take(peer, 4)?;
        let payload: Vec<u8> =
            take(peer, length)?.iter().zip(mask.iter().cycle()).map(|(byte, mask)| byte ^ mask).collect();
        match &payload[..] {
            [0, input @ ..] => send(peer, message(1, &input.to_ascii_uppercase()))?,
            [255, ..] => break,
            _ => {}
        }
    }
    let status = json!({"status": "Failure", "reason": "NonZeroExitCode", "details": {"causes": [{"reason": "ExitCode", "message": "7"}]}});
    send(peer, [message(3, status.to_string().as_bytes()), vec![0x88, 2, 0x03, 0xe8]].concat())?;
    std::io::copy(peer, &mut std::io::sink()).ok().map(drop)
}

/// Over SPDY: accepts every stream, and echoes its data.
fn forward_port(peer: &mut Peer) -> Option<()> {
    let head = "Connection: Upgrade\r\nUpgrade: SPDY/3.1\r\nX-Stream-Protocol-Version: portforward.k8s.io";
    send(peer, format!("HTTP/1.1 101 Switching Protocols\r\n{head}\r\n\r\n"))?;
    let mut headers = flate2::write::ZlibEncoder::new(Vec::new(), flate2::Compression::fast());
    loop {
        let head = take(peer, 8)?;
        let payload = take(peer, u32::from_be_bytes([0, head[5], head[6], head[7]]) as usize)?;
        if head[0] & 0x80 == 0 {
            send(peer, [head, payload].concat())?;
        } else if head[3] == 1 {
            headers.write_all(&[0; 4]).and_then(|()| headers.flush()).ok()?;
            let reply = [&payload[..4], &std::mem::take(headers.get_mut())].concat();
            send(peer, [&[0x80, 3, 0, 2][..], &(reply.len() as u32).to_be_bytes(), &reply].concat())?;
        }
    }
}

struct Setup {
    proxy: Proxy,
    authority: Authority,
    folder: Folder,
}

impl Setup {
    fn new() -> Self {
        let authority = Authority::new("ca");
        let folder = Folder::new();
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let own = authority.issue("server");
        let route = format!("--kube=127.0.0.1:0=https://{}", listener.local_addr().unwrap());
        let config =
            rustls::ServerConfig::builder_with_provider(provider()).with_safe_default_protocol_versions().unwrap();
        let config = Arc::new(config.with_no_client_auth().with_single_cert(own.chain(), own.private_key()).unwrap());
        std::thread::spawn(move || {
            for socket in listener.incoming().flatten() {
                socket.set_read_timeout(Some(PATIENCE)).unwrap();
                let tls = rustls::ServerConnection::new(config.clone()).unwrap();
                std::thread::spawn(|| converse(&mut BufReader::new(rustls::StreamOwned::new(tls, socket))));
            }
        });
        let proxy = Proxy::start(&[
            "--allow-destructive",
            &route,
            "--tls-cert",
            &own.cert,
            "--tls-key",
            &own.key,
            "--upstream-ca",
            &authority.files.cert,
        ]);
        folder.write("kubeconfig", kubeconfig(proxy.address, &authority, &own));
        Self { proxy, authority, folder }
    }

    /// A shell command in which `kubectl` goes through the proxy.
    fn shell(&self, script: &str) -> Command {
        let mut command = Command::new("/bin/sh");
        let kubectl = program(&format!("kubectl@{KUBERNETES}"));
        command.env_clear().env("HOME", self.folder.path()).env("KUBECONFIG", self.folder.join("kubeconfig"));
        command.env("PATH", kubectl.parent().unwrap()).args(["-c", script]);
        command
    }
}

#[test]
fn kubectl_exec_works_over_websocket_and_can_be_refused() {
    let setup = Setup::new();
    let exec = || run(&mut setup.shell("echo world | kubectl exec -i web -- cat"));
    assert_eq!(exec().exited(7).stdout, "hello WORLD\n");
    setup.proxy.inject("match: {link: kube, subresource: exec}, fault: {error: forbidden}");
    assert!(exec().exited(1).stderr.contains("is forbidden"));
}

#[test]
fn kubectl_port_forward_falls_back_to_spdy_and_carries_data() {
    let setup = Setup::new();
    let local = Port::reserve();
    let script = format!("exec kubectl port-forward --address 127.0.0.1 web {}:80 >&2", local.address.port());
    let forwarder = Running::start(&mut setup.shell(&script));
    wait_until("kubectl listens", || forwarder.log().contains("Forwarding from"));
    let mut socket = connect(local.address);
    let sent = vec![7; 60_000];
    let mut echoed = vec![0; 60_000];
    socket.write_all(&sent).unwrap();
    socket.read_exact(&mut echoed).unwrap();
    assert!(echoed == sent);
}

#[test]
fn a_followed_log_arrives_before_it_ends() {
    let setup = Setup::new();
    let mut follower = Running::start(&mut setup.shell("exec kubectl logs --follow web >&2"));
    wait_until("the line is out", || follower.log().contains("first line"));
    follower.assert_alive();
}

#[tokio::test]
async fn an_event_that_cannot_be_decoded_passes_and_the_fault_is_skipped() {
    let setup = Setup::new();
    for http in BOTH {
        let watch = || {
            Api::connect(setup.proxy.address, http, |alpn| setup.authority.client_config(None, alpn))
                .get("/api/v1/pods?watch=1&resourceVersion=1")
        };
        setup.proxy.lift();
        assert_eq!(watch().text(), ODD_EVENTS);
        setup.proxy.inject("match: {link: kube}, fault: {watch: drop}");
        assert_eq!(watch().text(), "not json\n");
        let counters = setup.proxy.counters();
        assert_eq!((counters.fired, counters.skipped), (1, 1));
    }
    setup.proxy.has_skipped("could not be decoded").await;
}
