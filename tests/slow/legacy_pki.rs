//! Certificates as people make them by hand: X.509 v1, with PKCS#1 and SEC1 keys.

use std::process::Command;

use crate::support::DEFAULT_ETCD;
use crate::support::etcd::{Etcd, etcdctl};
use crate::support::process::{Folder, run};
use crate::support::proxy::Proxy;

const MAKE: &str = r#"
for ca in ca impostor; do
  openssl req -x509 -newkey rsa:2048 -nodes -keyout $ca.key -out $ca.crt -subj /CN=ca
done
issue() { name=$1 ca=$2; shift 2
  openssl req -new -key $name.key -subj /CN=$name | openssl x509 -req -CA $ca.crt -CAkey $ca.key -out $name.crt "$@"
}
for name in server pkcs1 forged; do openssl genrsa -traditional -out $name.key 2048; done
openssl ecparam -genkey -name prime256v1 -out sec1.key
echo subjectAltName=IP:127.0.0.1 > extensions
issue server ca -extfile extensions
issue pkcs1 ca; issue sec1 ca; issue forged impostor
grep 'RSA PRIVATE' pkcs1.key && grep 'EC PRIVATE' sec1.key && openssl x509 -in sec1.crt -text | grep 'Version: 1'
"#;

#[tokio::test]
async fn version_1_certificates_and_old_key_formats_work_on_both_legs() {
    let folder = Folder::new();
    run(Command::new("sh").args(["-ec", MAKE]).current_dir(folder.path())).succeeded();
    let flags = |text: &str| text.replace('@', &folder.join("")).split(' ').map(String::from).collect::<Vec<_>>();
    fn borrowed(flags: &[String]) -> Vec<&str> {
        flags.iter().map(String::as_str).collect()
    }
    let serving = flags("--cert-file=@server.crt --key-file=@server.key --client-cert-auth --trusted-ca-file=@ca.crt");
    let etcd = Etcd::cluster(DEFAULT_ETCD, 1, "https", &borrowed(&serving)).remove(0);

    for own in ["pkcs1", "sec1"] {
        let tls = "--tls-cert=@server.crt --tls-key=@server.key --client-ca=@ca.crt --upstream-ca=@ca.crt";
        let tls = flags(&format!("{tls} --upstream-cert=@{own}.crt --upstream-key=@{own}.key"));
        let proxy = Proxy::in_front_of(&etcd.url, &borrowed(&tls));
        // The older client speaks TLS 1.2, and the newer one 1.3.
        for (version, caller, is_accepted) in
            [("3.2.21", own, true), ("3.5.16", own, true), ("3.2.21", "forged", false), ("3.5.16", "forged", false)]
        {
            let put = flags(&format!(
                "--cacert=@ca.crt --cert=@{caller}.crt --key=@{caller}.key --command-timeout=3s put k v"
            ));
            let done = etcdctl(version, &format!("https://{}", proxy.address), &borrowed(&put));
            assert_eq!(done.code == Some(0), is_accepted, "{version} {caller}: {}", done.stderr);
        }
        proxy.has_noted("was not signed by a CA in").await;
    }
}
