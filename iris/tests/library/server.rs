use std::collections::BTreeSet;
use std::fs;
use std::io::{BufRead as _, BufReader, Read as _, Write as _};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::path::Path;
use std::sync::mpsc;

use iris::{Config, Handle, Identity, Incoming, Server};
use tempfile::{TempDir, tempdir};

use crate::{WAIT_LIMIT, wait_until};

/// Answers with the request's head in lower case, once `hold` has seen it.
fn worker(hold: impl Fn(&str) + Send + 'static) -> SocketAddr {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let lines = BufReader::new(&stream).lines().map_while(Result::ok);
            let head: String = lines.take_while(|l| !l.is_empty()).map(|l| l + "\n").collect();
            hold(&head);
            let fields = format!("Connection: close\r\nContent-Length: {}", head.len());
            let _ = write!(stream, "HTTP/1.1 200 OK\r\n{fields}\r\n\r\n{}", head.to_lowercase());
        }
    });
    address
}

fn text(protocol: &str, more: &str, worker: SocketAddr) -> String {
    format!(
        "seed = 's'\nthreads = 1\nadmin.address = '127.0.0.1:0'\n\
         listeners = [{{ address = '127.0.0.1:0', protocol = '{protocol}' }}]\n\
         pools.web.layers.a = ['{worker}']\n{more}\n"
    )
}

fn server(protocol: &str, more: &str) -> (Server, TempDir) {
    let state = tempdir().unwrap();
    let config = Config::from_toml(text(protocol, more, worker(|_| {})));
    (Server::new(config.state_dir(state.path())), state)
}

fn from_file(folder: &Path) -> Handle {
    let config = Config::from_file(folder.join("iris.toml")).state_dir(folder.join("state"));
    Server::new(config).start().unwrap()
}

/// All that comes back, until the other side closes.
fn talk(address: SocketAddr, words: &str) -> String {
    let mut stream = TcpStream::connect(address).unwrap();
    let mut answer = String::new();
    stream.set_read_timeout(Some(WAIT_LIMIT)).unwrap();
    let _ = stream.write_all(words.as_bytes());
    let _ = stream.read_to_string(&mut answer);
    answer
}

fn get(handle: &Handle, host: &str, fields: &str) -> String {
    let head = format!("GET /a?b HTTP/1.1\r\nHost: {host}\r\n{fields}Connection: close\r\n\r\n");
    talk(handle.listeners()[0], &head)
}

fn admin(handle: &Handle, method_and_path: &str, body: &str) -> String {
    let address = handle.admin_address();
    let token = handle.admin_token();
    let request = format!(
        "{method_and_path} HTTP/1.1\r\nHost: {address}\r\nAuthorization: Bearer {token}\r\n\
         Content-Type: application/json\r\nContent-Length: {}\r\nConnection: close\r\n\r\n{body}",
        body.len()
    );
    talk(address, &request)
}

/// The tenant that the worker was told of, or else the status.
fn verdict(response: &str) -> &str {
    let tenant = response.lines().find_map(|line| line.strip_prefix("x-iris-tenant: "));
    tenant.or(response.split(' ').nth(1)).unwrap_or("closed")
}

fn by_key(incoming: &Incoming<'_>) -> Identity {
    match incoming.header("X-Key") {
        Some("panic") => panic!("as the test asked"),
        Some("deny") => Identity::Denied,
        Some(name) => Identity::Tenant(name.to_owned()),
        None => Identity::ByConfig,
    }
}

#[test]
fn a_closure_names_denies_or_defers() {
    let (server, _state) =
        server("http", "tenants.acme = { hosts = ['acme.test'], rate_limit = '2/h' }");
    let handle = server.identify(by_key).start().unwrap();
    for (host, fields, expected) in [
        ("acme.test", "X-Key: Globex\r\n", "globex"),
        ("acme.test", "", "acme"),
        ("other.test", "X-Key: acme\r\n", "acme"),
        ("other.test", "X-Key: acme\r\n", "429"),
        ("other.test", "", "421"),
        ("other.test", "X-Key: a\r\nX-Key: b\r\n", "421"),
        ("acme.test", "X-Key: deny\r\n", "403"),
        ("acme.test", "X-Key: two words\r\n", "400"),
    ] {
        assert_eq!(verdict(&get(&handle, host, fields)), expected, "{host} {fields}");
    }
    for command in ["GET /v1/tenants/globex", "POST /v1/tenants/not-seen-yet/quarantine"] {
        assert!(admin(&handle, command, "").starts_with("HTTP/1.1 200"), "{command}");
    }
}

#[test]
fn a_host_cannot_pass_for_a_tenant_that_the_closure_names() {
    let (server, _state) = server("http", "");
    let handle = server.identify(by_key).start().unwrap();
    assert_eq!(verdict(&get(&handle, "acme", "")), "unlisted:acme");
    assert_eq!(verdict(&get(&handle, "acme.test", "")), "acme.test");
}

#[test]
fn a_panic_in_the_closure_fails_its_request_and_not_the_next_on_the_connection() {
    let (server, _state) = server("http", "");
    let handle = server.identify(by_key).start().unwrap();
    let answers = talk(
        handle.listeners()[0],
        "GET / HTTP/1.1\r\nHost: a\r\nX-Key: panic\r\n\r\n\
         GET / HTTP/1.1\r\nHost: a\r\nX-Key: acme\r\nConnection: close\r\n\r\n",
    );
    assert!(
        answers.starts_with("HTTP/1.1 500") && answers.contains("identify_failed"),
        "{answers}"
    );
    assert_eq!(verdict(&answers), "acme");
}

#[test]
fn the_closure_sees_requests_and_l4_connections() {
    for (protocol, expected) in
        [("http", r#"Some("a.test") Some("GET") Some("/a?b") 2"#), ("tcp", "None None None 0")]
    {
        let (server, _state) = server(protocol, "");
        let (tell, seen) = mpsc::channel();
        let server = server.identify(move |it| {
            assert!(it.client().ip().is_loopback() && !it.is_trusted());
            let cookies = it.header_values("cookie").count();
            let _ =
                tell.send(format!("{:?} {:?} {:?} {cookies}", it.host(), it.method(), it.target()));
            Identity::Tenant("acme".into())
        });
        let handle = server.start().unwrap();
        let response = get(&handle, "A.test:80", "Cookie: a\r\nCookie: b\r\n");
        assert!(response.starts_with("HTTP/1.1 200"), "{response}");
        assert_eq!(seen.try_recv().unwrap(), expected);
        assert!(admin(&handle, "GET /v1/tenants/acme", "").starts_with("HTTP/1.1 200"));
    }
}

#[test]
fn a_denied_l4_connection_is_closed() {
    let (server, _state) = server("tcp", "");
    assert_eq!(get(&server.identify(|_| Identity::Denied).start().unwrap(), "a", ""), "");
}

#[tokio::test]
async fn the_closure_is_asked_about_http2_streams_from_within_a_runtime() {
    let (server, _state) = server("http", "");
    let handle = server.identify(by_key).start().unwrap();
    let stream = tokio::net::TcpStream::connect(handle.listeners()[0]).await.unwrap();
    let (mut client, connection) = h2::client::handshake(stream).await.unwrap();
    let connection = tokio::spawn(connection);
    for (key, status) in [("panic", 500), ("deny", 403), ("acme", 200)] {
        let request = http::Request::get("http://a.test/").header("x-key", key).body(()).unwrap();
        client = client.ready().await.unwrap();
        assert_eq!(client.send_request(request, true).unwrap().0.await.unwrap().status(), status);
    }
    connection.abort();
    let _ = connection.await;
    handle.shutdown();
}

#[test]
fn a_start_that_fails_says_why_and_leaves_the_folder_usable() {
    let state = tempdir().unwrap();
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let good = text("http", &format!("state_dir = {:?}", state.path()), worker(|_| {}));
    let start = |text: &str| Server::new(Config::from_toml(text)).identify(by_key).start();
    let busy = format!("address = '{}',", taken.local_addr().unwrap());
    for (text, complaint) in [
        (good.replace("threads", "thread"), "did you mean `threads`?"),
        (good.replace("seed = 's'", ""), "there is no seed"),
        (good.replace("address = '127.0.0.1:0',", &busy), "cannot listen on"),
    ] {
        let error = start(&text).unwrap_err().to_string();
        assert!(error.contains(complaint), "{error}");
    }
    let _running = start(&good).unwrap();
    assert!(start(&good).unwrap_err().to_string().contains("another router is using it"));
}

#[test]
fn a_reload_applies_good_settings_and_a_bad_or_endless_tenant_fails_alone() {
    let folder = tempdir().unwrap();
    let worker = worker(|_| {});
    let write = |name: &str, text: &str| fs::write(folder.path().join(name), text).unwrap();
    let settings = "tenancy.dir = 'tenants'\nreload = { watch = false, taster_time = '1s' }";
    fs::create_dir(folder.path().join("tenants")).unwrap();
    write("iris.toml", &text("http", settings, worker));
    let handle = from_file(folder.path());
    assert_eq!(verdict(&get(&handle, "z.test", "")), "421");

    write("tenants/bad.toml", "hosts = 7");
    let endless = folder.path().join("tenants/endless.toml");
    rustix::fs::mkfifoat(rustix::fs::CWD, &endless, rustix::fs::Mode::RWXU).unwrap();
    write("tenants/zeta.toml", "hosts = ['z.test']");
    handle.reload().unwrap();
    assert_eq!(verdict(&get(&handle, "z.test", "")), "zeta");
    assert!(admin(&handle, "GET /v1/config", "").contains("did not finish"));

    write("iris.toml", "listeners = 7");
    assert!(handle.reload().unwrap_err().to_string().contains("iris.toml:1"));
    assert_eq!(verdict(&get(&handle, "z.test", "")), "zeta");
}

#[test]
fn a_server_can_follow_another_in_one_process_and_repair_its_store() {
    let folder = tempdir().unwrap();
    fs::write(folder.path().join("iris.toml"), text("http", "[tenancy]", worker(|_| {}))).unwrap();
    let first = from_file(folder.path());
    let put = admin(&first, "PUT /v1/tenants/acme", r#"{"hosts": ["acme.test"]}"#);
    assert!(put.starts_with("HTTP/1.1 20"), "{put}");
    let addresses = [first.listeners()[0], first.admin_address()];
    first.shutdown();
    assert!(addresses.iter().all(|address| TcpStream::connect(address).is_err()));

    let second = from_file(folder.path());
    assert_eq!(verdict(&get(&second, "acme.test", "")), "acme");
    second.shutdown();

    // The host index is built anew from the records.
    let path = folder.path().join("state/store.redb");
    let mut bytes = fs::read(&path).unwrap();
    let index_key = b"hacme.test";
    let places: Vec<_> = memchr::memmem::find_iter(&bytes, index_key).collect();
    assert!(!places.is_empty());
    places.into_iter().for_each(|place| bytes[place + 1] ^= 1);
    fs::write(&path, bytes).unwrap();
    let third = from_file(folder.path());
    wait_until("it is rebuilt", || verdict(&get(&third, "acme.test", "")) == "acme");
    third.shutdown();

    // Without its header nothing can be read, and the router says that it has lost a tenant.
    fs::File::options().write(true).open(path).unwrap().write_all(&[0xff; 512]).unwrap();
    let fourth = from_file(folder.path());
    assert_eq!(verdict(&get(&fourth, "acme.test", "")), "421");
    let ready = admin(&fourth, "GET /ready", "");
    assert!(ready.starts_with("HTTP/1.1 503") && ready.contains("lost"), "{ready}");
}

#[test]
fn dropping_the_handle_stops_accepting_and_lets_open_requests_finish() {
    let (arrive, has_arrived) = mpsc::channel();
    let (go, may_go) = mpsc::channel::<()>();
    let worker = worker(move |head| {
        if head.starts_with("GET") {
            arrive.send(()).unwrap();
            let _ = may_go.recv();
        }
    });
    let state = tempdir().unwrap();
    let config = Config::from_toml(text("http", "", worker)).state_dir(state.path());
    let handle = Server::new(config).start().unwrap();
    let address = handle.listeners()[0];
    let open = std::thread::spawn(move || talk(address, "GET / HTTP/1.1\r\nHost: a.test\r\n\r\n"));
    has_arrived.recv_timeout(WAIT_LIMIT).unwrap();
    drop(handle);
    wait_until("it stops accepting", || TcpStream::connect(address).is_err());
    drop(go);
    assert_eq!(verdict(&open.join().unwrap()), "a.test");
}

#[test]
fn the_process_keeps_its_signals_its_logger_and_its_limits() {
    use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

    let Rlimit { maximum, .. } = getrlimit(Resource::Nofile);
    let lowered = Rlimit { current: maximum.map(|most| most - 1), maximum };
    setrlimit(Resource::Nofile, lowered).unwrap();
    let (server, _state) = server("http", "");
    let handle = server.start().unwrap();
    assert_eq!(verdict(&get(&handle, "a.test", "")), "a.test");
    handle.reload().unwrap();

    let status = fs::read_to_string("/proc/self/status").unwrap();
    let caught = status.lines().find_map(|line| line.strip_prefix("SigCgt:")).unwrap();
    let caught = u64::from_str_radix(caught.trim(), 16).unwrap();
    for signal in [libc::SIGHUP, libc::SIGINT, libc::SIGUSR2, libc::SIGTERM, libc::SIGCHLD] {
        assert_eq!(caught >> (signal - 1) & 1, 0, "signal {signal}");
    }
    assert!(!tracing::dispatcher::has_been_set());
    assert_eq!(getrlimit(Resource::Nofile), lowered);
}

#[test]
fn with_tls_the_closure_is_asked_about_each_https_request_or_the_relayed_connection() {
    let folder = tempdir().unwrap();
    let own = rcgen::generate_simple_self_signed(["a.test".to_owned()]).unwrap();
    let pem = folder.path().join("a.pem");
    fs::write(&pem, own.cert.pem() + &own.signing_key.serialize_pem()).unwrap();
    for (protocol, expected) in [("https", "a.test GET"), ("tls", "a.test -")] {
        let text =
            text(protocol, "", worker(|_| {})).replace(" }]", &format!(", cert = {pem:?} }}]"));
        let config = Config::from_toml(text).state_dir(folder.path().join(protocol));
        let (tell, seen) = mpsc::channel();
        let server = Server::new(config).identify(move |it| {
            let _ = tell.send([it.host(), it.method()].map(|part| part.unwrap_or("-")).join(" "));
            Identity::Tenant("acme".into())
        });
        let handle = server.start().unwrap();
        let mut curl = std::process::Command::new("curl");
        curl.args(["--silent", "--noproxy", "*", "--max-time", "60", "--cacert"]).arg(&pem);
        curl.args(["--connect-to", &format!("::{}", handle.listeners()[0]), "https://a.test/"]);
        assert!(curl.output().unwrap().stdout.starts_with(b"get / http/1.1"));
        assert_eq!(seen.try_iter().collect::<BTreeSet<_>>(), [expected.to_owned()].into());
    }
}
