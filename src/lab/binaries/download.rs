//! HTTP downloads, with limits on their size and time.

use std::fs::File;
use std::io::{Read, Write};
use std::path::Path;
use std::time::Duration;

use ring::digest;
use ureq::Agent;
use ureq::tls::{RootCerts, TlsConfig};

use super::{Progress, Reporter};

pub const MAX_FILE_BYTES: u64 = 1 << 30;
const MAX_TEXT_BYTES: u64 = 1 << 20;
const ANSWER_TIMEOUT: Duration = Duration::from_secs(30);
const DOWNLOAD_TIMEOUT: Duration = Duration::from_secs(30 * 60);

pub struct Checksum {
    pub algorithm: &'static digest::Algorithm,
    pub hex: String,
}

pub struct Downloader<'a> {
    /// The URL that all paths are below.
    base: String,
    agent: Agent,
    report: &'a Reporter,
}

impl<'a> Downloader<'a> {
    pub fn new(base: String, report: &'a Reporter) -> Self {
        let tls = TlsConfig::builder()
            .unversioned_rustls_crypto_provider(crate::proxy::crypto_provider())
            .root_certs(RootCerts::PlatformVerifier)
            .build();
        let config = Agent::config_builder()
            .tls_config(tls)
            .user_agent("kubefault")
            // Both projects redirect to other hosts, and a checksum is no better than the way that it came.
            .https_only(base.starts_with("https:"))
            .timeout_connect(Some(ANSWER_TIMEOUT))
            .timeout_global(Some(DOWNLOAD_TIMEOUT));
        Self { base, agent: config.build().into(), report }
    }

    /// For messages, so without a mirror's password.
    pub fn shown(&self, path: &str) -> String {
        let (scheme, rest) = self.base.split_once("://").unwrap_or_default();
        match rest.rsplit_once('@') {
            Some((_, place)) => format!("{scheme}://{place}/{path}"),
            None => format!("{}/{path}", self.base),
        }
    }

    fn explain(&self, path: &str, error: &ureq::Error) -> String {
        match error {
            ureq::Error::RequireHttpsOnly(_) => format!("{}: it redirects from https to http", self.shown(path)),
            _ => format!("{}: {error}", self.shown(path)),
        }
    }

    /// `None` if the server has no such file.
    pub fn text(&self, path: &str) -> Result<Option<String>, String> {
        let request = self.agent.get(format!("{}/{path}", self.base));
        let response = request.config().timeout_global(Some(ANSWER_TIMEOUT)).build().call();
        match response.and_then(|found| found.into_body().into_with_config().limit(MAX_TEXT_BYTES).read_to_string()) {
            Ok(text) => Ok(Some(text)),
            Err(ureq::Error::StatusCode(404)) => Ok(None),
            Err(error) => Err(self.explain(path, &error)),
        }
    }

    pub fn file(&self, path: &str, checksum: Option<&Checksum>, target: &Path) -> Result<(), String> {
        let remark = if checksum.is_none() { ", for which no checksum is published" } else { "" };
        (self.report)(Progress::Started(&format!("downloading {}{remark}", self.shown(path))));
        let algorithm = checksum.map_or(&digest::SHA256, |checksum| checksum.algorithm);
        let found = self.save(path, algorithm, target).map_err(|error| self.explain(path, &error))?;
        if checksum.is_some_and(|checksum| !checksum.hex.eq_ignore_ascii_case(&found)) {
            return Err(format!("{} has the digest {found}, which is not its published checksum", self.shown(path)));
        }
        Ok(())
    }

    /// Returns the digest of what it saved.
    fn save(&self, path: &str, algorithm: &'static digest::Algorithm, target: &Path) -> Result<String, ureq::Error> {
        let body = self.agent.get(format!("{}/{path}", self.base)).call()?.into_body();
        let total = body.content_length();
        let mut reader = body.into_with_config().limit(MAX_FILE_BYTES).reader();
        let mut file = File::create(target)?;
        let mut hash = digest::Context::new(algorithm);
        let mut buffer = vec![0; 256 << 10];
        let mut bytes = 0;
        while let length @ 1.. = reader.read(&mut buffer)? {
            hash.update(&buffer[..length]);
            file.write_all(&buffer[..length])?;
            bytes += length as u64;
            (self.report)(Progress::Downloaded { bytes, total });
        }
        Ok(hex::encode(hash.finish()))
    }
}
