//! Finding the same `state_dir` after a deploy has moved the link to the config's folder.

use std::fs;
use std::os::unix::fs::symlink;

use crate::support::{Mock, Router, Setup, listener, pool};

fn deploy(setup: &Setup, link: &str, folder: &str, config: &str) {
    setup.write(&format!("{folder}/iris.toml"), config);
    let _ = fs::remove_file(setup.path(link));
    symlink(folder, setup.path(link)).unwrap();
}

fn config(worker: &Mock, top: &str) -> String {
    let top = format!(
        "{top}\nseed = 'test'\nadmin.address = '127.0.0.1:0'\nlog.format = 'json'\ntenancy = {{}}\n"
    );
    top + &listener("http", "") + &pool("", &[&worker.address])
}

/// `script` is run where `$0` is the binary, and `$@` the command.
fn run(setup: &Setup, script: &str, command: &str) -> std::process::Command {
    setup.shell(&script.replace("$@", command))
}

fn start(setup: &Setup, script: &str) -> Router {
    setup.clone().launch(run(setup, script, "run")).ready()
}

fn sign_up(setup: &Setup, script: &str, name: &str) {
    let output = run(setup, script, &format!("tenants add {name} --host {name}")).output().unwrap();
    assert!(output.status.success(), "{script}: {}", String::from_utf8_lossy(&output.stderr));
}

#[test]
fn tenants_outlast_deploys_however_the_config_is_named() {
    let worker = Mock::echoing("");
    for (link, releases, script) in [
        ("current", "releases", r#"exec "$0" $@ --config current/iris.toml"#),
        ("current", "releases", r#"cd -P current && exec "$0" $@"#),
        ("current", "versions", r#"cd -P current && exec "$0" $@"#),
        ("live", "versions", r#"exec "$0" $@ --config live/iris.toml"#),
    ] {
        for top in ["", "state_dir = 'data'"] {
            let setup = Setup::new("");
            let config = config(&worker, top);
            deploy(&setup, link, &format!("{releases}/1"), &config);
            let router = start(&setup, script);
            sign_up(&setup, script, "before");
            deploy(&setup, link, &format!("{releases}/2"), &config);
            sign_up(&setup, script, "between");
            router.stop();

            start(&setup, script).stop();
            fs::remove_dir_all(setup.path(&format!("{releases}/1"))).unwrap();
            deploy(&setup, link, &format!("{releases}/3"), &config);
            let router = start(&setup, script);
            assert_eq!(
                ["before", "between"].map(|host| router.tenant_of(host)),
                ["before", "between"],
                "{script} {top}"
            );
        }
    }
}

/// Such a folder is named after the config's path with all links resolved.
#[test]
fn a_folder_that_was_made_without_the_link_is_found_even_after_the_link_has_moved() {
    let worker = Mock::echoing("");
    let setup = Setup::new("");
    let config = config(&worker, "");
    let direct = r#"exec "$0" $@ --config releases/1/iris.toml"#;
    setup.write("releases/1/iris.toml", &config);
    let router = start(&setup, direct);
    sign_up(&setup, direct, "acme");
    router.stop();

    for release in ["2", "3"] {
        deploy(&setup, "current", &format!("releases/{release}"), &config);
        let router = start(&setup, r#"exec "$0" $@ --config current/iris.toml"#);
        assert_eq!(router.tenant_of("acme"), "acme");
        router.stop();
        let _ = fs::remove_dir_all(setup.path("releases/1"));
    }
}

#[test]
fn configs_in_neighbouring_folders_do_not_share_tenants() {
    let worker = Mock::echoing("");
    let setup = Setup::new("");
    let config = config(&worker, "");
    let staging = r#"exec "$0" $@ --config sites/staging/iris.toml"#;
    setup.write("sites/staging/iris.toml", &config);
    let _staging = start(&setup, staging);
    sign_up(&setup, staging, "acme");

    deploy(&setup, "current", "sites/production", &config);
    assert_eq!(
        start(&setup, r#"exec "$0" $@ --config current/iris.toml"#).tenant_of("acme"),
        "421"
    );
}
