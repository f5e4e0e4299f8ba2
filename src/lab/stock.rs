//! The binaries that one lab needs.

use std::collections::HashMap;
use std::io;
use std::path::Path;

use super::binaries::{Binary, Program, Store};
use super::releases::{self, Trait};
use super::{Component, LabError, LabSpec, Role, Start, jail};

pub struct Stock {
    /// By the name of its component.
    pub binaries: HashMap<String, Binary>,
    pub tools: Vec<(Program, Binary)>,
}

impl Stock {
    /// Blocks.
    pub fn obtain(spec: &LabSpec, store: &Store) -> Result<Self, LabError> {
        let (mut binaries, mut kubernetes) = (HashMap::new(), spec.kubernetes);
        for component in spec.components.iter().filter(|component| component.start != Start::Never) {
            let Some(program) = component.role.program() else { continue };
            let on_this_host = |source| LabError::CannotStart { name: component.name.clone(), source };
            if component.role == Role::Node {
                // First, since even asking a kubelet for its version needs the jail.
                jail::spawn_bare(Path::new("/bin/sh"), &["-c", ":"], tempfile::tempfile()?).map_err(on_this_host)?;
            }
            let is_etcd = component.role == Role::Etcd;
            let binary = store.obtain(program, component.version.or(kubernetes.filter(|_| !is_etcd)))?;
            check_host(component, &binary, jail::host_has_cgroups_v1()).map_err(on_this_host)?;
            // Without a version of the lab's, the first apiserver's is everyone's.
            kubernetes = kubernetes.or((!is_etcd).then_some(binary.version));
            binaries.insert(component.name.clone(), binary);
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
        // It comes with etcd, apart from in a folder that was made for envtest.
        let beside_etcd = spec.all(Role::Etcd).filter_map(|etcd| binaries.get(&etcd.name));
        let mut beside_etcd = beside_etcd.map(|etcd| Binary { path: etcd.path.with_file_name("etcdctl"), ..*etcd });
        tools.extend(
            beside_etcd
                .find(|etcdctl| etcdctl.path.exists() && lacks(Program::Etcdctl))
                .map(|found| (Program::Etcdctl, found)),
        );
        Ok(Self { binaries, tools })
    }

    /// Such as "3 × etcd 3.4.16, kube-apiserver 1.34.3".
    pub fn summary(&self, spec: &LabSpec) -> String {
        let named = |component: &Component| {
            Some(format!("{} {}", component.role.program()?, self.binaries.get(&component.name)?.version))
        };
        let all: Vec<String> = spec.components.iter().filter_map(named).collect();
        let counted = all
            .chunk_by(|a, b| a == b)
            .map(|same| if same.len() > 1 { format!("{} × {}", same.len(), same[0]) } else { same[0].clone() });
        counted.collect::<Vec<_>>().join(", ")
    }
}

fn check_host(component: &Component, binary: &Binary, has_cgroups_v1: bool) -> io::Result<()> {
    let (version, mut traits) = (binary.version, releases::traits(component.role, binary.version));
    if !has_cgroups_v1 && traits.any(|each| each == Trait::NeedsCgroupsV1) {
        return Err(io::Error::other(format!("kubelet {version} needs cgroup v1, and this host has only v2")));
    }
    if !component.config.is_empty()
        && !releases::traits(component.role, version).any(|each| matches!(each, Trait::Setting(..)))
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
