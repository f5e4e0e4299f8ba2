//! Reads the Secrets and ConfigMaps that a pod refers to.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;

use super::error::PodError;
use super::manifest::Manifest;
use crate::lab::api::{Api, text};

pub const SECRET: &str = "Secret";
pub const CONFIG_MAP: &str = "ConfigMap";

pub type Data = BTreeMap<String, Vec<u8>>;

/// A `secretKeyRef`, a volume's `configMap`, or the like.
pub struct Reference<'a> {
    pub kind: &'static str,
    pub settings: &'a Value,
}

impl<'a> Reference<'a> {
    /// Whichever of these two fields the holder has.
    pub fn within(holder: &'a Value, of_secret: &str, of_config_map: &str) -> Option<Self> {
        let field = |kind, name| holder.get(name).map(|settings| Self { kind, settings });
        field(SECRET, of_secret).or_else(|| field(CONFIG_MAP, of_config_map))
    }

    pub fn name(&self) -> &str {
        self.settings["secretName"].as_str().unwrap_or(text(&self.settings["name"]))
    }

    pub fn is_optional(&self) -> bool {
        self.settings["optional"] == true
    }

    pub async fn read(&self, api: &Api, manifest: &Manifest) -> Result<Data, PodError> {
        let collection = manifest.collection(&format!("{}s", self.kind.to_lowercase()));
        let object = match api.get(&format!("{collection}/{}", self.name())).await? {
            Some(object) => object,
            None if self.is_optional() => return Ok(Data::new()),
            None => {
                return Err(PodError::Missing {
                    kind: self.kind,
                    name: format!("{}/{}", manifest.namespace(), self.name()),
                });
            }
        };
        let entries = |field: &str, is_base64: bool| {
            object[field].as_object().into_iter().flatten().map(move |(key, value)| match is_base64 {
                true => (key.clone(), BASE64_STANDARD.decode(text(value)).unwrap_or_default()),
                false => (key.clone(), text(value).into()),
            })
        };
        Ok(entries("data", self.kind == SECRET).chain(entries("binaryData", true)).collect())
    }

    pub fn value_in(&self, data: &Data, key: &str) -> Result<Option<Vec<u8>>, PodError> {
        match data.get(key) {
            None if !self.is_optional() => {
                Err(PodError::NoKey { kind: self.kind, name: self.name().into(), key: key.into() })
            }
            found => Ok(found.cloned()),
        }
    }
}
