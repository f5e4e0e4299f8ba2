//! Writes out the volumes that a container mounts.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Component, Path, PathBuf};

use http::{Method, StatusCode};
use serde_json::{Value, json};

use super::container::{Env, downward, expand};
use super::data::{Data, Reference};
use super::error::PodError;
use super::manifest::Manifest;
use super::sandbox::Mount;
use crate::lab::api::{Api, items, text};

const SERVICE_ACCOUNT_FOLDER: &str = "/var/run/secrets/kubernetes.io/serviceaccount";
/// So that no run outlasts it.
const TOKEN_SECONDS: u64 = 365 * 24 * 3600;
/// Without a controller-manager, no namespace has it.
const ROOT_CA: &str = "kube-root-ca.crt";

#[derive(Clone)]
pub struct Volumes {
    pub api: Api,
    pub folder: PathBuf,
    /// The CA of the apiservers.
    pub ca: PathBuf,
}

/// Each of the container's mounts, with its volume.
pub fn mounted(manifest: &Manifest) -> impl Iterator<Item = (&Value, &Value)> {
    let volume_of =
        |mount: &Value| items(&manifest.pod["spec"]["volumes"]).find(|volume| volume["name"] == mount["name"]);
    items(&manifest.container["volumeMounts"]).filter_map(move |mount| Some((mount, volume_of(mount)?)))
}

impl Volumes {
    pub async fn write_service_account(&self, manifest: &Manifest) -> Result<Mount, PodError> {
        let files = [
            ("token", self.token(manifest, &Value::Null).await?),
            ("ca.crt", fs::read(&self.ca)?),
            ("namespace", manifest.namespace().into()),
        ];
        self.write_folder("service.account", SERVICE_ACCOUNT_FOLDER, files)
    }

    /// For the lab's own files. A `name` with a dot is no volume's.
    pub fn write_folder(
        &self,
        name: &str,
        target: &str,
        files: impl IntoIterator<Item = (&'static str, Vec<u8>)>,
    ) -> Result<Mount, PodError> {
        let source = self.folder.join(name);
        write(&source, files.into_iter().map(|(name, content)| (name.into(), content)).collect(), &Value::Null)?;
        Ok(Mount { target: target.into(), source: Some(source) })
    }

    /// An empty volume does not hide the `needed` folders.
    pub async fn write_all(&self, manifest: &Manifest, env: &Env, needed: &[&Path]) -> Result<Vec<Mount>, PodError> {
        let mut mounts = Vec::new();
        for (mount, volume) in mounted(manifest) {
            let target = Path::new("/").join(text(&mount["mountPath"]));
            let folder = self.folder.join(text(&volume["name"]));
            let files = self.content(manifest, volume).await?;
            let would_hide = files.is_none() && needed.iter().any(|folder| folder.starts_with(&target));
            fs::create_dir_all(&folder)?;
            files.map_or(Ok(()), |files| write(&folder, files, volume))?;
            let sub_path = mount["subPathExpr"].as_str().map_or(text(&mount["subPath"]).into(), |it| expand(it, env));
            if !Path::new(&sub_path).components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir)) {
                return Err(PodError::Unsupported(format!("the subPath `{sub_path}` outside its volume")));
            }
            let source = folder.join(sub_path);
            if !source.exists() {
                fs::create_dir_all(&source)?;
            }
            mounts.push(Mount { target, source: (!would_hide).then_some(source) });
        }
        Ok(mounts)
    }

    /// Some operators write their own certificate to a Secret, and then wait for its files.
    pub async fn refresh(&self, manifest: &Manifest) -> Result<(), PodError> {
        for (_, volume) in
            mounted(manifest).filter(|(_, volume)| Reference::within(volume, "secret", "configMap").is_some())
        {
            write(
                &self.folder.join(text(&volume["name"])),
                self.content(manifest, volume).await?.unwrap_or_default(),
                volume,
            )?;
        }
        Ok(())
    }

    /// `None` for storage, which starts empty.
    async fn content(&self, manifest: &Manifest, volume: &Value) -> Result<Option<Data>, PodError> {
        let Some(projected) = volume.get("projected") else { return self.content_of_source(manifest, volume).await };
        let mut all = Data::new();
        for source in items(&projected["sources"]) {
            all.extend(self.content_of_source(manifest, source).await?.unwrap_or_default());
        }
        Ok(Some(all))
    }

    async fn content_of_source(&self, manifest: &Manifest, source: &Value) -> Result<Option<Data>, PodError> {
        let mut files = Data::new();
        if let Some(reference) = Reference::within(source, "secret", "configMap") {
            let data = match reference.name() {
                ROOT_CA => Data::from([("ca.crt".into(), fs::read(&self.ca)?)]),
                _ => reference.read(&self.api, manifest).await?,
            };
            let Some(chosen) = reference.settings.get("items") else { return Ok(Some(data)) };
            for item in items(chosen) {
                files.extend(
                    reference.value_in(&data, text(&item["key"]))?.map(|value| (text(&item["path"]).into(), value)),
                );
            }
        } else if let Some(fields) = source.get("downwardAPI") {
            for item in items(&fields["items"]) {
                files.insert(text(&item["path"]).into(), downward(item, manifest)?.into());
            }
        } else if let Some(token) = source.get("serviceAccountToken") {
            files.insert(text(&token["path"]).into(), self.token(manifest, &token["audience"]).await?);
        } else {
            return Ok(None);
        }
        Ok(Some(files))
    }

    async fn token(&self, manifest: &Manifest, audience: &Value) -> Result<Vec<u8>, PodError> {
        let name = format!("{}/{}", manifest.namespace(), manifest.service_account());
        let accounts = manifest.collection("serviceaccounts");
        let path = format!("{accounts}/{}", manifest.service_account());
        // In a cluster every namespace has it. A lab may have no controller-manager to make it.
        if manifest.service_account() == "default" {
            self.api.create(&accounts, &json!({"metadata": {"name": "default"}})).await?;
        }
        self.api.get(&path).await?.ok_or_else(|| PodError::Missing { kind: "ServiceAccount", name: name.clone() })?;
        let request = json!({"spec": {"audiences": audience.as_str().as_slice(), "expirationSeconds": TOKEN_SECONDS}});
        match self.api.send(Method::POST, &format!("{path}/token"), &request).await {
            Err(error) if error.is(StatusCode::NOT_FOUND) => Err(PodError::NoToken(name)),
            issued => Ok(text(&issued?["status"]["token"]).into()),
        }
    }
}

/// The apiserver has checked that no path leads out of the folder. A reader never sees half a file.
fn write(folder: &Path, files: Data, volume: &Value) -> io::Result<()> {
    fs::create_dir_all(folder)?;
    for entry in fs::read_dir(folder)?.flatten() {
        if entry.path().is_file() && !files.contains_key(&*entry.file_name().to_string_lossy()) {
            fs::remove_file(entry.path())?;
        }
    }
    for (name, content) in files {
        let path = folder.join(&name);
        if fs::read(&path).ok().as_ref() != Some(&content) {
            let staged = folder.with_file_name("next.file");
            fs::write(&staged, content)?;
            fs::set_permissions(&staged, Permissions::from_mode(mode_of(&name, volume)))?;
            path.parent().map_or(Ok(()), fs::create_dir_all)?;
            fs::rename(staged, path)?;
        }
    }
    Ok(())
}

/// The lab has to be able to read the file, as a kubelet can.
fn mode_of(file: &str, volume: &Value) -> u32 {
    fn fields(object: &Value) -> impl Iterator<Item = &Value> {
        object.as_object().into_iter().flat_map(|fields| fields.values())
    }
    let sources = fields(volume).chain(items(&volume["projected"]["sources"]).flat_map(fields));
    let item = sources.flat_map(|source| items(&source["items"])).find(|item| item["path"] == file);
    let default = || fields(volume).find_map(|source| source["defaultMode"].as_u64());
    let mode = item.and_then(|item| item["mode"].as_u64()).or_else(default).unwrap_or(0o644);
    mode as u32 & 0o777 | 0o400
}
