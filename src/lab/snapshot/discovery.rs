//! The resources that an apiserver serves.

use std::collections::BTreeSet;

use http::StatusCode;

use crate::lab::api::{Api, ApiError, items, text};

#[derive(PartialEq)]
struct GroupVersion {
    group: String,
    /// Such as `/apis/apps/v1`.
    path: String,
    resources: BTreeSet<String>,
}

/// A group's preferred version comes first.
pub struct Discovery(Vec<GroupVersion>);

async fn read_groups(api: &Api, is_wanted: impl Fn(&str) -> bool) -> Result<Vec<GroupVersion>, ApiError> {
    let listed = api.get("/apis").await?.unwrap_or_default();
    let named = items(&listed["groups"]).flat_map(|group| {
        items(&group["versions"]).map(|it| (text(&group["name"]), format!("/apis/{}", text(&it["groupVersion"]))))
    });
    let mut all = Vec::new();
    for (group, path) in [("", "/api/v1".into())].into_iter().chain(named).filter(|(group, _)| is_wanted(group)) {
        let served = match api.get(&path).await {
            // An aggregated API whose server does not run.
            Err(error) if error.is(StatusCode::SERVICE_UNAVAILABLE) => None,
            other => other?,
        };
        let resources = items(&served.unwrap_or_default()["resources"]).map(|it| text(&it["name"]).into()).collect();
        all.push(GroupVersion { group: group.into(), path, resources });
    }
    Ok(all)
}

impl Discovery {
    pub async fn read(api: &Api) -> Result<Self, ApiError> {
        read_groups(api, |_| true).await.map(Self)
    }

    /// Whether the apiserver has just these versions and resources in those groups.
    pub async fn is_served(&self, api: &Api, groups: &BTreeSet<String>) -> Result<bool, ApiError> {
        let served = read_groups(api, |group| groups.contains(group)).await?;
        let expected: Vec<_> = self.0.iter().filter(|known| groups.contains(&known.group)).collect();
        Ok(served.len() == expected.len() && expected.into_iter().all(|known| served.contains(known)))
    }

    /// Of its list in all namespaces.
    pub fn path_of(&self, group: &str, resource: &str) -> Option<String> {
        let found = self.0.iter().find(|known| known.group == group && known.resources.contains(resource))?;
        Some(format!("{}/{resource}", found.path))
    }
}
