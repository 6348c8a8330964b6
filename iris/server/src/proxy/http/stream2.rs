//! One stream of a client's HTTP/2 connection, served in a task that has no other meanwhile.

use std::rc::Rc;
use std::task::{Context, Poll};

use bytes::Bytes;
use h2::RecvStream;
use h2::server::SendResponse;
use iris_wire::http::{Error, Request, Response, Version, fields_of, header_map};

use super::client2::OpenStream;
use super::end::{Client, Departure, End};
use super::exchange::Exchange;
use super::http2::Http2End;
use super::{head_limits, reply};
use crate::net::{Timer, clocked};
use crate::proxy::call::Call;
use crate::proxy::crew::{Crew, Tray};
use crate::proxy::reason::Reason;

pub(in crate::proxy) struct NewStream {
    pub(super) request: http::Request<RecvStream>,
    pub(super) respond: SendResponse<Bytes>,
    pub(super) open: OpenStream,
}

impl NewStream {
    pub(super) fn start(self) {
        let connection = self.open.connection().clone();
        let crew = &connection.local().stream_tasks;
        crew.assign(self, |tray| {
            let timer = Timer::new(connection.timeouts().body);
            tokio::task::spawn_local(clocked(serve_each(crew.clone(), tray, timer)));
        });
    }
}

async fn serve_each(crew: Rc<Crew<NewStream>>, tray: Rc<Tray<NewStream>>, mut timer: Timer) {
    loop {
        let Some(NewStream { request, respond, open }) = crew.next(&tray).await else { return };
        let (head, body) = request.into_parts();
        let has_body = !body.is_end_stream();
        let mut client = Http2Client { open, end: Http2End::default() };
        (client.end.recv, client.end.respond) = (Some(body), Some(respond));

        let (mut fetched, mut call) = (Vec::new(), None);
        let mut exchange = loop {
            let call = &*call.insert(Call::begin(client.open.connection()));
            let limits = head_limits(&call.snapshot().config.limits);
            let begun =
                match Request::from_http2(&head, &fields_of(&head.headers), has_body, limits) {
                    Ok(request) => Exchange::new(call, &request, &fetched),
                    Err(error) => {
                        Ok(Exchange::refused(call, Version::Http2, Reason::BadRequest(error)))
                    }
                };
            match begun {
                Ok(exchange) => break exchange,
                Err(wanted) => fetched.push(Box::pin(call.server().catalog.fetch(wanted)).await),
            }
        };
        drop(head);
        drop(fetched);
        exchange.run(&mut client, &mut timer).await;
    }
}

struct Http2Client {
    open: OpenStream,
    end: Http2End,
}

impl Client for Http2Client {
    fn end(&mut self) -> &mut dyn End {
        &mut self.end
    }

    fn send_head(&mut self, response: &Response<'_>) -> Result<(), Error> {
        let mut head = http::Response::new(());
        *head.status_mut() = response.status;
        let mut headers = header_map(response.end_to_end_fields())?;
        if let Some(length) = response.content_length() {
            headers.insert(http::header::CONTENT_LENGTH, length.into());
        }
        if let Some(date) = reply::date_for(response).and_then(|date| date[..].try_into().ok()) {
            headers.insert(http::header::DATE, date);
        }
        *head.headers_mut() = headers;
        match &mut self.end.respond {
            // A client that has gone shows at the next flush.
            Some(respond) if response.is_interim() => drop(respond.send_informational(head)),
            _ => self.end.head = Some(head),
        }
        Ok(())
    }

    fn retract(&mut self) {
        self.end.discard();
    }

    fn poll_departure(&mut self, cx: &mut Context<'_>) -> Poll<Departure> {
        let reset = match (&mut self.end.send, &mut self.end.respond) {
            (Some(stream), _) => stream.poll_reset(cx),
            (None, Some(respond)) => respond.poll_reset(cx),
            (None, None) => return Poll::Ready(Departure::Left),
        };
        reset.map(|_| Departure::Left)
    }

    fn close_afterwards(&mut self) {}

    fn complete(&mut self) {}

    fn set_stalled(&mut self, is_stalled: bool) {
        self.open.set_stalled(is_stalled);
    }

    fn abort(&mut self) {
        let cx = &mut Context::from_waker(std::task::Waker::noop());
        if self.poll_departure(cx).is_ready() {
            self.open.count_reset();
        } else if let Some(respond) = &mut self.end.respond {
            respond.send_reset(h2::Reason::INTERNAL_ERROR);
        }
    }
}
