//! Downloads the official releases of etcd and Kubernetes, and checks them against their published SHA-256.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use ring::digest;
use ureq::Agent;
use ureq::tls::{RootCerts, TlsConfig};

use super::{Program, Progress, Project, Reporter};
use crate::lab::Version;
use crate::model::Word;

const ETCD_RELEASES: &str = "https://github.com/etcd-io/etcd/releases/download";
const KUBERNETES_RELEASES: &str = "https://dl.k8s.io/release";
const LARGEST_FILE: u64 = 1 << 30;
const LARGEST_TEXT: u64 = 1 << 20;
const ANSWER_LIMIT: Duration = Duration::from_secs(30);
const DOWNLOAD_LIMIT: Duration = Duration::from_secs(30 * 60);

pub fn fetch(program: Program, version: Version, staging: &Path, report: &Reporter) -> Result<PathBuf, String> {
    let arch = match std::env::consts::ARCH {
        "x86_64" => "amd64",
        "aarch64" => "arm64",
        other => other,
    };
    if !cfg!(target_os = "linux") {
        return Err("the servers are released for Linux only".into());
    }
    let base =
        |variable, official: &str| std::env::var(variable).unwrap_or(official.into()).trim_end_matches('/').to_owned();
    let downloader = Downloader::new(report);
    match program.project() {
        Project::Etcd => etcd(&downloader, &base("KUBEFAULT_ETCD_RELEASES", ETCD_RELEASES), version, arch, staging),
        Project::Kubernetes => {
            let base = base("KUBEFAULT_KUBERNETES_RELEASES", KUBERNETES_RELEASES);
            kubernetes(&downloader, &base, program, version, arch, staging)
        }
    }?;
    Ok(staging.into())
}

fn kubernetes(
    downloader: &Downloader,
    base: &str,
    program: Program,
    version: Version,
    arch: &str,
    staging: &Path,
) -> Result<(), String> {
    let version = match version.is_exact() {
        true => version,
        false => Version::find_in(&downloader.text(&format!("{base}/stable-{version}.txt"))?)
            .ok_or("the series has no release")?,
    };
    let (url, target) = (format!("{base}/v{version}/bin/linux/{arch}/{program}"), staging.join(program.as_str()));
    let checksum = downloader.text(&format!("{url}.sha256"))?;
    downloader.file(&url, checksum.split_whitespace().next().unwrap_or_default(), &target)?;
    make_executable(&target).map_err(|error| error.to_string())
}

fn etcd(downloader: &Downloader, base: &str, version: Version, arch: &str, staging: &Path) -> Result<(), String> {
    if !version.is_exact() {
        return Err(format!("a download needs the whole version, such as {version}.16"));
    }
    let (name, archive) = (format!("etcd-v{version}-linux-{arch}.tar.gz"), staging.join("archive"));
    let sums = downloader.text(&format!("{base}/v{version}/SHA256SUMS"))?;
    let mut listed = sums.lines().filter_map(|line| line.trim().split_once(' '));
    let (checksum, _) = listed
        .find(|(_, file)| file.trim_start_matches([' ', '*']) == name)
        .ok_or_else(|| format!("SHA256SUMS does not list {name}"))?;
    downloader.file(&format!("{base}/v{version}/{name}"), checksum, &archive)?;
    unpack_programs(&archive, staging).map_err(|error| format!("cannot unpack {name}: {error}"))
}

/// Takes files by their names alone, so that no path in the archive decides where anything is written.
fn unpack_programs(archive: &Path, folder: &Path) -> io::Result<()> {
    let unpacked = flate2::read::GzDecoder::new(File::open(archive)?).take(2 * LARGEST_FILE);
    for entry in tar::Archive::new(unpacked).entries()? {
        let mut entry = entry?;
        let path = entry.path()?;
        let program = [Program::Etcd, Program::Etcdctl].into_iter().find(|program| path.ends_with(program.as_str()));
        if let Some(program) = program.filter(|_| entry.header().entry_type().is_file()) {
            let target = folder.join(program.as_str());
            io::copy(&mut entry, &mut File::create(&target)?)?;
            make_executable(&target)?;
        }
    }
    Ok(())
}

fn make_executable(path: &Path) -> io::Result<()> {
    fs::set_permissions(path, fs::Permissions::from_mode(0o755))
}

struct Downloader<'a> {
    agent: Agent,
    report: &'a Reporter,
}

impl<'a> Downloader<'a> {
    fn new(report: &'a Reporter) -> Self {
        let provider = crate::proxy::crypto_provider();
        let tls = TlsConfig::builder()
            .unversioned_rustls_crypto_provider(provider)
            .root_certs(RootCerts::PlatformVerifier)
            .build();
        let config = Agent::config_builder().tls_config(tls).user_agent("kubefault");
        let config = config.timeout_connect(Some(ANSWER_LIMIT)).timeout_global(Some(DOWNLOAD_LIMIT));
        Self { agent: config.build().into(), report }
    }

    fn text(&self, url: &str) -> Result<String, String> {
        let response = self.agent.get(url).config().timeout_global(Some(ANSWER_LIMIT)).build().call();
        let text =
            response.and_then(|response| response.into_body().into_with_config().limit(LARGEST_TEXT).read_to_string());
        text.map_err(|error| format!("{url}: {error}"))
    }

    fn file(&self, url: &str, checksum: &str, target: &Path) -> Result<(), String> {
        (self.report)(Progress::Started(&format!("downloading {url}")));
        let found = self.save(url, target).map_err(|error| format!("{url}: {error}"))?;
        match found.eq_ignore_ascii_case(checksum) {
            true => Ok(()),
            false => Err(format!("{url} has the SHA-256 {found}, which is not its published checksum")),
        }
    }

    /// Returns the SHA-256 of what it saved.
    fn save(&self, url: &str, target: &Path) -> Result<String, ureq::Error> {
        let body = self.agent.get(url).call()?.into_body();
        let total = body.content_length();
        let (mut reader, mut file) = (body.into_with_config().limit(LARGEST_FILE).reader(), File::create(target)?);
        let (mut hash, mut bytes, mut buffer) = (digest::Context::new(&digest::SHA256), 0, vec![0; 256 << 10]);
        while let length @ 1.. = reader.read(&mut buffer)? {
            hash.update(&buffer[..length]);
            file.write_all(&buffer[..length])?;
            bytes += length as u64;
            (self.report)(Progress::Downloaded { bytes, total });
        }
        Ok(hex::encode(hash.finish()))
    }
}
