//! Where binaries come from. A local server stands in for the projects' download sites.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::process::{Command, Stdio};
use std::sync::{Arc, Mutex};

use rustix::process::Signal;

use crate::support::process::{Folder, Running, kubefault, run};
use crate::support::{assert_contains, wait_until};

const ARCH: &str = if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" };

#[derive(Default)]
struct Site {
    files: HashMap<String, Vec<u8>>,
    requests: Vec<String>,
    /// It sends half of each program, and then nothing.
    stalls: bool,
}

struct Setup {
    site: Arc<Mutex<Site>>,
    url: String,
    folder: Folder,
}

fn script(says: &str) -> Vec<u8> {
    format!("#!/bin/sh\necho {says}\n#{}\n", "-".repeat(1000)).into()
}

fn sha256(bytes: &[u8]) -> String {
    hex::encode(ring::digest::digest(&ring::digest::SHA256, bytes))
}

fn kubectl_path() -> String {
    format!("/v1.30.7/bin/linux/{ARCH}/kubectl")
}

fn releases() -> HashMap<String, Vec<u8>> {
    let name = format!("etcd-v3.6.1-linux-{ARCH}");
    let mut archive = tar::Builder::new(flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast()));
    for program in ["etcd", "etcdctl"] {
        let (mut header, content) = (tar::Header::new_gnu(), script("Version: 3.6.1"));
        header.set_size(content.len() as u64);
        archive.append_data(&mut header, format!("{name}/{program}"), &content[..]).unwrap();
    }
    let (archive, kubectl) = (archive.into_inner().unwrap().finish().unwrap(), script("Client Version: v1.30.7"));
    HashMap::from([
        ("/v3.6.1/SHA256SUMS".into(), format!("00  other.zip\n{}  {name}.tar.gz\n", sha256(&archive)).into()),
        (format!("/v3.6.1/{name}.tar.gz"), archive),
        ("/stable-1.30.txt".into(), "v1.30.7".into()),
        (format!("{}.sha256", kubectl_path()), sha256(&kubectl).into()),
        (kubectl_path(), kubectl),
    ])
}

fn serve(listener: TcpListener, site: &Mutex<Site>) {
    let mut stalled = Vec::new();
    for mut stream in listener.incoming().flatten() {
        let head: Vec<String> =
            BufReader::new(&stream).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
        let (path, mut site) = (head[0].split(' ').nth(1).unwrap(), site.lock().unwrap());
        let (status, body) = site.files.get(path).map_or((404, &[][..]), |body| (200, body));
        let stalls = site.stalls && body.starts_with(b"#!");
        write!(stream, "HTTP/1.1 {status} -\r\nConnection: close\r\nContent-Length: {}\r\n\r\n", body.len()).unwrap();
        stream.write_all(&body[..if stalls { body.len() / 2 } else { body.len() }]).unwrap();
        stalled.extend(stalls.then_some(stream));
        site.requests.push(path.into());
    }
}

impl Setup {
    fn new() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let site = Arc::new(Mutex::new(Site { files: releases(), ..Site::default() }));
        let served = site.clone();
        std::thread::spawn(move || serve(listener, &served));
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
