use std::net::SocketAddr;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::thread;
use std::time::Duration;

use super::{Peer, wait_until};

/// Stops the clients even if the test fails.
struct Stop<'a>(&'a AtomicBool);

impl Drop for Stop<'_> {
    fn drop(&mut self) {
        self.0.store(true, SeqCst);
    }
}

/// Sends POSTs, which nobody may retry, before, during and after `work`. Each address has a client
/// that keeps its connection and one that does not. Returns the status of each that failed, or 0.
pub fn under_load(addresses: &[SocketAddr], host: &str, work: impl FnOnce()) -> Vec<u16> {
    let stop = AtomicBool::new(false);
    let sent = AtomicUsize::new(0);
    let request = format!("POST / HTTP/1.1\r\nHost: {host}\r\nContent-Length: 0\r\n\r\n");
    let client = |address, keeps: bool| {
        let mut failures = Vec::new();
        let mut kept = None;
        while !stop.load(SeqCst) {
            let mut peer = kept.take().unwrap_or_else(|| Peer::connect(address));
            let response = peer.try_send(&request).then(|| peer.message()).flatten();
            failures.extend(
                Some(response.as_ref().map_or(0, |r| r.status())).filter(|&status| status != 200),
            );
            kept = response
                .filter(|response| keeps && response.field("connection") != Some("close"))
                .map(|_| peer);
            sent.fetch_add(1, SeqCst);
            thread::sleep(Duration::from_millis(if keeps { 2 } else { 10 }));
        }
        failures
    };
    let more_requests = || {
        let enough = sent.load(SeqCst) + 30 * addresses.len();
        wait_until("the clients have sent more", || sent.load(SeqCst) > enough);
    };
    thread::scope(|scope| {
        let stop = Stop(&stop);
        let client = &client;
        let kinds = addresses.iter().flat_map(|&address| [(address, true), (address, false)]);
        let clients: Vec<_> =
            kinds.map(|(address, keeps)| scope.spawn(move || client(address, keeps))).collect();
        more_requests();
        work();
        more_requests();
        drop(stop);
        clients.into_iter().flat_map(|client| client.join().unwrap()).collect()
    })
}
