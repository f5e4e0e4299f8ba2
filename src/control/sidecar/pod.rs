//! Adds the sidecar to a pod's template, and takes it out again.

use serde_yaml::{Mapping, Value};

use super::{
    ACCOUNT_FOLDER, COMMAND, HOST_VARIABLE, PLANS_FOLDER, PORT_VARIABLE, PRIVATE_FOLDER, REAL_ACCOUNT_FOLDER,
    SHARED_FOLDER, Settings, yaml,
};

const NAME: &str = "kubefault";
const SHARED_VOLUME: &str = "kubefault-shared";
const ACCOUNT_VOLUME: &str = "kubefault-serviceaccount";
const OWN_VOLUMES: [&str; 5] =
    [SHARED_VOLUME, ACCOUNT_VOLUME, "kubefault-private", "kubefault-root-ca", "kubefault-plans"];
const DEFAULT_CONTAINER: &str = "kubectl.kubernetes.io/default-container";
const NOBODY: u64 = 65534;

pub struct Sidecar {
    pub image: String,
    pub settings: Settings,
    /// The one whose calls it gets. Without one, the pod's default.
    pub container: Option<String>,
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_sequence().into_iter().flatten()
}

fn items_mut<'a>(holder: &'a mut Value, key: &str) -> impl Iterator<Item = &'a mut Value> + use<'a> {
    holder.get_mut(key).and_then(Value::as_sequence_mut).into_iter().flatten()
}

fn push(holder: &mut Value, key: &str, item: Value) {
    holder[key] = items(&holder[key]).cloned().chain([item]).collect();
}

/// Also removes a list that this leaves empty. Returns what it has taken out.
fn take_out(holder: &mut Value, key: &str, is_ours: impl Fn(&Value) -> bool) -> Vec<Value> {
    let Some(list) = holder.get_mut(key).and_then(Value::as_sequence_mut) else { return Vec::new() };
    let taken = Vec::from_iter(list.extract_if(.., |item| is_ours(item)));
    if list.is_empty() && !taken.is_empty() {
        holder.as_mapping_mut().map(|holder| holder.shift_remove(key));
    }
    taken
}

fn map<const N: usize>(entries: [(&str, Value); N]) -> Value {
    Mapping::from_iter(entries.map(|(key, value)| (key.into(), value))).into()
}

fn constant(text: &str) -> Value {
    serde_yaml::from_str(text).expect("the tests read each of these")
}

fn names_own_volume(volume_or_mount: &Value) -> bool {
    OWN_VOLUMES.iter().any(|name| volume_or_mount["name"] == *name)
}

fn mount_path(mount: &Value) -> &str {
    mount["mountPath"].as_str().unwrap_or_default().trim_end_matches('/')
}

fn read_only_mount(volume: &str, path: &str) -> Value {
    map([("name", volume.into()), ("mountPath", path.into()), ("readOnly", true.into())])
}

impl Sidecar {
    /// Gives the name of the container. `account_mounts_token` is what the pod's ServiceAccount says.
    pub(super) fn add_to(
        &self,
        pod: &mut Value,
        config_map: &str,
        account_mounts_token: bool,
    ) -> Result<String, String> {
        remove_from(pod);
        let index = self.choose_container(pod)?;
        let spec = &mut pod["spec"];
        self.refuse_clashes(spec, index)?;
        let automount = &spec["automountServiceAccountToken"];
        let has_token = if automount.is_null() { account_mounts_token } else { !yaml::is_false(automount) };
        let mut sidecar = self.container(spec);

        let controller = &mut spec["containers"][index];
        let name = controller["name"].as_str().unwrap_or_default().to_owned();
        let own_mount = items_mut(controller, "volumeMounts").find(|mount| mount_path(mount) == ACCOUNT_FOLDER);
        let has_own_mount = own_mount.map(|mount| mount["mountPath"] = REAL_ACCOUNT_FOLDER.into()).is_some();
        match (has_own_mount, has_token) {
            (true, _) => {}
            (false, true) => push(controller, "volumeMounts", read_only_mount(ACCOUNT_VOLUME, REAL_ACCOUNT_FOLDER)),
            (false, false) => {
                return Err(format!("container {name} mounts no token, so it makes no call that a sidecar could get"));
            }
        }
        // With a mount there, the apiserver adds none of its own.
        push(controller, "volumeMounts", read_only_mount(SHARED_VOLUME, ACCOUNT_FOLDER));
        for (variable, value) in [(HOST_VARIABLE, "127.0.0.1".into()), (PORT_VARIABLE, self.settings.port.to_string())]
        {
            let ours = map([("name", variable.into()), ("value", value.into())]);
            match items_mut(controller, "env").filter(|entry| entry["name"] == variable).last() {
                // The sidecar calls where the controller would have.
                Some(theirs) => push(&mut sidecar, "env", std::mem::replace(theirs, ours)),
                None => push(controller, "env", ours),
            }
        }
        // It starts after the pod's own init containers, which so reach the apiserver as before.
        push(spec, "initContainers", sidecar);
        let volumes =
            volumes(config_map).into_iter().filter(|volume| !(has_own_mount && volume["name"] == ACCOUNT_VOLUME));
        volumes.for_each(|volume| push(spec, "volumes", volume));
        Ok(name)
    }

    fn choose_container(&self, pod: &Value) -> Result<usize, String> {
        let names = Vec::from_iter(items(&pod["spec"]["containers"]).map(|container| container["name"].as_str()));
        let position = |name: Option<&str>| names.iter().position(|known| known.is_some() && *known == name);
        let found = match &self.container {
            Some(name) => position(Some(name)),
            None => position(pod["metadata"]["annotations"][DEFAULT_CONTAINER].as_str())
                .or(position(Some("manager")))
                .or(position(names.first().copied().flatten().filter(|_| names.len() == 1))),
        };
        found.ok_or_else(|| match Vec::from_iter(names.iter().flatten().copied()).join(", ") {
            known if known.is_empty() => "it has no container".into(),
            known => format!("give --container one of: {known}"),
        })
    }

    fn refuse_clashes(&self, spec: &Value, index: usize) -> Result<(), String> {
        let controller = &spec["containers"][index];
        let all = || items(&spec["containers"]).chain(items(&spec["initContainers"]));
        let Settings { port, admin_port, metrics_port, .. } = self.settings;
        for (flag, port) in
            [("--port", Some(port)), ("--admin-port", Some(admin_port)), ("--metrics-port", metrics_port)]
        {
            let mut declared =
                all().flat_map(|container| items(&container["ports"])).map(|it| it["containerPort"].as_str());
            if let Some(port) = port.map(|port| port.to_string()).filter(|port| declared.any(|it| it == Some(port))) {
                return Err(format!("a container listens on port {port}; give {flag} another"));
            }
        }
        let mut words = items(&controller["command"]).chain(items(&controller["args"])).filter_map(Value::as_str);
        let is_flag =
            |word: &str| word.starts_with('-') && word.trim_start_matches('-').split('=').next() == Some("kubeconfig");
        let is_inside =
            |mount: &Value| mount_path(mount).strip_prefix(ACCOUNT_FOLDER).is_some_and(|rest| rest.starts_with('/'));
        let is_derived_address = |entry: &Value| {
            [HOST_VARIABLE, PORT_VARIABLE].iter().any(|name| entry["name"] == *name)
                && entry["value"].as_str().is_some_and(|value| value.contains("$("))
        };
        let clashes = [
            (
                items(&controller["env"]).any(is_derived_address),
                "its apiserver's address refers to a variable that the sidecar would lack",
            ),
            (
                words.any(is_flag) || items(&controller["env"]).any(|entry| entry["name"] == "KUBECONFIG"),
                "its container takes a kubeconfig, and would call past the sidecar",
            ),
            (
                items(&controller["volumeMounts"]).any(is_inside),
                "its container mounts a file into its account's folder",
            ),
            (
                all().any(|container| container["name"] == NAME) || items(&spec["volumes"]).any(names_own_volume),
                "it has a container or a volume with a name that the sidecar needs",
            ),
            (spec["os"]["name"] == "windows", "the sidecar runs only on Linux"),
        ];
        clashes.iter().find(|(is_there, _)| *is_there).map_or(Ok(()), |(_, clash)| Err(clash.to_string()))
    }

    fn container(&self, spec: &Value) -> Value {
        let Settings { port, admin_port, metrics_port, allow_destructive, limits } = &self.settings;
        let mut container = constant(&format!(
            r#"
name: {NAME}
image: ""
command: [kubefault, {COMMAND}]
args: [--port={port}, --admin-port={admin_port}]
restartPolicy: Always
env: [{{name: KUBEFAULT_ADMIN, value: "127.0.0.1:{admin_port}"}}]
startupProbe: {{exec: {{command: [kubefault, ctl, status]}}, periodSeconds: 1, timeoutSeconds: 5, failureThreshold: 60}}
livenessProbe: {{exec: {{command: [kubefault, ctl, status]}}, periodSeconds: 10, timeoutSeconds: 5}}
resources: {{requests: {{cpu: 10m, memory: 32Mi}}, limits: {{memory: 256Mi}}}}
securityContext:
  runAsNonRoot: true
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {{drop: [ALL]}}
  seccompProfile: {{type: RuntimeDefault}}
volumeMounts:
  - {{name: kubefault-root-ca, mountPath: {ACCOUNT_FOLDER}, readOnly: true}}
  - {{name: {SHARED_VOLUME}, mountPath: {SHARED_FOLDER}}}
  - {{name: kubefault-private, mountPath: {PRIVATE_FOLDER}}}
  - {{name: kubefault-plans, mountPath: {PLANS_FOLDER}, readOnly: true}}
"#
        ));
        container["image"] = self.image.as_str().into();
        let arguments = [
            metrics_port.map(|port| format!("--metrics-port={port}")),
            allow_destructive.then(|| "--allow-destructive".into()),
            // A kubelet would take `$(NAME)` for a variable.
            limits.as_ref().map(|limits| format!("--limits={}", limits.replace('$', "$$"))),
        ];
        arguments.into_iter().flatten().for_each(|argument| push(&mut container, "args", argument.into()));
        if let Some(port) = metrics_port {
            push(&mut container, "ports", map([("name", NAME.into()), ("containerPort", (*port).into())]));
        }
        // Otherwise the user is left to the image, since OpenShift refuses a fixed one.
        if spec["securityContext"]["runAsUser"] == "0" {
            container["securityContext"]["runAsUser"] = NOBODY.into();
        }
        container
    }
}

/// The shared one is not in memory: there it would be sticky, and Linux would follow no link of another user's in it.
/// The account's is what the apiserver would have added, down to the lifetime by which it knows such a token.
fn volumes(config_map: &str) -> Vec<Value> {
    let mut volumes = constant(&format!(
        r#"
- {{name: kubefault-plans, configMap: {{name: "", optional: true}}}}
- {{name: {SHARED_VOLUME}, emptyDir: {{}}}}
- {{name: kubefault-private, emptyDir: {{medium: Memory}}}}
- {{name: kubefault-root-ca, configMap: {{name: kube-root-ca.crt}}}}
- name: {ACCOUNT_VOLUME}
  projected:
    sources:
      - serviceAccountToken: {{path: token, expirationSeconds: 3607}}
      - downwardAPI: {{items: [{{path: namespace, fieldRef: {{fieldPath: metadata.namespace}}}}]}}
"#
    ));
    volumes[0]["configMap"]["name"] = config_map.into();
    items(&volumes).cloned().collect()
}

/// Returns whether the pod had it.
pub(super) fn remove_from(pod: &mut Value) -> bool {
    let Some(spec) = pod.get_mut("spec") else { return false };
    let is_sidecar = |container: &Value| container["name"] == NAME && container["command"][1] == COMMAND;
    let Some(sidecar) = take_out(spec, "initContainers", is_sidecar).pop() else { return false };
    take_out(spec, "volumes", names_own_volume);
    for container in items_mut(spec, "containers") {
        if take_out(container, "volumeMounts", names_own_volume).is_empty() {
            continue;
        }
        let moved = items_mut(container, "volumeMounts").filter(|mount| mount_path(mount) == REAL_ACCOUNT_FOLDER);
        moved.for_each(|mount| mount["mountPath"] = ACCOUNT_FOLDER.into());
        for variable in [HOST_VARIABLE, PORT_VARIABLE] {
            let is_it = |entry: &Value| entry["name"] == variable;
            let Some(theirs) = items(&sidecar["env"]).find(|entry| is_it(entry)) else {
                take_out(container, "env", is_it);
                continue;
            };
            if let Some(ours) = items_mut(container, "env").filter(|entry| is_it(entry)).last() {
                *ours = theirs.clone();
            }
        }
    }
    true
}
