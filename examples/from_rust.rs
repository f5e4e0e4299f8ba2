//! kubefault as a library. `cargo test` runs this, and so does `cargo run --example from_rust`.

use std::error::Error;

use kubefault::Lab;

const LOST_REPLY: &str = "
apiVersion: kubefault/v1
kind: Plan
rules:
  - name: lost-reply
    match: {link: kube, verb: create, resource: configmaps}
    when: {count: 1}
    fault: {timeout: {after: 100ms, commit: true}}
";

fn main() -> Result<(), Box<dyn Error>> {
    let lab = Lab::start()?;
    // Any client will do here: kube-rs, for one, reads `lab.kubeconfig()`.
    let create = |name| lab.kubectl().args(["create", "configmap", name]).output();
    assert!(create("before")?.status.success());

    let faults = lab.apply(LOST_REPLY)?;
    assert!(!create("during")?.status.success());
    assert_eq!(faults.counters("lost-reply")?.fired, 1);

    let retry = String::from_utf8(create("during")?.stderr)?;
    assert!(retry.contains("already exists"), "{retry}");
    println!("the write that timed out had been applied");
    Ok(())
}

#[test]
fn a_write_that_timed_out_was_applied() -> Result<(), Box<dyn Error>> {
    main()
}
