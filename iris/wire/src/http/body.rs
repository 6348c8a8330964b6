//! Where an HTTP/1.1 body ends.

use std::io::Write as _;
use std::ops::Range;

use http::HeaderMap;

use super::{Error, header_map, put_field};

/// Extensions are dropped, so only their length matters.
const MAX_CHUNK_LINE: u16 = 4096;
const MAX_TRAILERS_SIZE: usize = 16 * 1024;
const MAX_TRAILERS: usize = 128;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Framing {
    /// No body and no field that says so.
    Empty,
    Sized(u64),
    /// Of a length not yet known, with a marked end.
    Chunked,
    /// Ends with the connection or stream. Responses only.
    UntilClose,
}

impl Framing {
    pub fn is_open_ended(self) -> bool {
        matches!(self, Self::Chunked | Self::UntilClose)
    }

    pub fn is_empty(self) -> bool {
        matches!(self, Self::Empty | Self::Sized(0))
    }
}

#[derive(Debug, PartialEq)]
pub enum Event {
    /// These bytes of the input are content.
    Data(Range<usize>),
    /// All of the input was used, and the body goes on.
    NeedMore,
    /// The body is over. Its trailers, if any, are here.
    End(Option<Box<HeaderMap>>),
}

/// Reads one body. It takes no byte of the next message, however the input is cut.
#[derive(Debug)]
pub struct Decoder(State);

#[derive(Debug)]
enum State {
    Sized(u64),
    UntilClose,
    ChunkLine {
        size: u64,
        read: u16,
        part: LinePart,
    },
    Chunk(u64),
    /// What is still due of the line ending after a chunk.
    ChunkEnd(&'static [u8]),
    Trailers(Vec<u8>),
}

#[derive(Clone, Copy, Debug)]
enum LinePart {
    Size,
    Space,
    Extension,
    LineFeed,
}

const LINE_START: State = State::ChunkLine { size: 0, read: 0, part: LinePart::Size };

impl Decoder {
    pub fn new(framing: Framing) -> Self {
        Self(match framing {
            Framing::Empty => State::Sized(0),
            Framing::Sized(length) => State::Sized(length),
            Framing::Chunked => LINE_START,
            Framing::UntilClose => State::UntilClose,
        })
    }

    pub fn is_done(&self) -> bool {
        matches!(self.0, State::Sized(0))
    }

    /// How many of the next bytes are known to be content and nothing else.
    pub fn plain_bytes(&self) -> u64 {
        if let State::Sized(left) = self.0 { left } else { 0 }
    }

    /// Notes that some of the [`Self::plain_bytes`] were read by other means.
    pub fn skip(&mut self, size: usize) {
        if let State::Sized(left) = &mut self.0 {
            *left -= size as u64;
        }
    }

    /// Whether the connection's end would be the body's proper end.
    pub fn ends_at_close(&self) -> bool {
        matches!(self.0, State::UntilClose)
    }

    /// The next event, and how many bytes of `input` it used.
    pub fn decode(&mut self, input: &[u8]) -> Result<(Event, usize), Error> {
        let mut at = 0;
        loop {
            let data = |left: &mut u64| {
                let size = (*left).min((input.len() - at) as u64);
                *left -= size;
                Ok((Event::Data(at..at + size as usize), at + size as usize))
            };
            match (&mut self.0, input.get(at)) {
                (State::Sized(0), _) => return Ok((Event::End(None), at)),
                (State::Chunk(0), _) => {
                    self.0 = State::ChunkEnd(b"\r\n");
                    continue;
                }
                (_, None) => return Ok((Event::NeedMore, at)),
                (State::Sized(left) | State::Chunk(left), _) => return data(left),
                (State::UntilClose, _) => return Ok((Event::Data(at..input.len()), input.len())),
                (&mut State::ChunkLine { size, read, part }, Some(&byte)) => {
                    self.0 = chunk_line(size, read, part, byte)?;
                }
                (State::ChunkEnd(due), Some(byte)) => {
                    let rest = due.strip_prefix(&[*byte]);
                    let rest = rest.ok_or(Error::Malformed("a chunk is longer than its size"))?;
                    self.0 = if rest.is_empty() { LINE_START } else { State::ChunkEnd(rest) };
                }
                (State::Trailers(section), Some(&byte)) => {
                    if trailers_end(section, byte)? {
                        let trailers = parse_trailers(section)?;
                        self.0 = State::Sized(0);
                        return Ok((Event::End(trailers), at + 1));
                    }
                }
            }
            at += 1;
        }
    }
}

/// Only CRLF ends the line: parsers disagree on a bare CR or LF, and smugglers use that.
fn chunk_line(size: u64, read: u16, part: LinePart, byte: u8) -> Result<State, Error> {
    const INVALID: Error = Error::Malformed("invalid chunk size");
    use LinePart::*;
    let (size, part) = match (part, byte, char::from(byte).to_digit(16)) {
        _ if read == MAX_CHUNK_LINE => return Err(INVALID),
        (Size, _, Some(digit)) if size < 1 << 59 => (size * 16 + u64::from(digit), Size),
        _ if read == 0 => return Err(INVALID),
        (Size | Space, b' ' | b'\t', _) => (size, Space),
        (Size | Space, b';', _) => (size, Extension),
        (Size | Space | Extension, b'\r', _) => (size, LineFeed),
        (Extension, b'\t' | b' '..=b'~' | 0x80.., _) => (size, Extension),
        (LineFeed, b'\n', _) if size == 0 => return Ok(State::Trailers(Vec::new())),
        (LineFeed, b'\n', _) => return Ok(State::Chunk(size)),
        _ => return Err(INVALID),
    };
    Ok(State::ChunkLine { size, read: read + 1, part })
}

/// Adds a byte to the trailer section, and says whether that was its last.
fn trailers_end(section: &mut Vec<u8>, byte: u8) -> Result<bool, Error> {
    if (byte == b'\n') != (section.last() == Some(&b'\r')) {
        return Err(Error::Malformed("invalid line ending in trailers"));
    }
    if section.len() == MAX_TRAILERS_SIZE {
        return Err(Error::HeadTooLarge);
    }
    section.push(byte);
    Ok(section == b"\r\n" || section.ends_with(b"\r\n\r\n"))
}

fn parse_trailers(section: &[u8]) -> Result<Option<Box<HeaderMap>>, Error> {
    if section == b"\r\n" {
        return Ok(None);
    }
    match httparse::parse_headers(section, &mut [httparse::EMPTY_HEADER; MAX_TRAILERS])? {
        httparse::Status::Complete((_, fields)) => Ok(Some(Box::new(header_map(fields.iter())?))),
        httparse::Status::Partial => Err(Error::Malformed("invalid trailers")),
    }
}

/// Writes one body. It never writes more than the head announced.
#[derive(Debug)]
pub struct Encoder(Framing);

impl Encoder {
    /// For a message whose head has no body after it.
    pub const NO_BODY: Self = Self(Framing::Empty);

    /// Writes the framing field and the empty line that end a head.
    pub fn finish_head(out: &mut Vec<u8>, framing: Framing) -> Self {
        match framing {
            Framing::Sized(length) => {
                put_field(out, "Content-Length", itoa::Buffer::new().format(length).as_bytes());
            }
            Framing::Chunked => put_field(out, "Transfer-Encoding", b"chunked"),
            Framing::Empty | Framing::UntilClose => {}
        }
        out.extend_from_slice(b"\r\n");
        Self(framing)
    }

    /// How many more bytes of content may go out just as they are.
    pub fn plain_bytes(&self) -> u64 {
        if let Framing::Sized(left) = self.0 { left } else { 0 }
    }

    /// Notes that some of the [`Self::plain_bytes`] were written by other means.
    pub fn skip(&mut self, size: usize) {
        if let Framing::Sized(left) = &mut self.0 {
            *left -= size as u64;
        }
    }

    pub fn data(&mut self, out: &mut Vec<u8>, data: &[u8]) {
        match &mut self.0 {
            Framing::Sized(left) => {
                let size = (*left).min(data.len() as u64);
                *left -= size;
                out.extend_from_slice(&data[..size as usize]);
            }
            Framing::Chunked if !data.is_empty() => {
                // Writing to a Vec cannot fail.
                let _ = write!(out, "{:x}\r\n", data.len());
                out.extend_from_slice(data);
                out.extend_from_slice(b"\r\n");
            }
            Framing::UntilClose => out.extend_from_slice(data),
            Framing::Chunked | Framing::Empty => {}
        }
    }

    /// Trailers are dropped unless the body is chunked.
    pub fn end(&mut self, out: &mut Vec<u8>, trailers: Option<&HeaderMap>) {
        if self.0 == Framing::Chunked {
            out.extend_from_slice(b"0\r\n");
            for (name, value) in trailers.into_iter().flatten() {
                put_field(out, name.as_str(), value.as_bytes());
            }
            out.extend_from_slice(b"\r\n");
        }
    }
}
