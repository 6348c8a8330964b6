//! The two messages of `grpc.health.v1.Health/Check`, with their gRPC length prefix.

use prost::Message;

pub const PATH: &str = "/grpc.health.v1.Health/Check";

const SERVING: i32 = 1;

#[derive(Message)]
struct CheckRequest {
    #[prost(string, tag = "1")]
    service: String,
}

#[derive(Message)]
struct CheckResponse {
    #[prost(int32, tag = "1")]
    status: i32,
}

/// The empty service stands for the whole server.
pub fn request(service: &str) -> Vec<u8> {
    let message = CheckRequest { service: service.to_owned() }.encode_to_vec();
    [&[0][..], &(message.len() as u32).to_be_bytes(), &message].concat()
}

pub fn is_serving(body: &[u8]) -> bool {
    let Some(([0, size @ ..], message)) = body.split_first_chunk::<5>() else { return false };
    u32::from_be_bytes(*size) as usize == message.len()
        && CheckResponse::decode(message).is_ok_and(|response| response.status == SERVING)
}
