//! The peers' configs: one thread, kept worker connections, no access log, and buffers or splicing
//! to suit each workload. They tell workers what IRIS does, each in its cheapest way.

use std::net::SocketAddr;
use std::path::Path;

use super::workload::{Payload, Workload, WorkloadProtocol};
use crate::proxy::{NGINX_FOLDERS, NGINX_STREAM};

/// Room for the most connections that a workload holds, and for those to workers.
const CONNECTIONS: usize = 8500;

/// The size of IRIS's pipes.
const BULK_BUFFER: usize = 256 * 1024;

pub struct PeerConfig<'a> {
    pub work: Workload,
    pub listen: SocketAddr,
    pub workers: &'a [SocketAddr],
    pub certificate: &'a Path,
    /// A file of hosts and their tenants. Without it, only the client's address is forwarded.
    pub tenants: Option<&'a Path>,
}

impl PeerConfig<'_> {
    pub fn nginx(&self) -> String {
        let Self { listen, workers, .. } = self;
        let servers: String = workers.iter().map(|worker| format!("server {worker};\n")).collect();
        let events = format!("events {{ worker_connections {CONNECTIONS}; }}");
        let buffers = match self.work.payload() {
            Payload::Small => String::new(),
            _ if self.work.protocol() == WorkloadProtocol::Tcp => {
                format!("proxy_buffer_size {BULK_BUFFER};")
            }
            // Otherwise large bodies go through files.
            _ => format!(
                "proxy_buffering off; proxy_buffer_size {BULK_BUFFER};
                proxy_buffers 4 {BULK_BUFFER}; proxy_request_buffering off;
                client_body_buffer_size {BULK_BUFFER}; client_max_body_size 0;"
            ),
        };
        let options = match self.work.protocol() {
            WorkloadProtocol::Http => "",
            WorkloadProtocol::Https => "ssl",
            WorkloadProtocol::Http2 => "ssl http2",
            WorkloadProtocol::Tcp => {
                return format!(
                    "load_module {NGINX_STREAM};
                    {events}
                    stream {{
                        upstream workers {{ {servers} }}
                        server {{ listen {listen}; proxy_pass workers; {buffers} }}
                    }}\n"
                );
            }
        };
        let map = self.tenants.map(|file| {
            let size = if self.work == Workload::LongTail { 1 << 20 } else { 8192 };
            format!(
                "map_hash_max_size {size}; map_hash_bucket_size 128;
                map $host $tenant {{ include {}; }}",
                file.with_extension("nginx").display()
            )
        });
        // `$request_id` would cost it a call into OpenSSL for each request.
        let origin = self.tenants.map(|_| {
            "proxy_set_header X-Forwarded-Proto $scheme;
            proxy_set_header X-Forwarded-Host $host;
            proxy_set_header X-Request-Id $connection-$connection_requests;
            proxy_set_header X-Iris-Tenant $tenant;
            proxy_set_header Via \"1.1 nginx\";"
        });
        let map = map.unwrap_or_default();
        let origin = origin.unwrap_or_default();
        let (keepalive, connection) = match self.work {
            Workload::LongTail => ("", "close"),
            _ => ("keepalive 1024; keepalive_requests 1000000000;", ""),
        };
        let certificate = self.certificate.display();
        format!(
            "{events}
            http {{
                {NGINX_FOLDERS}
                access_log off;
                keepalive_requests 1000000000;
                ssl_protocols TLSv1.2 TLSv1.3;
                ssl_certificate {certificate};
                ssl_certificate_key {certificate};
                {map}
                upstream workers {{
                    {servers}
                    {keepalive}
                }}
                server {{
                    listen {listen} {options} backlog=4096;
                    location / {{
                        proxy_pass http://workers;
                        proxy_http_version 1.1;
                        proxy_set_header Connection \"{connection}\";
                        proxy_set_header Host $host;
                        proxy_set_header X-Forwarded-For $remote_addr;
                        {origin}
                        {buffers}
                    }}
                }}
            }}\n"
        )
    }

    pub fn haproxy(&self) -> String {
        let server = |(number, worker)| format!("server w{number} {worker} check inter 1s\n");
        let servers: String = self.workers.iter().enumerate().map(server).collect();
        let listen = self.listen;
        let protocol = self.work.protocol();
        let (scheme, tls) = match protocol {
            WorkloadProtocol::Http | WorkloadProtocol::Tcp => ("http", String::new()),
            _ => ("https", format!("ssl crt {} alpn h2,http/1.1", self.certificate.display())),
        };
        let mode = match self.tenants.map(Path::display) {
            _ if protocol == WorkloadProtocol::Tcp => "mode tcp".to_owned(),
            None => "mode http\nhttp-reuse always\noption forwardfor".to_owned(),
            Some(tenants) => format!(
                "mode http
                http-reuse always
                option forwardfor
                http-request set-header X-Forwarded-Proto {scheme}
                http-request set-header X-Forwarded-Host %[req.hdr(host)]
                http-request set-header X-Request-Id %rt
                http-request set-header X-Iris-Tenant %[req.hdr(host),map_str({tenants})]
                http-request add-header Via \"1.1 haproxy\""
            ),
        };
        let splice = match self.work.payload() {
            Payload::Small => "",
            Payload::Download => "option splice-response",
            Payload::Upload => "option splice-request",
        };
        format!(
            "global
                nbthread 1
                maxconn {CONNECTIONS}
                maxpipes 256
                tune.pipesize {BULK_BUFFER}
            listen web
                bind {listen} {tls}
                {mode}
                {splice}
                option tcp-smart-connect
                timeout connect 2s
                timeout client 60s
                timeout server 60s
                balance roundrobin
                {servers}"
        )
    }
}
