//! `auth-provider: oidc`: an ID token, and the refresh token that gets a new one.
//!
//! Many providers accept a refresh token only once. So, as kubectl does, this saves the new one in the user's own file.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, fchown};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine};
use jiff::Timestamp;
use serde_json::Value;
use ureq::Agent;
use ureq::tls::{PemItem, RootCerts, TlsConfig};

use super::{KubeconfigError, NamedSection, merge};

const ID_TOKEN: &str = "id-token";
const REFRESH_TOKEN: &str = "refresh-token";
const ISSUER: &str = "idp-issuer-url";
const CLIENT_ID: &str = "client-id";
const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);
const LOCK_TIMEOUT: Duration = Duration::from_secs(5);
const MAX_ANSWER_BYTES: u64 = 1 << 20;

pub struct IdToken {
    pub text: String,
    pub expires: Timestamp,
}

impl IdToken {
    fn parse(text: &str) -> Option<Self> {
        let claims = BASE64_URL_SAFE_NO_PAD.decode(text.split('.').nth(1)?).ok()?;
        let seconds = serde_json::from_slice::<Value>(&claims).ok()?["exp"].as_f64()?;
        Some(Self { text: text.into(), expires: Timestamp::from_second(seconds as i64).ok()? })
    }
}

pub struct Provider {
    user: NamedSection,
    /// The user's `config`, as it last was in the file.
    config: NamedSection,
    /// It stands in for the file's, if that had no ID token to replace.
    newest: Option<String>,
}

impl Provider {
    /// `None` if the user has none, or if client-go would not use it.
    pub fn of(user: &NamedSection) -> Result<Option<Self>, KubeconfigError> {
        let Some(provider) = user.settings.get("auth-provider") else { return Ok(None) };
        if provider["name"] != "oidc" {
            return Err(
                user.problem("of the kinds of `auth-provider`, kubectl has only `oidc` left; use an `exec` plugin")
            );
        }
        if user.settings.contains_key("exec") {
            return Err(user.problem("`auth-provider` cannot go with `exec`"));
        }
        let config = config_of(user);
        if let Some(missing) = [ISSUER, CLIENT_ID].into_iter().find(|key| config.text(key).is_none()) {
            return Err(user.problem(format!("`auth-provider` has no `{missing}`")));
        }
        Ok((!user.has_token_or_password()).then(|| Self { user: user.clone(), config, newest: None }))
    }

    pub fn issuer(&self) -> &str {
        self.config.text(ISSUER).unwrap_or_default()
    }

    /// The one that lasts longest of those that it knows. It may have expired.
    pub fn current(&self) -> Option<IdToken> {
        let known = self.config.text(ID_TOKEN).into_iter().chain(self.newest.as_deref());
        known.filter_map(IdToken::parse).max_by_key(|token| token.expires)
    }

    /// Blocks. `proxy` is the way to the issuer.
    pub fn refresh(&mut self, proxy: Option<ureq::Proxy>) -> Result<IdToken, KubeconfigError> {
        self.try_refresh(proxy)
            .map_err(|cause| self.user.problem(format!("the OIDC token cannot be refreshed: {cause}")))
    }

    fn try_refresh(&mut self, proxy: Option<ureq::Proxy>) -> Result<IdToken, String> {
        let file = self.user.file.clone();
        let unwritable = |error| format!("a new refresh token could not be saved in this file: {error}");
        self.config.text(REFRESH_TOKEN).ok_or("there is no `refresh-token`; log in again")?;
        let agent = self.agent(proxy)?;
        let endpoint = self.token_endpoint(&agent)?;
        // Shards take turns. The lock is on the folder, since the file is replaced.
        let folder = File::open(file.parent().unwrap_or(&file)).map_err(unwritable)?;
        folder.lock().ok();

        // Another client may have used the refresh token since the file was read.
        let known_expiry = self.current().map(|token| token.expires);
        let config = config_of(&merge::user_in(&file, &self.user.name)?);
        if config.text(ISSUER) != self.config.text(ISSUER) {
            return Err(format!("its `{ISSUER}` has changed"));
        }
        self.config = config;
        let is_new = |token: &IdToken| Some(token.expires) > known_expiry && token.expires > Timestamp::now();
        if let Some(token) = self.current().filter(is_new) {
            return Ok(token);
        }

        // The refresh token is spent only once it is certain that its successor can be saved.
        let spent = self.config.text(REFRESH_TOKEN).ok_or("there is no `refresh-token`; log in again")?;
        File::options().write(true).open(&file).map_err(unwritable)?;
        drop(Lock::take(&file).map_err(unwritable)?);
        let text = fs::read_to_string(&file).map_err(unwritable)?;
        if replace_value(&text, REFRESH_TOKEN, spent, "") == text {
            return Err("its `refresh-token` is not written in one piece, so a new one could not be saved".into());
        }
        let answer = self.exchange(&agent, &endpoint, spent)?;
        self.save(&answer).map_err(unwritable)?;
        let token = answer["id_token"].as_str().and_then(IdToken::parse).ok_or("the issuer gave no ID token")?;
        self.newest = Some(token.text.clone());
        Ok(token)
    }

    fn save(&self, answer: &Value) -> io::Result<()> {
        // Losing the token would be worse than writing without the lock.
        let _lock = Lock::take(&self.user.file);
        let mut text = fs::read_to_string(&self.user.file)?;
        for (key, field) in [(REFRESH_TOKEN, "refresh_token"), (ID_TOKEN, "id_token")] {
            if let Some((old, new)) = self.config.text(key).zip(answer[field].as_str().filter(|new| !new.is_empty())) {
                text = replace_value(&text, key, old, new);
            }
        }
        overwrite(&self.user.file, &text)
    }

    fn agent(&self, proxy: Option<ureq::Proxy>) -> Result<Agent, String> {
        let roots = match self.config.content("idp-certificate-authority").map_err(|error| error.to_string())? {
            Some(pem) => RootCerts::from(ureq::tls::parse_pem(&pem).filter_map(|item| match item {
                Ok(PemItem::Certificate(certificate)) => Some(certificate),
                _ => None,
            })),
            None => RootCerts::PlatformVerifier,
        };
        let tls = TlsConfig::builder().unversioned_rustls_crypto_provider(crate::proxy::crypto_provider());
        let config = Agent::config_builder()
            .tls_config(tls.root_certs(roots).build())
            .user_agent("kubefault")
            .proxy(proxy)
            .https_only(self.issuer().starts_with("https:"))
            .http_status_as_error(false)
            .timeout_global(Some(REQUEST_TIMEOUT));
        Ok(config.build().into())
    }

    fn token_endpoint(&self, agent: &Agent) -> Result<String, String> {
        let url = format!("{}/.well-known/openid-configuration", self.issuer().trim_end_matches('/'));
        let (status, metadata) = read_json(agent.get(url).call())?;
        let endpoint = metadata["token_endpoint"].as_str();
        endpoint.map(String::from).ok_or_else(|| format!("the issuer names no `token_endpoint` ({status})"))
    }

    /// Providers differ in where they want the client's secret. Go tries a header, and then the form.
    fn exchange(&self, agent: &Agent, endpoint: &str, refresh_token: &str) -> Result<Value, String> {
        let id = self.config.text(CLIENT_ID).unwrap_or_default();
        let secret = self.config.text("client-secret");
        let escaped = |text: &str| form_urlencoded::byte_serialize(text.as_bytes()).collect::<String>();
        let basic = BASE64_STANDARD.encode(format!("{}:{}", escaped(id), escaped(secret.unwrap_or_default())));
        let grant = [("grant_type", "refresh_token"), ("refresh_token", refresh_token)];
        let post = || agent.post(endpoint).header("Accept", "application/json");

        let (mut status, mut answer) =
            read_json(post().header("Authorization", format!("Basic {basic}")).send_form(grant))?;
        if status.is_client_error() {
            let client = [("client_id", id)].into_iter().chain(secret.map(|secret| ("client_secret", secret)));
            (status, answer) = read_json(post().send_form(grant.into_iter().chain(client)))?;
        }
        if status.is_success() {
            return Ok(answer);
        }
        // Only the code, since a description may quote the token.
        let code = answer["error"].as_str().filter(|code| code.bytes().all(|c| c.is_ascii_lowercase() || c == b'_'));
        Err(format!("the issuer answered {status} ({}); log in again", code.unwrap_or("no cause given")))
    }
}

fn config_of(user: &NamedSection) -> NamedSection {
    let config = user.settings.get("auth-provider").and_then(|provider| provider["config"].as_object());
    let mut settings = config.cloned().unwrap_or_default();
    settings.retain(|_, value| value != "");
    NamedSection { settings, ..user.clone() }
}

fn read_json(response: Result<http::Response<ureq::Body>, ureq::Error>) -> Result<(http::StatusCode, Value), String> {
    let unreachable = |error| format!("the issuer cannot be reached: {error}");
    let (head, body) = response.map_err(unreachable)?.into_parts();
    let body = body.into_with_config().limit(MAX_ANSWER_BYTES).read_to_vec().map_err(unreachable)?;
    Ok((head.status, serde_json::from_slice(&body).unwrap_or_default()))
}

/// Leaves the rest of the file as it is, comments included. The new value is quoted so that YAML and JSON both take it.
fn replace_value(text: &str, key: &str, old: &str, new: &str) -> String {
    let old = regex::escape(old);
    let pattern = format!(r#"({key}["']?\s*:\s*(?:&\S+\s+)?)(?:"{old}"|'{old}'|(?:[|>]-\s+)?{old})([\s,}}]|$)"#);
    let Ok(pattern) = regex::Regex::new(&pattern) else { return text.into() };
    pattern
        .replace_all(text, |found: &regex::Captures| format!("{}{}{}", &found[1], Value::from(new), &found[2]))
        .into()
}

/// By a rename, so that a crash cannot leave half a kubeconfig.
fn overwrite(path: &Path, text: &str) -> io::Result<()> {
    let path = path.canonicalize()?;
    let old = path.metadata()?;
    let by_rename = || -> io::Result<()> {
        let mut new = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(&path))?;
        fchown(new.as_file(), Some(old.uid()), Some(old.gid()))?;
        new.as_file().set_permissions(old.permissions())?;
        new.write_all(text.as_bytes())?;
        new.as_file().sync_all()?;
        Ok(new.persist(&path).map(drop)?)
    };
    // A file that is mounted by itself, or is another user's, can only be written in place.
    by_rename().or_else(|_| {
        let mut file = File::options().write(true).open(&path)?;
        file.write_all(text.as_bytes())?;
        file.set_len(text.len() as u64)
    })
}

/// The lock that client-go takes before it changes a kubeconfig. A crash leaves it behind, so it is held only briefly.
struct Lock(PathBuf);

impl Lock {
    fn take(kubeconfig: &Path) -> io::Result<Self> {
        let path = kubeconfig.with_added_extension("lock");
        let deadline = Instant::now() + LOCK_TIMEOUT;
        loop {
            match File::create_new(&path) {
                Ok(_) => return Ok(Self(path)),
                Err(error) if error.kind() == io::ErrorKind::AlreadyExists && Instant::now() < deadline => {
                    std::thread::sleep(Duration::from_millis(50));
                }
                Err(error) => return Err(io::Error::new(error.kind(), format!("{}: {error}", path.display()))),
            }
        }
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        fs::remove_file(&self.0).ok();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_token_changes_however_it_is_written() {
        for (before, after) in [
            ("refresh-token: a.b # mine\nname: a.b\n", "refresh-token: \"$1 #\" # mine\nname: a.b\n"),
            ("{refresh-token: 'a.b', other: a.b}", "{refresh-token: \"$1 #\", other: a.b}"),
            (r#"{"refresh-token":"a.b"}"#, r#"{"refresh-token":"$1 #"}"#),
            ("refresh-token: >-\r\n  a.b\r\n", "refresh-token: \"$1 #\"\r\n"),
            ("refresh-token: a.bc\nrefresh-token: axb", "refresh-token: a.bc\nrefresh-token: axb"),
        ] {
            assert_eq!(replace_value(before, REFRESH_TOKEN, "a.b", "$1 #"), after);
        }
    }
}
