//! Secrets stay out of messages, and a seed that is no secret is refused.

use serde_json::json;

use crate::support::{AUTHORITY, Mock, OK, Router, Setup, listener, pool, wait_until};

const TOKEN: &str = "hunter2";

/// The key as people paste it.
fn pasted(pem: &str) -> [String; 4] {
    let body: Vec<_> = pem.lines().filter(|line| !line.starts_with('-')).collect();
    [pem.to_owned(), pem.replace('\n', " "), body.join("\n"), body.concat()]
}

#[track_caller]
fn assert_hidden(pem: &str, text: &str) {
    let body = &pasted(pem)[3];
    let shown = (0..body.len() - 12).map(|at| &body[at..at + 12]).find(|part| text.contains(part));
    assert!(shown.is_none() && !text.contains(TOKEN), "{text}");
}

#[test]
fn a_key_pasted_at_any_place_of_the_config_is_not_shown() {
    let [_, key] = AUTHORITY.issue(&["a.test"]);
    let setup = Setup::new("");
    let rest = listener("http", "") + &pool("", &["127.0.0.1:1"]);
    let paths =
        ["admin.token_file = @", "admin.cert = @", "tenants.a = { cert = 'default.pem', key = @ }"];
    let others = [
        "tenants.a.hosts = [@]",
        "tenants.a.pool = @",
        "tenants.a.rate_limit = @",
        "tenants.a = @",
        "tenancy.dir = @",
        "tenancy.unknown = @",
        "limits.connections = @",
        "pools.other.tls.ca = @",
        "pools.other.layers.a = [@]",
        "events = @",
        "@ = 1",
    ];
    let mut lines = Vec::new();
    for secret in pasted(&key) {
        lines.extend(
            paths.iter().chain(&others).map(|place| place.replace('@', &format!("{secret:?}"))),
        );
    }
    lines.extend(
        paths.iter().chain(&["admin = @"]).map(|place| place.replace('@', &format!("{TOKEN:?}"))),
    );
    lines.push(key.clone());
    for line in lines {
        setup.configure(&format!("{line}\n{rest}"));
        let (status, output) = setup.run(&["check"]);
        assert_eq!(status, 2, "{line}");
        assert_hidden(&key, &output);
    }

    setup.configure(&format!("admin.token_file = 'mistyped.token'\n{rest}"));
    assert!(setup.run(&["check"]).1.contains("mistyped.token cannot be read"));
}

#[test]
fn a_key_pasted_on_the_command_line_is_not_shown() {
    let [_, key] = AUTHORITY.issue(&["a.test"]);
    let setup = Setup::new(&(listener("http", "") + &pool("", &["127.0.0.1:1"])));
    for secret in pasted(&key) {
        let joined = format!("--cert={secret}");
        for arguments in [
            &["tenants", "add", "a", "--cert", "default.pem", "--key", &secret][..],
            &["tenants", "add", "a", &joined],
            &["status", "--token-file", TOKEN],
            &["check", "--config", &secret],
        ] {
            let (status, output) = setup.run(arguments);
            assert_eq!(status, 2, "{output}");
            assert_hidden(&key, &output);
        }
    }
}

#[test]
fn a_pasted_key_reaches_neither_log_nor_events_nor_webhook() {
    let [_, key] = AUTHORITY.issue(&["a.test"]);
    let hook = Mock::answering(|_| OK);
    let top = format!("tenancy.dir = 'd'\nevents.webhook = 'http://{}/'\n", hook.address);
    let setup = Setup::new(&(top + &listener("http", "") + &pool("", &[&hook.address])));
    let router = setup.file("d/b.toml", "hosts = ['b']").start();
    router.setup.write(
        "d/a.toml",
        format!("hosts = ['a']\ncert = '../default.pem'\nkey = \"\"\"\n{key}\"\"\""),
    );

    let (_, output) = router.setup.run(&["reload"]);
    wait_until("the webhook has it", || {
        hook.requests().iter().any(|event| event.text().contains("tenant_rejected"))
    });
    let posted: String = hook.requests().iter().map(|event| event.text().to_owned()).collect();
    let answer = router.put("c", json!({ "hosts": [key] })).text().to_owned();
    assert!(output.contains("a.toml:3"), "{output}");
    for text in [output, posted, answer, router.log().concat(), router.config().to_string()] {
        assert_hidden(&key, &text);
    }
}

#[test]
fn a_seed_that_anyone_knows_is_refused_where_one_is_required() {
    let setup = Setup::new("");
    let rest = listener("http", "") + &pool("", &["127.0.0.1:1"]);
    let check = |seed: &str, top: &str| {
        setup.write("iris.toml", format!("seed = '{seed}'\n{top}\n{rest}"));
        setup.run(&["check"])
    };
    let unexpanded = [
        "${IRIS_SEED}",
        "$IRIS_SEED",
        "${SEED:-x}",
        "$(openssl rand -hex 16)",
        "{{ seed }}",
        "<seed>",
    ];
    for seed in
        unexpanded.into_iter().chain(["a long random secret", "example", "iris", "CHANGE_ME"])
    {
        let (status, output) = check(seed, "tenancy = {}");
        assert!(status == 2 && output.contains("openssl rand"), "{seed}: {output}");
        assert_eq!(check(seed, "").0, 0, "{seed}");
    }
    assert_eq!(check("k$9{x<Qp>2)v${a", "tenancy = {}").0, 0);

    let from_env = setup.command(&["check"]).env("IRIS_SEED", "$(IRIS_SEED)").output().unwrap();
    assert!(String::from_utf8_lossy(&from_env.stderr).contains("IRIS_SEED is a variable"));
}

#[test]
fn the_api_takes_no_tenant_under_an_example_seed() {
    let router = Router::before("127.0.0.1:1", "");
    let text = std::fs::read_to_string(router.setup.path("iris.toml")).unwrap();
    router.setup.write("iris.toml", text.replace("seed = 'test'", "seed = 'example'"));
    router.reload();
    assert_eq!(router.put("a", json!({})).status(), 409);
}
