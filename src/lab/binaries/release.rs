//! Fetches the official releases of etcd and Kubernetes, and checks them against the best checksum that each has.

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use ring::digest;

use super::download::{Checksum, Downloader, MAX_FILE_BYTES};
use super::{Program, Project, Reporter, Wanted, go_arch};
use crate::lab::Version;
use crate::lab::releases::{DEFAULT_ETCD, ETCD_OF_EACH_SERIES};
use crate::rules::model::Word;

const ETCD_RELEASES: &str = "https://github.com/etcd-io/etcd/releases/download";
const KUBERNETES_RELEASES: &str = "https://dl.k8s.io/release";
const FIRST_ETCD_WITH_CHECKSUMS: Version = Version::new(3, 4, 1);

/// The best comes first. Each has the minor version of Kubernetes from which every release has it.
static KUBERNETES_CHECKSUMS: [(&str, &digest::Algorithm, u32); 3] =
    [("sha256", &digest::SHA256, 16), ("sha512", &digest::SHA512, 12), ("sha1", &digest::SHA1_FOR_LEGACY_USE_ONLY, 0)];

fn destination(variable: &str, official: &str) -> String {
    let mirror = std::env::var(variable).ok().filter(|url| !url.is_empty());
    mirror.as_deref().unwrap_or(official).trim_end_matches('/').to_owned()
}

pub fn etcd_releases() -> String {
    destination("KUBEFAULT_ETCD_RELEASES", ETCD_RELEASES)
}

pub fn fetch(program: Program, wanted: Wanted, staging: &Path, report: &Reporter) -> Result<PathBuf, String> {
    if !cfg!(target_os = "linux") {
        return Err("kubefault downloads them only on Linux; if setup-envtest has this version, \
                    export KUBEBUILDER_ASSETS=\"$(setup-envtest use VERSION -p path)\""
            .into());
    }
    let version = match wanted {
        Wanted::Version(version) => version,
        Wanted::SupportedEtcd => DEFAULT_ETCD,
    };
    match program.project() {
        Project::Etcd => etcd(&Downloader::new(etcd_releases(), report), version, staging)?,
        Project::Kubernetes => {
            let downloader = Downloader::new(destination("KUBEFAULT_KUBERNETES_RELEASES", KUBERNETES_RELEASES), report);
            kubernetes(&downloader, program, version, staging)?;
        }
    }
    Ok(staging.into())
}

fn kubernetes(downloader: &Downloader, program: Program, mut version: Version, staging: &Path) -> Result<(), String> {
    if !version.is_exact() {
        let path = format!("stable-{version}.txt");
        let newest = downloader.text(&path)?.and_then(|text| Version::find_in(&text));
        version = newest.ok_or_else(|| format!("{} names no release", downloader.shown(&path)))?;
    }
    let path = format!("v{version}/bin/linux/{}/{program}", go_arch());
    let target = staging.join(program.as_str());
    downloader.file(&path, Some(&kubernetes_checksum(downloader, &path, version)?), &target)?;
    make_executable(&target).map_err(|error| error.to_string())
}

fn kubernetes_checksum(downloader: &Downloader, path: &str, version: Version) -> Result<Checksum, String> {
    let mut missing = String::new();
    for (extension, algorithm, first_minor) in KUBERNETES_CHECKSUMS {
        missing = format!("{path}.{extension}");
        if let Some(text) = downloader.text(&missing)? {
            return Ok(Checksum { algorithm, hex: text.split_whitespace().next().unwrap_or_default().into() });
        }
        if version.series().1 >= first_minor {
            break;
        }
    }
    Err(format!("{} does not exist", downloader.shown(&missing)))
}

fn etcd(downloader: &Downloader, mut version: Version, staging: &Path) -> Result<(), String> {
    if !version.is_exact() {
        let known = ETCD_OF_EACH_SERIES.into_iter().find(|release| version.accepts(*release));
        version = known.ok_or_else(|| format!("a download of {version} needs its patch number too"))?;
    }
    let name = format!("etcd-v{version}-linux-{}.tar.gz", go_arch());
    let archive = staging.join("archive");
    downloader.file(&format!("v{version}/{name}"), etcd_checksum(downloader, &name, version)?.as_ref(), &archive)?;
    unpack_programs(&archive, staging).map_err(|error| format!("cannot unpack {name}: {error}"))
}

/// `None` for a release from before there were any.
fn etcd_checksum(downloader: &Downloader, name: &str, version: Version) -> Result<Option<Checksum>, String> {
    let path = format!("v{version}/SHA256SUMS");
    let sums = match downloader.text(&path)? {
        Some(sums) => sums,
        None if version < FIRST_ETCD_WITH_CHECKSUMS => return Ok(None),
        None => return Err(format!("{} does not exist", downloader.shown(&path))),
    };
    let mut listed = sums.lines().filter_map(|line| line.trim().split_once(' '));
    let (hex, _) = listed
        .find(|(_, file)| file.trim_start_matches([' ', '*']) == name)
        .ok_or_else(|| format!("SHA256SUMS does not list {name}"))?;
    Ok(Some(Checksum { algorithm: &digest::SHA256, hex: hex.into() }))
}

/// Takes files by their names alone, so that no path in the archive decides where anything is written.
fn unpack_programs(archive: &Path, folder: &Path) -> io::Result<()> {
    let mut archive = tar::Archive::new(flate2::read::GzDecoder::new(File::open(archive)?).take(2 * MAX_FILE_BYTES));
    for entry in archive.entries()? {
        let mut entry = entry?;
        let path = entry.path()?;
        let program = [Program::Etcd, Program::Etcdctl, Program::Etcdutl]
            .into_iter()
            .find(|program| path.ends_with(program.as_str()));
        if let Some(program) = program.filter(|_| entry.header().entry_type().is_file()) {
            let target = folder.join(program.as_str());
            io::copy(&mut entry, &mut File::create(&target)?)?;
            make_executable(&target)?;
        }
    }
    // gzip's own CRC comes last, and is all that tells a damaged archive where no checksum is published.
    io::copy(&mut archive.into_inner(), &mut io::sink()).map(drop)
}

fn make_executable(path: &Path) -> io::Result<()> {
    fs::set_permissions(path, fs::Permissions::from_mode(0o755))
}
