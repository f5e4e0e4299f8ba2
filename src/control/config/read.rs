//! From a document to a [`DaemonConfig`].

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use super::{DaemonConfig, guards};
use crate::proxy::{
    CertifiedKeyFiles, Endpoint, IdentityMode, ListenerConfig, ProxyConfig, ServerTls, UpstreamConfig, UpstreamTls,
    host_and_port,
};
use crate::report::journal::Rotation;
use crate::rules::catalog;
use crate::rules::document::{Field, Fields, Kind, Parsed, Problems, top_level};
use crate::rules::model::Link;
use crate::rules::plan::{Limits, read_limits, read_name};

pub const PROXY_KEYS: &[&str] = &[
    "name",
    "listeners",
    "plans",
    "seed",
    "allowDestructive",
    "dryRun",
    "maxHeld",
    "limits",
    "guards",
    "drainTimeout",
    "interceptExisting",
    "admin",
    "adminTokenFile",
    "adminTLS",
    "metrics",
    "journal",
    "journalFaultsOnly",
    "journalMaxSize",
    "journalKeep",
    "logFormat",
];
pub const LISTENER_KEYS: &[&str] = &[
    "name",
    "link",
    "listen",
    "upstreams",
    "balance",
    "tls",
    "upstreamTLS",
    "identity",
    "etcdPrefix",
    "intercept",
    "rewriteMembers",
    "allowClientCerts",
    "exposeUpstream",
];
pub const TLS_KEYS: &[&str] = &["cert", "key", "clientCA"];
pub const UPSTREAM_TLS_KEYS: &[&str] = &["ca", "cert", "key", "serverName"];
pub const IDENTITY_KEYS: &[&str] = &["mode", "issuerCert", "issuerKey"];
pub const IDENTITY_MODES: &[&str] = &["reissue", "front-proxy"];
const MAX_LISTENERS: usize = 256;

/// A listener's mistakes are worded for the command line.
const FLAGS_AS_KEYS: [(&str, &str); 7] = [
    ("--allow-client-cert", "`allowClientCerts`"),
    ("--intercept", "`intercept`"),
    ("--upstream-cert", "`upstreamTLS.cert`"),
    ("--upstream-ca", "`upstreamTLS.ca`"),
    ("--upstream-server-name", "`upstreamTLS.serverName`"),
    ("--client-ca", "`tls.clientCA`"),
    ("--identity", "`identity`"),
];

struct Reader<'a> {
    folder: &'a Path,
}

pub fn read_config(document: &Field, folder: &Path, problems: &mut Problems) -> Option<DaemonConfig> {
    let fields = problems.keep(top_level(document, Kind::Proxy, PROXY_KEYS))?;
    let reader = Reader { folder };
    let list = problems.keep(fields.required("listeners"))?;
    let items = problems.keep(list.items())?;
    problems.keep(
        list.require((1..=MAX_LISTENERS).contains(&items.len()), format!("there must be from 1 to {MAX_LISTENERS}")),
    )?;
    let mut listeners: Vec<ListenerConfig> = Vec::new();
    for item in &items {
        let Some(listener) = problems.keep(reader.listener(item, &listeners)) else { continue };
        let is_new = listeners.iter().all(|earlier| earlier.name != listener.name);
        problems.keep(item.require(is_new, format!("an earlier listener is also called `{}`", listener.name)));
        listeners.push(listener);
    }
    problems.keep(reader.config(&fields, listeners))
}

impl Reader<'_> {
    fn path(&self, field: &Field) -> Parsed<PathBuf> {
        field.require(!field.text()?.is_empty(), "the path is empty")?;
        Ok(self.folder.join(field.text()?))
    }

    /// A file of that name comes before what is built in.
    fn plan(&self, field: &Field) -> Parsed<PathBuf> {
        let path = self.path(field)?;
        let built_in = catalog::find(field.text()?).filter(|_| !path.exists());
        Ok(built_in.map_or(path, |entry| entry.name.into()))
    }

    fn config(&self, fields: &Fields, listeners: Vec<ListenerConfig>) -> Parsed<DaemonConfig> {
        let admin = |field: &Field| match field.text()?.strip_prefix("unix:") {
            Some(path) => Ok(format!("unix:{}", self.folder.join(path).display())),
            None => host_and_port(field.text()?).map_err(|problem| field.problem(problem + ", or unix:PATH")),
        };
        let guards = fields.or_default("guards", |list| guards::read(list, |tls| self.upstream_tls(tls)))?;
        let mut proxy = ProxyConfig {
            listeners,
            seed: fields.optional("seed", Field::whole_number)?,
            allow_destructive: fields.or_default("allowDestructive", Field::boolean)?,
            limits: Limits::default(),
            dry_run: fields.or_default("dryRun", Field::boolean)?,
            max_held: fields.optional("maxHeld", Field::size)?,
        };
        proxy.limits = fields.or_default("limits", |limits| read_limits(limits, &proxy.deployment()))?;
        Ok(DaemonConfig {
            name: fields.optional("name", read_name)?,
            proxy,
            metrics: fields
                .optional("metrics", |field| host_and_port(field.text()?).map_err(|it| field.problem(it)))?,
            starts_despite_bad_plans: false,
            guards,
            drain_timeout: fields.optional("drainTimeout", Field::duration)?,
            intercept_existing: fields.or_default("interceptExisting", Field::boolean)?,
            admin_tls: fields.optional("adminTLS", |tls| self.pair(&tls.fields(&["cert", "key"])?, "cert", "key"))?,
            log_format: fields.or_default("logFormat", Field::word)?,
            rotation: Rotation {
                size: fields.optional("journalMaxSize", Field::size)?,
                keep: fields.optional("journalKeep", |keep| {
                    let most = Rotation::MAX_KEEP;
                    keep.require(keep.whole_number()? <= most.into(), format!("must be at most {most}"))?;
                    Ok(keep.whole_number()? as u16)
                })?,
            },
            plans: fields.or_default("plans", |plans| {
                plans.items().unwrap_or_else(|_| vec![plans.clone()]).iter().map(|plan| self.plan(plan)).collect()
            })?,
            admin: fields.optional("admin", admin)?,
            admin_token_file: fields.optional("adminTokenFile", |file| self.path(file))?,
            journal: fields
                .optional("journal", |file| if file.is_word("-") { Ok("-".into()) } else { self.path(file) })?,
            journal_faults_only: fields.or_default("journalFaultsOnly", Field::boolean)?,
        })
    }

    fn listener(&self, field: &Field, earlier: &[ListenerConfig]) -> Parsed<ListenerConfig> {
        let fields = field.fields(LISTENER_KEYS)?;
        let link: Link = fields.required("link")?.word()?;
        if !link.ends_tls() {
            fields.forbid(&["tls", "upstreamTLS", "identity"], "has no use on the tcp link, which does not end TLS")?;
        }
        if !link.has_keys() {
            fields.forbid(&["etcdPrefix", "rewriteMembers"], "exists only on the etcd link")?;
        }
        let number = earlier.iter().filter(|listener| listener.link == link).count() + 1;
        let listen = fields.required("listen")?;
        let upstreams = fields.required("upstreams")?;
        let listener = ListenerConfig {
            base_path: None,
            own_user_only: false,
            client_names: Vec::new(),
            exposes_upstream: fields.or_default("exposeUpstream", Field::boolean)?,
            allowed_client_certs: fields
                .or_default("allowClientCerts", |files| files.one_or_more(|it| self.path(it)))?,
            intercept: switch_or(&fields, "intercept", |addresses| {
                addresses.one_or_more(|one| ListenerConfig::target(one.text()?).map_err(|problem| one.problem(problem)))
            })?,
            rewrite_members: switch_or(&fields, "rewriteMembers", member_urls)?,
            name: fields.optional("name", read_name)?.unwrap_or_else(|| format!("{link}-{number}")),
            link,
            listen: host_and_port(listen.text()?).map_err(|problem| listen.problem(problem))?,
            upstreams: upstreams.one_or_more(|one| upstream(one, link))?,
            tls: fields.optional("tls", |tls| self.tls(tls))?,
            upstream_tls: fields.or_default("upstreamTLS", |tls| self.upstream_tls(tls))?,
            identity: fields.optional("identity", |identity| self.identity(identity))?,
            balance: fields.or_default("balance", Field::word)?,
            etcd_prefix: fields
                .optional("etcdPrefix", Field::string)?
                .unwrap_or(ListenerConfig::DEFAULT_ETCD_PREFIX.into()),
        };
        let mut names = HashSet::new();
        upstreams
            .require(listener.upstreams.iter().all(|each| names.insert(&each.name)), "two upstreams have one name")?;
        let reworded =
            |mistake: &str| FLAGS_AS_KEYS.iter().fold(mistake.to_owned(), |text, (flag, key)| text.replace(flag, key));
        listener.check().map_err(|mistake| field.problem(reworded(mistake)))?;
        Ok(listener)
    }

    fn pair(&self, fields: &Fields, cert: &str, key: &str) -> Parsed<CertifiedKeyFiles> {
        Ok(CertifiedKeyFiles { cert: self.path(fields.required(cert)?)?, key: self.path(fields.required(key)?)? })
    }

    fn tls(&self, field: &Field) -> Parsed<ServerTls> {
        let fields = field.fields(TLS_KEYS)?;
        Ok(ServerTls {
            identity: self.pair(&fields, "cert", "key")?,
            client_ca: fields.optional("clientCA", |ca| self.path(ca))?,
        })
    }

    fn upstream_tls(&self, field: &Field) -> Parsed<UpstreamTls> {
        let fields = field.fields(UPSTREAM_TLS_KEYS)?;
        Ok(UpstreamTls {
            without_ca: Default::default(),
            ca: fields.optional("ca", |ca| self.path(ca))?,
            identity: fields
                .get("cert")
                .or(fields.get("key"))
                .map(|_| self.pair(&fields, "cert", "key"))
                .transpose()?,
            server_name: fields.optional("serverName", Field::string)?,
            is_pinned: false,
        })
    }

    fn identity(&self, field: &Field) -> Parsed<IdentityMode> {
        if field.is_word("front-proxy") {
            return Ok(IdentityMode::FrontProxy);
        }
        let fields = field.fields(IDENTITY_KEYS)?;
        match fields.required("mode")?.choice(IDENTITY_MODES)?.0 {
            "reissue" => self.pair(&fields, "issuerCert", "issuerKey").map(IdentityMode::Reissue),
            _ => fields
                .forbid(&["issuerCert", "issuerKey"], "goes with `mode: reissue`")
                .map(|()| IdentityMode::FrontProxy),
        }
    }
}

/// A URL, or a map that also gives it a name.
fn upstream(field: &Field, link: Link) -> Parsed<UpstreamConfig> {
    let fields = field.is_map().then(|| field.fields(&["name", "url"])).transpose()?;
    let url = fields.as_ref().map_or(Ok(field), |fields| fields.required("url"))?;
    let endpoint = Endpoint::on(link, url.text()?).map_err(|problem| url.problem(problem))?;
    let name = field.peek("name").as_ref().map(read_name).transpose()?;
    Ok(UpstreamConfig { name: name.unwrap_or_else(|| endpoint.to_string()), endpoint })
}

/// `true` stands for an empty list.
fn switch_or<T>(fields: &Fields, key: &str, read: impl FnOnce(&Field) -> Parsed<Vec<T>>) -> Parsed<Option<Vec<T>>> {
    fields.or_default(key, |field| field.boolean().map(|on| on.then(Vec::new)).or_else(|_| read(field).map(Some)))
}

fn member_urls(map: &Field) -> Parsed<Vec<(String, String)>> {
    let pair = |(real, instead): (&str, Field)| {
        let url = |text: &str| text.parse().map(|url: Endpoint| url.url()).map_err(|problem| instead.problem(problem));
        Ok((url(real)?, url(instead.text()?)?))
    };
    map.entries()?.into_iter().map(pair).collect()
}
