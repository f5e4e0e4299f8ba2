//! The user's credentials that expire, and that the command's clients cannot renew by themselves.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::JoinHandle;
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use parking_lot::Mutex;

use super::ClusterError;
use crate::lab::kubeconfig::plugin::{Credential, Plugin};
use crate::lab::kubeconfig::{Context, oidc};
use crate::proxy::{CertifiedKeyFiles, Endpoint};

const MIN_PAUSE: Duration = Duration::from_millis(500);
const PAUSE_AFTER_EXPIRY: Duration = Duration::from_secs(5);
/// Also catches up with a machine that was suspended.
const MAX_SLEEP: Duration = Duration::from_secs(30);
/// client-go reads a token's file once a minute.
const MIN_TOKEN_LIFE: SignedDuration = SignedDuration::from_secs(120);

#[derive(Default)]
pub struct Credentials {
    /// A plugin's certificate, which only the proxy can show to the server.
    pub certificate: Option<CertifiedKeyFiles>,
    pub renewal: Option<Renewal>,
}

/// Blocks. Changes both contexts so that their clients find the credentials, which are kept in `folder`.
pub fn obtain(direct: &mut Context, proxied: &mut Context, folder: &Path) -> Result<Credentials, ClusterError> {
    let provider = oidc::Provider::of(&direct.user)?;
    let plugin = Plugin::of(direct)?;
    // In a copy of the kubeconfig, a client would save a refreshed token where the user never finds it.
    direct.user.forget("auth-provider");
    proxied.user.forget("auth-provider");
    proxied.user.forget("exec");
    let token_file = folder.join("token");
    if let Some(provider) = provider {
        direct.user.set("tokenFile", token_file.to_string_lossy());
        proxied.user.set("tokenFile", token_file.to_string_lossy());
        return Ok(Credentials { certificate: None, renewal: Some(keep_id_token(provider, token_file)?) });
    }
    let Some(plugin) = plugin else { return Ok(Credentials::default()) };
    let first = plugin.run(true).map_err(ClusterError::Login)?;
    if first.certificate_and_key.is_none() {
        proxied.user.set("exec", plugin.for_other_server());
        return Ok(Credentials::default());
    }
    if first.token.is_some() {
        proxied.user.set("tokenFile", token_file.to_string_lossy());
    }
    // One file for both, so that they change together.
    let path = folder.join("client-certificate");
    let certificate = Some(CertifiedKeyFiles { cert: path.clone(), key: path.clone() });
    let save = move |credential: Credential| -> io::Result<Timestamp> {
        let pem = credential.certificate_and_key.ok_or_else(|| io::Error::other("the plugin gave no certificate"))?;
        credential.token.iter().try_for_each(|token| replace(&token_file, token))?;
        replace(&path, &pem)?;
        Ok(credential.expires.unwrap_or(Timestamp::MAX))
    };
    let expires = save(first)?;
    // The terminal is the command's from here on.
    let renew = move || save(plugin.run(false).map_err(|error| error.to_string())?).map_err(|error| error.to_string());
    Ok(Credentials { certificate, renewal: Some(Renewal::start(expires, renew)?.detached()) })
}

fn keep_id_token(mut provider: oidc::Provider, file: PathBuf) -> Result<Renewal, ClusterError> {
    let issuer = provider.issuer().parse::<http::Uri>().ok();
    let issuer = issuer.and_then(|uri| format!("{}://{}", uri.scheme()?, uri.authority()?).parse::<Endpoint>().ok());
    let proxy =
        issuer.as_ref().and_then(Endpoint::proxy_in_environment).and_then(|(_, url)| ureq::Proxy::new(&url).ok());
    let now = Timestamp::now();
    let token = match provider.current() {
        Some(token) if token.expires.duration_since(now) > MIN_TOKEN_LIFE => token,
        Some(token) if token.expires > now => provider.refresh(proxy.clone()).unwrap_or(token),
        _ => provider.refresh(proxy.clone()).map_err(ClusterError::Login)?,
    };
    replace(&file, &token.text)?;
    Ok(Renewal::start(token.expires, move || {
        let token = provider.refresh(proxy.clone()).map_err(|error| error.to_string())?;
        replace(&file, &token.text).map_err(|error| error.to_string())?;
        Ok(token.expires)
    })?)
}

/// A reader finds the old text or the new. A plugin that answers from its cache changes nothing.
fn replace(path: &Path, text: &str) -> io::Result<()> {
    if std::fs::read(path).is_ok_and(|old| old == text.as_bytes()) {
        return Ok(());
    }
    let mut new = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(path))?;
    new.write_all(text.as_bytes())?;
    Ok(new.persist(path).map(drop)?)
}

/// Renews a credential whenever half of what was left of its life has passed, until this is dropped.
pub struct Renewal {
    state: Arc<Mutex<State>>,
    stop: mpsc::Sender<()>,
    /// Waited for, so that a refresh token is not lost between the issuer and the user's file.
    thread: Option<JoinHandle<()>>,
}

struct State {
    expires: Timestamp,
    failure: Option<String>,
}

impl Renewal {
    /// `renew` returns when the new credential expires.
    fn start(
        expires: Timestamp,
        mut renew: impl FnMut() -> Result<Timestamp, String> + Send + 'static,
    ) -> io::Result<Self> {
        let state = Arc::new(Mutex::new(State { expires, failure: None }));
        let shared = state.clone();
        let (stop, stopped) = mpsc::channel();
        let mut due = next_attempt(expires);
        let thread = std::thread::Builder::new().name("credentials".into()).spawn(move || {
            while stopped.recv_timeout(until(due).min(MAX_SLEEP)) == Err(RecvTimeoutError::Timeout) {
                if !until(due).is_zero() {
                    continue;
                }
                let renewed = renew();
                let mut state = shared.lock();
                state.expires = *renewed.as_ref().unwrap_or(&state.expires);
                state.failure = renewed.err();
                due = next_attempt(state.expires);
            }
        })?;
        Ok(Self { state, stop, thread: Some(thread) })
    }

    /// For a renewal that can take minutes, and loses nothing if it is cut off.
    fn detached(mut self) -> Self {
        self.thread = None;
        self
    }

    /// The error says why there is no valid credential any more.
    pub fn check(&self) -> Result<(), String> {
        let State { expires, failure } = &*self.state.lock();
        if *expires > Timestamp::now() {
            return Ok(());
        }
        let cause = failure.as_deref().unwrap_or("no newer one was given");
        Err(format!("the kubeconfig's credential expired at {expires}: {cause}"))
    }
}

impl Drop for Renewal {
    fn drop(&mut self) {
        self.stop.send(()).ok();
        self.thread.take().map(JoinHandle::join);
    }
}

fn until(time: Timestamp) -> Duration {
    time.duration_since(Timestamp::now()).try_into().unwrap_or_default()
}

fn next_attempt(expires: Timestamp) -> Timestamp {
    let left = until(expires);
    let pause = if left.is_zero() { PAUSE_AFTER_EXPIRY } else { MIN_PAUSE.max(left / 2) };
    Timestamp::now().checked_add(pause).unwrap_or(Timestamp::MAX)
}
