//! The peers' configs for the benchmark: one thread, kept connections, no access log.
//!
//! They add one header and look up no tenant. IRIS adds six and runs with its defaults.

use std::net::SocketAddr;

use crate::proxy::NGINX_FOLDERS;

pub fn nginx(listen: SocketAddr, workers: &[SocketAddr]) -> String {
    let servers: String = workers.iter().map(|worker| format!("server {worker};\n")).collect();
    format!(
        "events {{ worker_connections 4096; }}
        http {{
            {NGINX_FOLDERS}
            access_log off;
            keepalive_requests 1000000000;
            upstream workers {{
                {servers}
                keepalive 1024;
                keepalive_requests 1000000000;
            }}
            server {{
                listen {listen};
                location / {{
                    proxy_pass http://workers;
                    proxy_http_version 1.1;
                    proxy_set_header Connection \"\";
                    proxy_set_header Host $host;
                    proxy_set_header X-Forwarded-For $remote_addr;
                }}
            }}
        }}\n"
    )
}

pub fn haproxy(listen: SocketAddr, workers: &[SocketAddr]) -> String {
    let server = |(number, worker)| format!("server w{number} {worker} check inter 1s\n");
    let servers: String = workers.iter().enumerate().map(server).collect();
    format!(
        "global
            nbthread 1
            maxconn 4096
        listen web
            mode http
            bind {listen}
            timeout connect 2s
            timeout client 60s
            timeout server 60s
            option forwardfor
            option splice-auto
            http-reuse always
            balance roundrobin
            {servers}"
    )
}
