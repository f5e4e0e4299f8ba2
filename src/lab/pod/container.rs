//! A container's variables and arguments, as a kubelet works them out.

use std::sync::LazyLock;

use regex::{Captures, Regex};
use serde_json::Value;

use super::data::Reference;
use super::error::PodError;
use super::manifest::Manifest;
use crate::lab::api::{Api, items, text};

/// Of two with one name, the later counts.
pub type Env = Vec<(String, String)>;

pub async fn variables(api: &Api, manifest: &Manifest) -> Result<Env, PodError> {
    let lossy = |bytes: Vec<u8>| String::from_utf8_lossy(&bytes).into_owned();
    let mut env = Env::new();
    for source in items(&manifest.container["envFrom"]) {
        let Some(reference) = Reference::within(source, "secretRef", "configMapRef") else { continue };
        let data = reference.read(api, manifest).await?;
        env.extend(data.into_iter().map(|(key, value)| (format!("{}{key}", text(&source["prefix"])), lossy(value))));
    }
    for variable in items(&manifest.container["env"]) {
        let from = &variable["valueFrom"];
        let value = match Reference::within(from, "secretKeyRef", "configMapKeyRef") {
            Some(reference) => {
                let data = reference.read(api, manifest).await?;
                reference.value_in(&data, text(&reference.settings["key"]))?.map(lossy)
            }
            None if from.is_null() => Some(expand(text(&variable["value"]), &env)),
            None => Some(downward(from, manifest)?),
        };
        env.extend(value.map(|value| (text(&variable["name"]).into(), value)));
    }
    Ok(env)
}

/// All that follows the container's own program.
pub fn arguments(manifest: &Manifest, env: &Env) -> Vec<String> {
    let words = items(&manifest.container["command"]).skip(1).chain(items(&manifest.container["args"]));
    words.map(|word| expand(text(word), env)).collect()
}

/// For a `fieldRef` or a `resourceFieldRef`.
pub fn downward(source: &Value, manifest: &Manifest) -> Result<String, PodError> {
    if let Some(path) = source["fieldRef"]["fieldPath"].as_str() {
        return manifest.field(path);
    }
    let reference = &source["resourceFieldRef"];
    let (bound, resource) =
        text(&reference["resource"]).split_once('.').ok_or_else(|| PodError::Unsupported(source.to_string()))?;
    // Without a limit, a container gets what its node has.
    let of_node = match (bound, resource) {
        ("limits", "cpu") => std::thread::available_parallelism().map_or(1, |cores| cores.get()) as f64 * 1000.0,
        ("limits", _) => 2f64.powi(40) * 1000.0,
        _ => 0.0,
    };
    let amount = quantity(text(&manifest.container["resources"][bound][resource])).unwrap_or(of_node);
    let divisor = quantity(text(&reference["divisor"])).filter(|divisor| *divisor > 0.0).unwrap_or(1000.0);
    Ok((amount / divisor).ceil().to_string())
}

/// In thousandths, which keeps `100m` exact.
fn quantity(text: &str) -> Option<f64> {
    let number = text.trim_end_matches(char::is_alphabetic);
    let unit = match &text[number.len()..] {
        "" => 1000.0,
        "m" => 1.0,
        suffix => {
            let power = "KMGTPE".find(suffix.chars().next()?.to_ascii_uppercase())? as i32 + 1;
            1000.0 * if suffix.ends_with('i') { 1024f64 } else { 1000f64 }.powi(power)
        }
    };
    Some(number.parse::<f64>().ok()? * unit)
}

/// Fills in `$(NAME)`. One that is not known stays, and `$$` stands for `$`.
pub fn expand(text: &str, env: &Env) -> String {
    static REFERENCE: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"\$\$|\$\(([^)]*)\)").expect("it is a constant"));
    let fill = |found: &Captures| match found.get(1) {
        Some(name) => {
            env.iter().rfind(|(known, _)| known == name.as_str()).map_or(&found[0], |(_, value)| value).to_owned()
        }
        None => "$".into(),
    };
    REFERENCE.replace_all(text, fill).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn references_are_filled_in_as_by_a_kubelet() {
        let env = vec![("A".into(), "old".into()), ("A".into(), "$(A)new".into())];
        assert_eq!(expand("$(A) $$(A) $(B) $A $(", &env), "$(A)new $(A) $(B) $A $(");
    }

    #[test]
    fn quantities_are_read_in_thousandths() {
        let read = ["100m", "2", "1k", "1Ki", "1.5Gi", "1e3", "", "1x"].map(quantity);
        assert_eq!(read, [Some(100.0), Some(2e3), Some(1e6), Some(1024e3), Some(1610612736e3), Some(1e6), None, None]);
    }
}
