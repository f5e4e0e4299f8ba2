//! Kubernetes' built-in resources: their names, and where the apiserver stores them.

use super::Object;

pub struct Resource {
    pub plural: &'static str,
    pub group: &'static str,
    pub namespaced: bool,
    short: &'static str,
    /// The path below the etcd prefix, where it is not the plural.
    stored_as: Option<&'static str>,
}

const fn namespaced(group: &'static str, plural: &'static str, short: &'static str) -> Resource {
    Resource { plural, group, namespaced: true, short, stored_as: None }
}

const fn cluster(group: &'static str, plural: &'static str, short: &'static str) -> Resource {
    Resource { plural, group, namespaced: false, short, stored_as: None }
}

impl Resource {
    const fn at(mut self, path: &'static str) -> Self {
        self.stored_as = Some(path);
        self
    }

    pub fn storage_path(&self) -> &'static str {
        self.stored_as.unwrap_or(self.plural)
    }

    fn answers_to(&self, name: &str) -> bool {
        let plural_of_name = match name.strip_suffix('y') {
            Some(stem) => format!("{stem}ies"),
            None if name.ends_with("ss") => format!("{name}es"),
            None => format!("{name}s"),
        };
        name == self.plural || plural_of_name == self.plural || (!name.is_empty() && name == self.short)
    }
}

const ADMISSION: &str = "admissionregistration.k8s.io";
const NETWORKING: &str = "networking.k8s.io";
const RBAC: &str = "rbac.authorization.k8s.io";
const STORAGE: &str = "storage.k8s.io";

pub const BUILT_IN: &[Resource] = &[
    namespaced("", "pods", "po"),
    cluster("", "nodes", "no").at("minions"),
    namespaced("", "configmaps", "cm"),
    namespaced("", "secrets", ""),
    namespaced("", "services", "svc").at("services/specs"),
    namespaced("", "endpoints", "ep").at("services/endpoints"),
    namespaced("", "events", "ev"),
    cluster("", "namespaces", "ns"),
    namespaced("", "serviceaccounts", "sa"),
    cluster("", "persistentvolumes", "pv"),
    namespaced("", "persistentvolumeclaims", "pvc"),
    namespaced("", "replicationcontrollers", "rc").at("controllers"),
    namespaced("", "resourcequotas", "quota"),
    namespaced("", "limitranges", "limits"),
    namespaced("", "podtemplates", ""),
    namespaced("apps", "deployments", "deploy"),
    namespaced("apps", "replicasets", "rs"),
    namespaced("apps", "statefulsets", "sts"),
    namespaced("apps", "daemonsets", "ds"),
    namespaced("apps", "controllerrevisions", ""),
    namespaced("batch", "jobs", ""),
    namespaced("batch", "cronjobs", "cj"),
    namespaced("autoscaling", "horizontalpodautoscalers", "hpa"),
    namespaced("coordination.k8s.io", "leases", ""),
    namespaced("coordination.k8s.io", "leasecandidates", ""),
    namespaced("discovery.k8s.io", "endpointslices", ""),
    namespaced("policy", "poddisruptionbudgets", "pdb"),
    cluster("policy", "podsecuritypolicies", "psp").at("podsecuritypolicy"),
    namespaced(NETWORKING, "ingresses", "ing").at("ingress"),
    cluster(NETWORKING, "ingressclasses", ""),
    namespaced(NETWORKING, "networkpolicies", "netpol"),
    cluster(NETWORKING, "ipaddresses", ""),
    cluster(NETWORKING, "servicecidrs", ""),
    namespaced(RBAC, "roles", ""),
    namespaced(RBAC, "rolebindings", ""),
    cluster(RBAC, "clusterroles", ""),
    cluster(RBAC, "clusterrolebindings", ""),
    cluster(STORAGE, "storageclasses", "sc"),
    cluster(STORAGE, "csidrivers", ""),
    cluster(STORAGE, "csinodes", ""),
    namespaced(STORAGE, "csistoragecapacities", ""),
    cluster(STORAGE, "volumeattachments", ""),
    cluster(STORAGE, "volumeattributesclasses", ""),
    cluster(ADMISSION, "mutatingwebhookconfigurations", ""),
    cluster(ADMISSION, "validatingwebhookconfigurations", ""),
    cluster(ADMISSION, "mutatingadmissionpolicies", ""),
    cluster(ADMISSION, "mutatingadmissionpolicybindings", ""),
    cluster(ADMISSION, "validatingadmissionpolicies", ""),
    cluster(ADMISSION, "validatingadmissionpolicybindings", ""),
    cluster("certificates.k8s.io", "certificatesigningrequests", "csr"),
    cluster("certificates.k8s.io", "clustertrustbundles", ""),
    namespaced("certificates.k8s.io", "podcertificaterequests", ""),
    cluster("flowcontrol.apiserver.k8s.io", "flowschemas", ""),
    cluster("flowcontrol.apiserver.k8s.io", "prioritylevelconfigurations", ""),
    cluster("node.k8s.io", "runtimeclasses", ""),
    cluster("scheduling.k8s.io", "priorityclasses", "pc"),
    namespaced("scheduling.k8s.io", "workloads", ""),
    namespaced("scheduling.k8s.io", "podgroups", ""),
    namespaced("scheduling.k8s.io", "compositepodgroups", ""),
    namespaced("lifecycle.k8s.io", "evictionrequests", ""),
    namespaced("lifecycle.k8s.io", "evictions", ""),
    cluster("internal.apiserver.k8s.io", "storageversions", ""),
    cluster("storagemigration.k8s.io", "storageversionmigrations", ""),
    cluster("resource.k8s.io", "devicetaintrules", ""),
    cluster("resource.k8s.io", "resourcepoolstatusrequests", ""),
    cluster("resource.k8s.io", "deviceclasses", ""),
    cluster("resource.k8s.io", "resourceslices", ""),
    namespaced("resource.k8s.io", "resourceclaims", ""),
    namespaced("resource.k8s.io", "resourceclaimtemplates", ""),
    cluster("apiextensions.k8s.io", "customresourcedefinitions", "crd")
        .at("apiextensions.k8s.io/customresourcedefinitions"),
    cluster("apiregistration.k8s.io", "apiservices", "").at("apiregistration.k8s.io/apiservices"),
];

/// A custom resource can have the name of a built-in one, as `nodes.longhorn.io` does.
pub fn of_object(object: &Object) -> Option<&'static Resource> {
    let (group, plural) = (object.group.as_deref(), object.resource.as_deref());
    BUILT_IN.iter().find(|known| Some(known.plural) == plural && Some(known.group) == group)
}

pub fn is_built_in(object: &Object) -> bool {
    of_object(object).is_some()
}

/// Finds a resource by its plural, singular, kind or short name, in any case.
pub fn by_any_name(name: &str) -> Option<&'static Resource> {
    let name = name.to_ascii_lowercase();
    BUILT_IN.iter().find(|resource| resource.answers_to(&name))
}

/// The resource stored at the start of `path`, and the rest of the path.
pub fn by_storage_path(path: &str) -> Option<(&'static Resource, &str)> {
    BUILT_IN.iter().find_map(|resource| {
        let rest = path.strip_prefix(resource.storage_path())?;
        (rest.is_empty() || rest.starts_with('/')).then_some((resource, rest))
    })
}

/// Whether a key can stand for this group and resource. It holds the group only if that has a dot.
pub fn can_be_stored(group: &str, plural: &str) -> bool {
    let built_in = BUILT_IN.iter().find(|resource| resource.plural == plural);
    group.contains('.') || group == built_in.map_or("", |resource| resource.group)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_resource_answers_to_the_names_that_kubectl_takes() {
        let plural = |name| by_any_name(name).map(|resource| resource.plural);
        for (name, expected) in [
            ("Node", "nodes"),
            ("NODES", "nodes"),
            ("cm", "configmaps"),
            ("Ingress", "ingresses"),
            ("NetworkPolicy", "networkpolicies"),
            ("Endpoints", "endpoints"),
        ] {
            assert_eq!(plural(name), Some(expected));
        }
        assert_eq!((plural("widgets"), plural("")), (None, None));
    }
}
