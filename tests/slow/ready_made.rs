//! `kubefault lab`, and every rule of every built-in plan firing against it.

use std::process::Command;

use rustix::process::Signal;

use crate::support::process::{Folder, Running, kubefault, run};
use crate::support::proxy::Proxy;
use crate::support::wait_until;

/// Reads, writes and watches. Under a fault any of it may fail or hang, so each round has a time limit.
const TRAFFIC: &str = r#"
while :; do
  for n in 1 2 3 4; do
    (kubectl create configmap c$n; kubectl get configmap c$n -o json | sed 's/"metadata": {/"data": {"a": "b"}, &/' |
      kubectl replace --validate=false -f -; kubectl delete configmap c$n --wait=false) &
  done
  ETCDCTL_ENDPOINTS=${ETCDCTL_ENDPOINTS%%,*} etcdctl get --consistency=s --prefix --keys-only /registry/configmaps/ &
  kubectl get configmaps --all-namespaces &
  kubectl get configmaps --watch --request-timeout=2s &
  sleep 2
done"#;

#[test]
fn every_rule_of_every_built_in_plan_fires_in_a_lab() {
    let folder = Folder::new();
    let exports = std::fs::File::create(folder.join("exports")).unwrap();
    let mut lab =
        Proxy::of(kubefault().args(["lab", "--etcd=3.5.16", "--etcd-members=3", "--nodes=1"]).stdout(exports));
    let shell = |script: &str| {
        let mut command = Command::new("sh");
        command.current_dir(folder.path()).args(["-c", &format!(". ./exports; {script}")]);
        command
    };
    run(&mut shell("kubectl get node node-1 && etcdctl endpoint health")).succeeded();
    let traffic = Running::start(&mut shell(&format!("exec >&2; {TRAFFIC}")));

    let listed = run(kubefault().arg("list")).succeeded().stdout;
    let names: Vec<&str> = listed.lines().skip(1).map_while(|line| line.split_whitespace().next()).collect();
    assert!(names.len() >= 14);
    for name in names {
        let plan = run(kubefault().args(["show", name])).succeeded().stdout;
        assert_eq!(lab.admin("PUT", "/v1/plans/test", &plan).0, 200, "{name}");
        wait_until(&format!("every rule of {name} has fired"), || {
            let rules = lab.admin("GET", "/v1/plans/test", "").1["rules"].take();
            rules.as_array().unwrap().iter().all(|rule| rule["fired"] != 0)
        });
        lab.lift();
    }
    drop(traffic);
    wait_until("the lab has recovered", || {
        run(&mut shell("kubectl get node node-1 --request-timeout=5s")).code == Some(0)
    });

    assert_eq!(lab.process.end_with(Signal::INT), Some(0));
    run(&mut shell("test -e \"$KUBECONFIG\"")).exited(1);
}

#[test]
fn a_lab_by_hand_can_have_a_webhook_and_an_aggregated_api() {
    let folder = Folder::new();
    let exports = std::fs::File::create(folder.join("exports")).unwrap();
    let flags = ["lab", "--webhook=cm", "--aggregated-api=metrics.example.com/v1"];
    let lab = Proxy::of(kubefault().args(flags).stdout(exports));
    let shell = |script: &str| {
        run(Command::new("sh").current_dir(folder.path()).args(["-c", &format!(". ./exports; {script}")]))
    };
    for (link, command) in [
        ("webhook", "kubectl create configmap demo"),
        ("aggregated", "kubectl get --raw /apis/metrics.example.com/v1/stubs"),
    ] {
        lab.inject(&format!("match: {{link: {link}}}, fault: {{error: internal}}"));
        shell(command).exited(1);
        lab.lift();
        wait_until("it works again", || shell(command).code == Some(0));
    }
}
