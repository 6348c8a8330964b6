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
        let ([cert, _], [_, key]) = (issue(secret, "v4"), issue(secret, "v4"));
        mount(&router.setup, secret, "v4", [cert, key]);
        wait_until("the pair is refused", || {
            router.config().to_string().contains(&format!("{secret}/tls.key is not the key"))
        });
        assert!(is_served(&router, &format!("v3.{secret}")));
    }
    let router = router.kill().start();
    assert!(is_served(&router, "v3.own") && is_served(&router, "v3.shared"));
}
