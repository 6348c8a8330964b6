//! Certificates that change under a running router.

use std::fs;
use std::os::unix::fs::symlink;

use crate::support::{
    AUTHORITY, Mock, Peer, Router, Setup, listener, pool, tls_client, wait_until,
};

/// As the kubelet does: a new folder, and one rename of the link that all files go through.
fn mount(setup: &Setup, secret: &str, version: &str, [cert, key]: [String; 2]) {
    setup.write(&format!("{secret}/..{version}/tls.crt"), cert);
    setup.write(&format!("{secret}/..{version}/tls.key"), key);
    let folder = setup.path(secret);
    symlink(format!("..{version}"), folder.join("..data_tmp")).unwrap();
    fs::rename(folder.join("..data_tmp"), folder.join("..data")).unwrap();
    for name in ["tls.crt", "tls.key"] {
        let _ = symlink(format!("..data/{name}"), folder.join(name));
    }
}

fn is_served(router: &Router, name: &str) -> bool {
    let mut peer = Peer::connect_tls(router.address(0), name, tls_client(&[]));
    peer.try_send(format!("GET / HTTP/1.1\r\nHost: {name}\r\n\r\n")) && peer.message().is_some()
}

#[test]
fn a_mounted_secret_is_rotated_twice_and_a_bad_pair_leaves_the_old_one() {
    let worker = Mock::echoing("");
    let files = |secret| format!("cert = '{secret}/tls.crt'\nkey = '{secret}/tls.key'\n");
    let https = listener("https", "").replace("cert = 'default.pem'", &files("shared"));
    let tenants = format!(
        "[tenants.own]\nhosts = ['*.own']\n{}[tenants.other]\nhosts = ['*.shared']\n",
        files("own")
    );
    let setup = Setup::new(&(https + &tenants + &pool("", &[&worker.address])));
    let issue = |secret: &str, version: &str| AUTHORITY.issue(&[&format!("{version}.{secret}")]);
    ["own", "shared"]
        .into_iter()
        .for_each(|secret| mount(&setup, secret, "v1", issue(secret, "v1")));
    let router = setup.start();

    for secret in ["own", "shared"] {
        for (old, new) in [("v1", "v2"), ("v2", "v3")] {
            assert!(is_served(&router, &format!("{old}.{secret}")));
            mount(&router.setup, secret, new, issue(secret, new));
            wait_until("the new certificate is served", || {
                is_served(&router, &format!("{new}.{secret}"))
            });
        }
        let [cert, _] = issue(secret, "v4");
        let [_, key] = issue(secret, "v4");
        mount(&router.setup, secret, "v4", [cert, key]);
        wait_until("the pair is refused", || {
            router.config().to_string().contains(&format!("{secret}/tls.key is not the key"))
        });
        assert!(is_served(&router, &format!("v3.{secret}")));
    }
    let router = router.kill().start();
    assert!(is_served(&router, "v3.own") && is_served(&router, "v3.shared"));
}

/// A listener, a tenant of the main file and one of the folder, each with a certificate for `v1`.
fn with_three_certificates(worker: &Mock) -> Router {
    let top = "tenancy.dir = 'd'\ntenants.main = { hosts = ['*.main'], cert = 'main.pem' }\ntenants.shared.hosts = ['*.shared']\n";
    let setup =
        Setup::new(&(top.to_owned() + &listener("https", "") + &pool("", &[&worker.address])));
    setup.write("d/dir.toml", "hosts = ['*.dir']\ncert = 'dir.pem'\n");
    renew(&setup, "v1");
    setup.start()
}

const CERTIFICATES: [(&str, &str); 3] =
    [("default.pem", "shared"), ("main.pem", "main"), ("d/dir.pem", "dir")];

fn renew(setup: &Setup, version: &str) {
    for (file, domain) in CERTIFICATES {
        setup.write(file, AUTHORITY.issue(&[&format!("{version}.{domain}")]).concat());
    }
}

fn all_are_served(router: &Router, version: &str) -> bool {
    CERTIFICATES.iter().all(|(_, domain)| is_served(router, &format!("{version}.{domain}")))
}

fn rewrite(router: &Router, file: &str, change: impl FnOnce(String) -> String) {
    router.setup.write(file, change(fs::read_to_string(router.setup.path(file)).unwrap()));
}

#[test]
fn certificates_are_renewed_while_their_config_has_a_typo() {
    let worker = Mock::echoing("");
    let mut router = with_three_certificates(&worker);
    for (file, versions) in [("d/dir.toml", ["v2", "v3"]), ("iris.toml", ["v4", "v5"])] {
        rewrite(&router, file, |text| text + "shardsize = 2\n");
        assert_eq!(router.setup.run(&["reload"]).0, 2);
        for version in versions {
            renew(&router.setup, version);
            wait_until("all are renewed", || all_are_served(&router, version));
        }
    }
    assert_eq!(router.metric("iris_config_ok"), 0);

    let setup = router.stop();
    renew(&setup, "v6");
    router = setup.start();
    assert!(all_are_served(&router, "v6"));
}

#[test]
fn a_rollback_passes_over_renewals_and_they_go_on_while_its_edit_is_held() {
    let worker = Mock::echoing("");
    let router = with_three_certificates(&worker);
    rewrite(&router, "iris.toml", |text| {
        text.replace("tenancy.dir", "limits.connections = 99\ntenancy.dir")
            .replace("cert = 'main.pem'", "cert = 'main.pem', weight = 2")
    });
    router.reload();
    renew(&router.setup, "v2");
    router.reload();

    assert_eq!(router.setup.json(&["rollback"])["undoes"]["generation"], 2);
    assert!(all_are_served(&router, "v2"));
    renew(&router.setup, "v3");
    wait_until("all are renewed", || all_are_served(&router, "v3"));
    assert_eq!(router.config()["held"], serde_json::json!(["the main file", "main"]));

    assert_eq!(router.setup.run(&["rollback", "--to", "1"]).0, 0);
    assert!(all_are_served(&router, "v3"));
}

#[test]
fn a_certificate_that_the_api_renewed_is_undone_only_by_naming_that_change() {
    let worker = Mock::echoing("");
    let router = with_three_certificates(&worker);
    for version in ["v1.api", "v2.api"] {
        router.put(
            "api",
            serde_json::json!({ "hosts": ["*.api"], "cert": AUTHORITY.issue(&[version]).concat() }),
        );
    }
    assert_eq!(router.setup.run(&["rollback", "--to", "2"]).0, 0);
    assert!(is_served(&router, "v2.api"));
    assert_eq!(router.setup.run(&["rollback", "--only", "3"]).0, 0);
    assert!(is_served(&router, "v1.api"));
}
