use std::collections::HashMap;
use std::net::{IpAddr, SocketAddr, UdpSocket};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use hickory_resolver::proto::op::{Message, ResponseCode};
use hickory_resolver::proto::rr::rdata::SRV;
use hickory_resolver::proto::rr::{Name, RData, Record};

use super::wait_until;

/// What a name has.
#[derive(Clone)]
pub enum Answer {
    Records(Vec<RData>),
    /// Each answer has only so many of them.
    Partial(usize, Vec<RData>),
    Error(ResponseCode),
    Garbage,
    Silence,
}

impl Answer {
    pub fn addresses(addresses: impl IntoIterator<Item = IpAddr>) -> Self {
        Self::Records(addresses.into_iter().map(RData::from).collect())
    }

    /// Each is a priority, a target and a port.
    pub fn services(services: &[(u16, &str, u16)]) -> Self {
        let record = |&(priority, target, port): &(u16, &str, u16)| {
            RData::SRV(SRV::new(priority, 1, port, Name::from_ascii(target).unwrap()))
        };
        Self::Records(services.iter().map(record).collect())
    }
}

#[derive(Default)]
struct Zone {
    answers: HashMap<String, Answer>,
    queries: usize,
}

/// A name server on loopback. No two answers in a row have their records in the same order.
pub struct NameServer {
    pub address: SocketAddr,
    zone: Arc<Mutex<Zone>>,
}

impl NameServer {
    pub fn start() -> Self {
        let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
        socket.set_read_timeout(Some(Duration::from_millis(200))).unwrap();
        let server = Self { address: socket.local_addr().unwrap(), zone: Arc::default() };
        let zone = Arc::downgrade(&server.zone);
        std::thread::spawn(move || {
            let mut buffer = [0; 1500];
            while let Some(zone) = zone.upgrade() {
                let Ok((size, client)) = socket.recv_from(&mut buffer) else { continue };
                let query = Message::from_vec(&buffer[..size]).unwrap();
                let reply = zone.lock().unwrap().reply(query);
                reply.inspect(|reply| drop(socket.send_to(reply, client)));
            }
        });
        server
    }

    pub fn set(&self, name: &str, answer: Answer) {
        self.zone.lock().unwrap().answers.insert(format!("{name}."), answer);
    }

    pub fn await_queries(&self, more: usize) {
        let queries = || self.zone.lock().unwrap().queries;
        let expected = queries() + more;
        wait_until("the name server has been asked again", || queries() >= expected);
    }
}

impl Zone {
    fn reply(&mut self, request: Message) -> Option<Vec<u8>> {
        self.queries += 1;
        let query = request.queries[0].clone();
        let mut reply = Message::response(request.metadata.id, request.metadata.op_code);
        match self.answers.get_mut(&query.name().to_lowercase().to_ascii()) {
            Some(Answer::Records(records)) => {
                let turn = records.len().min(1);
                records.rotate_left(turn);
                let expected =
                    records.iter().filter(|data| data.record_type() == query.query_type());
                let record =
                    |data: &RData| Record::from_rdata(query.name().clone(), 0, data.clone());
                reply.add_answers(expected.map(record));
            }
            Some(Answer::Partial(count, records)) => {
                let chosen = fastrand::Rng::with_seed(self.queries as u64)
                    .choose_multiple(records.iter(), *count);
                reply.add_answers(
                    chosen
                        .into_iter()
                        .map(|data| Record::from_rdata(query.name().clone(), 0, data.clone())),
                );
            }
            Some(Answer::Error(code)) => reply.metadata.response_code = *code,
            Some(Answer::Garbage) => return Some(vec![0xff; 40]),
            Some(Answer::Silence) => return None,
            None => reply.metadata.response_code = ResponseCode::NXDomain,
        }
        reply.add_query(query);
        Some(reply.to_vec().unwrap())
    }
}
