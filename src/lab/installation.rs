//! The binaries that one lab needs.

use std::collections::HashMap;
use std::io;
use std::path::Path;
use std::sync::Arc;

use super::binaries::{Binary, Program, Store};
use super::releases::{self, DEFAULT_KUBERNETES, ReleaseFact};
use super::streaming_lists::StreamingLists;
use super::{Component, LabError, LabSpec, Role, Start, Version, jail, sandbox};

pub struct Installation {
    /// By the name of its component.
    pub binaries: HashMap<String, Binary>,
    /// Those that steps start a component on, each with the version as they name it.
    later_binaries: HashMap<String, Vec<(Version, Binary)>>,
    pub tools: Vec<(Program, Binary)>,
    pub streaming_lists: StreamingLists,
}

impl Installation {
    pub async fn obtain(spec: &LabSpec, store: &Arc<Store>) -> Result<Self, LabError> {
        let (spec, store) = (spec.clone(), store.clone());
        tokio::task::spawn_blocking(move || Self::obtain_blocking(&spec, &store)).await.map_err(io::Error::other)?
    }

    fn obtain_blocking(spec: &LabSpec, store: &Store) -> Result<Self, LabError> {
        let mut binaries = HashMap::new();
        let mut kubernetes = spec.kubernetes;
        let started = || spec.components.iter().filter(|component| component.start != Start::Never);
        // First, so that nothing is fetched in vain. Even asking a kubelet for its version needs the jail.
        for component in started() {
            check_isolation(component)
                .map_err(|source| LabError::CannotStart { name: component.name.clone(), source })?;
        }
        for component in started().filter(|component| component.role != Role::Etcd) {
            let Some(program) = component.role.program() else { continue };
            let on_this_host = |source| LabError::CannotStart { name: component.name.clone(), source };
            let binary = store.obtain(program, component.version.or(kubernetes))?;
            check_host(component, &binary, jail::host_has_cgroups_v1()).map_err(on_this_host)?;
            // Without a version of the lab's, the first apiserver's is everyone's.
            kubernetes = kubernetes.or(Some(binary.version));
            binaries.insert(component.name.clone(), binary);
        }
        let mut later_binaries = HashMap::<String, Vec<_>>::new();
        // As they are once every apiserver has been started on its newest version.
        let mut upgraded = binaries.clone();
        for (component, program) in started().filter_map(|each| Some((each, each.role.program()?))) {
            for version in component.later_versions.iter().copied() {
                let binary = store.obtain(program, Some(version))?;
                let on_this_host = |source| LabError::CannotStart { name: component.name.clone(), source };
                check_host(component, &binary, jail::host_has_cgroups_v1()).map_err(on_this_host)?;
                if let Some(newest) = upgraded.get_mut(&component.name).filter(|it| it.version < binary.version) {
                    *newest = binary.clone();
                }
                later_binaries.entry(component.name.clone()).or_default().push((version, binary));
            }
        }
        let apiservers = spec.all(Role::Apiserver).filter_map(|server| upgraded.get(&server.name));
        let newest = apiservers.map(|binary| binary.version).max().or(kubernetes).unwrap_or(DEFAULT_KUBERNETES);
        for member in started().filter(|component| component.role == Role::Etcd) {
            let binary = match member.version {
                Some(version) => store.obtain(Program::Etcd, Some(version))?,
                None => store.etcd_for(newest)?,
            };
            upgraded.insert(member.name.clone(), binary.clone());
            binaries.insert(member.name.clone(), binary);
        }
        let mut wanted = spec.tools.clone();
        let lacks = |tool| spec.tools.iter().all(|(named, _)| *named != tool);
        wanted.extend(
            kubernetes
                .filter(|_| lacks(Program::Kubectl) && spec.all(Role::Apiserver).count() > 0)
                .map(|version| (Program::Kubectl, version)),
        );
        let tools = wanted.into_iter().map(|(tool, version)| Ok((tool, store.obtain(tool, Some(version))?)));
        let mut tools = tools.collect::<Result<Vec<_>, LabError>>()?;
        let etcdctl = spec.all(Role::Etcd).find_map(|etcd| binaries.get(&etcd.name)?.beside(Program::Etcdctl));
        tools.extend(etcdctl.filter(|_| lacks(Program::Etcdctl)).map(|found| (Program::Etcdctl, found)));
        let streaming_lists = StreamingLists::of(spec, &binaries).max(StreamingLists::of(spec, &upgraded));
        Ok(Self { streaming_lists, binaries, later_binaries, tools })
    }

    /// First the one that it starts with, and then those that steps name. There are none if it never starts.
    pub fn binaries_of(&self, component: &str) -> impl Iterator<Item = (Option<Version>, &Binary)> {
        let later = self.later_binaries.get(component).into_iter().flatten();
        let first = self.binaries.get(component).map(|binary| (None, binary));
        first.into_iter().chain(later.map(|(version, binary)| (Some(*version), binary)))
    }

    /// Such as "3 × etcd 3.5.16, kube-apiserver 1.34.3".
    pub fn summary(&self, spec: &LabSpec) -> String {
        let named = |component: &Component| {
            Some(format!("{} {}", component.role.program()?, self.binaries.get(&component.name)?.version))
        };
        let all: Vec<String> = spec.components.iter().filter_map(named).collect();
        let counted = all
            .chunk_by(|a, b| a == b)
            .map(|same| if same.len() > 1 { format!("{} × {}", same.len(), same[0]) } else { same[0].clone() });
        let remark = if self.streaming_lists == StreamingLists::TurnedOff { " (streaming lists are off)" } else { "" };
        counted.collect::<Vec<_>>().join(", ") + remark
    }
}

fn check_isolation(component: &Component) -> io::Result<()> {
    if component.role == Role::Node {
        jail::spawn_bare(Path::new("/bin/sh"), &["-c", ":"], tempfile::tempfile()?)?;
    }
    if component.pod.is_some() && !cfg!(target_os = "linux") {
        return Err(io::Error::other(sandbox::NEEDS_LINUX));
    }
    Ok(())
}

fn check_host(component: &Component, binary: &Binary, has_cgroups_v1: bool) -> io::Result<()> {
    let version = binary.version;
    let mut facts = releases::facts(component.role, binary.version);
    if !has_cgroups_v1 && facts.any(|each| each == ReleaseFact::NeedsCgroupsV1) {
        return Err(io::Error::other(format!("kubelet {version} needs cgroup v1, and this host has only v2")));
    }
    if !component.config.is_empty()
        && !releases::facts(component.role, version).any(|each| matches!(each, ReleaseFact::Setting(..)))
    {
        return Err(io::Error::other(format!("kubelet {version} reads no `config`; give it `flags`")));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_old_kubelet_needs_cgroups_v1() {
        let check = |version: &str, has_cgroups_v1| {
            let binary = Binary { path: "kubelet".into(), version: version.parse().unwrap() };
            check_host(&Component::numbered(Role::Node, 1), &binary, has_cgroups_v1).map_err(|error| error.to_string())
        };
        assert_eq!(check("1.9.6", false), Err("kubelet 1.9.6 needs cgroup v1, and this host has only v2".into()));
        assert_eq!((check("1.9.6", true), check("1.34.3", false)), (Ok(()), Ok(())));
    }
}
