//! Where binaries come from. A local server stands in for the projects' download sites.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::process::{Command, Stdio};
use std::sync::{Arc, Mutex};

use ring::digest::{self, Algorithm};
use rustix::process::Signal;

use crate::support::pki::Authority;
use crate::support::process::{Folder, Running, kubefault, run};
use crate::support::{assert_contains, tls_server, wait_until};

const ARCH: &str = if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" };

#[derive(Default)]
struct Site {
    files: HashMap<String, Vec<u8>>,
    requests: Vec<String>,
    /// It sends half of each program, and then nothing.
    stalls: bool,
    /// Where paths below `/moved` lead.
    moved_to: String,
}

struct Setup {
    site: Arc<Mutex<Site>>,
    url: String,
    folder: Folder,
}

fn script(says: &str) -> Vec<u8> {
    format!("#!/bin/sh\necho {says}\n#{}\n", "-".repeat(1000)).into()
}

fn checksum(algorithm: &'static Algorithm, bytes: &[u8]) -> String {
    hex::encode(digest::digest(algorithm, bytes))
}

fn sha256(bytes: &[u8]) -> String {
    checksum(&digest::SHA256, bytes)
}

fn kubectl_path() -> String {
    format!("/v1.30.7/bin/linux/{ARCH}/kubectl")
}

/// The archive, and then its checksums.
fn etcd_release(version: &str) -> [(String, Vec<u8>); 2] {
    let name = format!("etcd-v{version}-linux-{ARCH}");
    let mut archive = tar::Builder::new(flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast()));
    for program in ["etcd", "etcdctl"] {
        let mut header = tar::Header::new_gnu();
        let content = script(&format!("Version: {version}"));
        header.set_size(content.len() as u64);
        archive.append_data(&mut header, format!("{name}/{program}"), &content[..]).unwrap();
    }
    let archive = archive.into_inner().unwrap().finish().unwrap();
    let sums = format!("00  other.zip\n{}  {name}.tar.gz\n", sha256(&archive));
    [(format!("/v{version}/{name}.tar.gz"), archive), (format!("/v{version}/SHA256SUMS"), sums.into())]
}

fn releases() -> HashMap<String, Vec<u8>> {
    let kubectl = script("Client Version: v1.30.7");
    let kubernetes = [
        ("/stable-1.30.txt".into(), "v1.30.7".into()),
        (format!("{}.sha256", kubectl_path()), sha256(&kubectl).into()),
        (kubectl_path(), kubectl),
    ];
    kubernetes.into_iter().chain(etcd_release("3.6.1")).collect()
}

fn serve(connections: impl Iterator<Item = impl Read + Write>, site: &Mutex<Site>) {
    let mut stalled = Vec::new();
    for mut stream in connections {
        let head: Vec<String> =
            BufReader::new(&mut stream).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
        let path = head[0].split(' ').nth(1).unwrap();
        let mut site = site.lock().unwrap();
        let (status, body) = site.files.get(path).map_or((404, &[][..]), |body| (200, body));
        let status = match path.strip_prefix("/moved") {
            Some(path) => format!("302 -\r\nLocation: {}{path}", site.moved_to),
            None => format!("{status} -"),
        };
        let stalls = site.stalls && body.starts_with(b"#!");
        write!(stream, "HTTP/1.1 {status}\r\nConnection: close\r\nContent-Length: {}\r\n\r\n", body.len()).unwrap();
        stream.write_all(&body[..if stalls { body.len() / 2 } else { body.len() }]).unwrap();
        stalled.extend(stalls.then_some(stream));
        site.requests.push(path.into());
    }
}

impl Setup {
    fn new() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let site = Arc::new(Mutex::new(Site { files: releases(), moved_to: url.clone(), ..Site::default() }));
        let served = site.clone();
        std::thread::spawn(move || serve(listener.incoming().flatten(), &served));
        Self { site, url, folder: Folder::new() }
    }

    /// With an empty cache, and no conda unless the test puts one in `path`.
    fn fetch(&self, wanted: &str) -> Command {
        let mut command = kubefault();
        command.env_clear().env("PATH", self.folder.join("path")).env("KUBEFAULT_CACHE_DIR", self.folder.join("cache"));
        command.env("KUBEFAULT_ETCD_RELEASES", &self.url).env("KUBEFAULT_KUBERNETES_RELEASES", &self.url);
        command.args(["fetch", wanted]);
        command
    }

    fn add(&self, files: impl IntoIterator<Item = (String, Vec<u8>)>) {
        self.site.lock().unwrap().files.extend(files);
    }

    fn requests_for(&self, part: &str) -> usize {
        self.site.lock().unwrap().requests.iter().filter(|path| path.contains(part)).count()
    }

    fn downloads(&self) -> usize {
        self.site.lock().unwrap().requests.iter().filter(|path| **path == kubectl_path()).count()
    }
}

#[test]
fn releases_are_downloaded_once_and_then_come_from_the_cache() {
    let setup = Setup::new();
    let first = run(setup.fetch("kubectl@1.30").arg("etcd@3.6.1")).succeeded();
    assert_contains(&first.stderr, "downloading");
    let expected =
        ["kubernetes-1.30.7/kubectl", "etcd-3.6.1/etcd"].map(|path| setup.folder.join(&format!("cache/{path}")));
    assert_eq!(first.stdout.lines().collect::<Vec<_>>(), expected);

    setup.site.lock().unwrap().files.clear();
    assert_eq!(run(setup.fetch("kubectl@1.30.7").arg("etcd@3.6")).succeeded().stdout, first.stdout);
    run(&mut setup.fetch("etcdctl@3.6.1")).succeeded();
}

#[test]
fn a_named_folder_comes_first_if_it_has_the_version() {
    let setup = Setup::new();
    let own = setup.folder.script("assets/kubectl", "echo v1.29.1");
    let fetch = |wanted| run(setup.fetch(wanted).env("KUBEBUILDER_ASSETS", setup.folder.join("assets"))).succeeded();
    assert_eq!(fetch("kubectl@1.29").stdout.trim(), own);
    assert_eq!(setup.downloads(), 0);
    assert_contains(&fetch("kubectl@1.30.7").stdout, "cache/kubernetes-1.30.7");
}

#[test]
fn conda_comes_before_a_download_and_its_failure_is_no_end() {
    let setup = Setup::new();
    setup.folder.script("path/mamba", &format!("echo \"$@\" > {}; exit 1", setup.folder.join("asked")));
    run(&mut setup.fetch("kubectl@1.30.7")).succeeded();
    assert_contains(&setup.folder.read("asked"), "--override-channels --channel conda-forge");
    assert_contains(&setup.folder.read("asked"), "kubernetes-client=1.30.7");
}

#[test]
fn a_wrong_checksum_is_refused_and_the_error_says_what_to_install() {
    let setup = Setup::new();
    setup.site.lock().unwrap().files.get_mut(&kubectl_path()).unwrap().push(b'\n');
    for _ in ["downloads", "has nothing in the cache"] {
        let refused = run(&mut setup.fetch("kubectl@1.30.7")).exited(4);
        assert_contains(&refused.stderr, "is not its published checksum");
        assert_contains(&refused.stderr, "Install micromamba, or put kubectl 1.30.7 in a folder");
    }
}

#[test]
fn a_second_run_waits_for_the_first_and_survives_its_death_in_mid_download() {
    let setup = Setup::new();
    setup.site.lock().unwrap().stalls = true;
    let mut first = Running::start(&mut setup.fetch("kubectl@1.30.7"));
    wait_until("half is sent", || setup.downloads() == 1);
    setup.site.lock().unwrap().stalls = false;
    let mut others = [(); 2].map(|()| Running::start(setup.fetch("kubectl@1.30.7").stdout(Stdio::null())));
    wait_until("the others wait", || others.iter().all(|other| other.log().contains("waiting for another")));

    first.end_with(Signal::KILL);
    assert_eq!(others.each_mut().map(Running::exit_code), [Some(0); 2]);
    assert_eq!(setup.downloads(), 2);
    assert_eq!(setup.folder.read("cache/kubernetes-1.30.7/kubectl").as_bytes(), releases()[&kubectl_path()]);
    let mut cache = std::fs::read_dir(setup.folder.join("cache")).unwrap().flatten();
    assert!(!cache.any(|entry| entry.file_name().to_string_lossy().contains("partial")));
}

#[test]
fn old_kubernetes_releases_are_checked_against_the_checksum_that_they_have() {
    for (version, extension, algorithm, is_enough) in [
        ("1.9.6", "sha1", &digest::SHA1_FOR_LEGACY_USE_ONLY, true),
        ("1.15.0", "sha512", &digest::SHA512, true),
        ("1.15.0", "sha1", &digest::SHA1_FOR_LEGACY_USE_ONLY, false),
        ("1.16.0", "sha512", &digest::SHA512, false),
    ] {
        let setup = Setup::new();
        let path = format!("/v{version}/bin/linux/{ARCH}/kubectl");
        let program = script(&format!("v{version}"));
        let fetch = || run(&mut setup.fetch(&format!("kubectl@{version}")));
        setup.add([(format!("{path}.{extension}"), format!("{}\n", checksum(algorithm, &program)).into())]);
        setup.add([(path.clone(), [&program[..], b"#"].concat())]);
        assert_contains(
            &fetch().exited(4).stderr,
            if is_enough { "not its published checksum" } else { "does not exist" },
        );
        setup.add([(path, program)]);
        fetch().exited(if is_enough { 0 } else { 4 });
    }
}

#[test]
fn only_an_etcd_from_before_the_checksums_is_taken_without_one() {
    let setup = Setup::new();
    let [(path, archive), _] = etcd_release("3.2.21");
    let mut damaged = archive.clone();
    // The last eight bytes are the CRC and the length.
    damaged[archive.len() - 8] ^= 1;
    setup.add([(path.clone(), damaged)]);
    assert_contains(&run(&mut setup.fetch("etcd@3.2")).exited(4).stderr, "cannot unpack");
    setup.add([(path, archive)]);
    let fetched = run(&mut setup.fetch("etcd@3.2")).succeeded();
    assert_contains(&fetched.stderr, "for which no checksum is published");
    assert_contains(&fetched.stdout, "etcd-3.2.21/etcd");

    setup.add(etcd_release("3.4.16").into_iter().take(1));
    assert_contains(&run(&mut setup.fetch("etcd@3.4.16")).exited(4).stderr, "SHA256SUMS does not exist");
    assert_contains(&run(&mut setup.fetch("etcd@3.99")).exited(4).stderr, "needs its patch number");
}

#[test]
fn redirects_are_followed_but_not_out_of_https() {
    let setup = Setup::new();
    let authority = Authority::new("site");
    let tls = tls_server(&authority.issue("site"));
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    let site = setup.site.clone();
    std::thread::spawn(move || {
        let secure = |socket| rustls::StreamOwned::new(rustls::ServerConnection::new(tls.clone()).unwrap(), socket);
        serve(listener.incoming().flatten().map(secure), &site);
    });
    let fetch = || {
        let mut command = setup.fetch("kubectl@1.30");
        command.env("KUBEFAULT_KUBERNETES_RELEASES", format!("https://me:hush@{address}/moved"));
        run(command.env("SSL_CERT_FILE", &authority.files.cert))
    };
    let refused = fetch().exited(4);
    assert_contains(&refused.stderr, "it redirects from https to http");
    setup.site.lock().unwrap().moved_to = format!("https://localhost:{}", address.port());
    assert!(!(fetch().succeeded().stderr + &refused.stderr).contains("hush"));
}

#[test]
fn etcd_is_told_that_its_architecture_is_wanted_even_for_its_version() {
    let setup = Setup::new();
    let as_on_arm64 = format!("[ \"$ETCD_UNSUPPORTED_ARCH\" = {ARCH} ] && echo etcd Version: 3.4.16");
    let own = setup.folder.script("own/etcd", &as_on_arm64);
    assert_eq!(run(setup.fetch("etcd").args(["--bin-dir", &setup.folder.join("own")])).succeeded().stdout.trim(), own);
}

#[test]
fn the_default_etcd_is_a_supported_one_wherever_there_is_one() {
    let setup = Setup::new();
    let default = || run(&mut setup.fetch("etcd")).succeeded().stdout;
    setup.add(etcd_release("3.4.16"));
    setup.folder.script("path/etcd", "echo etcd Version: 3.5.12");
    assert_contains(&default(), "etcd-3.4.16/etcd");
    assert_contains(&default(), "etcd-3.4.16/etcd");
    assert_eq!(setup.requests_for("3.5.16"), 1, "a download that has just failed is not tried for every lab");

    setup.folder.script("path/etcd", "echo etcd Version: 3.5.13");
    assert_contains(&default(), "path/etcd");
    run(&mut setup.fetch("etcd@3.6.1")).succeeded();
    assert_contains(&default(), "etcd-3.6.1/etcd");
    setup.add(etcd_release("3.5.16"));
    run(&mut setup.fetch("etcd@3.5")).succeeded();
    assert_contains(&default(), "etcd-3.5.16/etcd");

    let fresh = Setup::new();
    fresh.add(etcd_release("3.4.16").into_iter().chain(etcd_release("3.5.16")));
    run(&mut fresh.fetch("etcd@3.4.16")).succeeded();
    assert_contains(&run(&mut fresh.fetch("etcdctl")).succeeded().stdout, "etcd-3.5.16/etcdctl");
}
