//! What every work needs: workers, a certificate, and proxies on a core of their own.

use std::fs;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context as _, Result, bail};
use iris_core::sim::Scenario;
use tempfile::TempDir;

use super::Bench;
use super::client::Caller;
use super::configs::Peer;
use super::work::{Protocol, Work};
use crate::backend;
use crate::process::{pin_to, usable_cores};
use crate::proxy::{Program, Proxy, host, iris_config};
use crate::tls::Certificate;

const LAYERS: usize = 4;
const LAYER_SIZE: usize = 8;

pub struct Stage<'a> {
    pub bench: &'a Bench,
    iris: &'a Path,
    layers: Vec<Vec<SocketAddr>>,
    certificate: Certificate,
    folder: TempDir,
    proxy_core: usize,
    load_core: usize,
}

/// A running proxy, and the way to send it a work's traffic.
pub struct Contender {
    pub name: String,
    pub proxy: Proxy,
    pub caller: Arc<Caller>,
}

impl<'a> Stage<'a> {
    pub async fn new(bench: &'a Bench, iris: &'a Path) -> Result<Self> {
        let [proxy_core, load_core, ..] = usable_cores()?[..] else {
            bail!("this needs two cores: one for the proxy, one for the load");
        };
        let mut layers = vec![Vec::new(); LAYERS];
        for worker in 0..LAYERS * LAYER_SIZE {
            layers[worker / LAYER_SIZE].push(backend::start().await?);
        }
        let certificate = Certificate::new()?;
        let folder = TempDir::new()?;
        let stage = Self { bench, iris, layers, certificate, folder, proxy_core, load_core };
        fs::write(stage.certificate_file(), &stage.certificate.pem)?;
        Ok(stage)
    }

    pub fn programs(&self) -> [Program<'a>; 3] {
        [Program::Iris(self.iris), Program::Nginx, Program::Haproxy]
    }

    pub fn tenants(&self) -> usize {
        self.bench.tenants.into()
    }

    /// IRIS, then its peers.
    pub async fn contenders(&self, work: Work) -> Result<Vec<Contender>> {
        let mut all = vec![self.iris(work, self.tenants(), 1).await?];
        for build in &self.bench.against {
            let name = build.file_name().unwrap_or_default().display().to_string();
            all.push(Contender { name, ..self.build(build, work, self.tenants(), 1).await? });
        }
        if all.len() > 1 {
            return Ok(all);
        }
        all.push(self.nginx(work, self.tenants()).await?);
        all.push(self.peer(Program::Haproxy, work, self.tenants(), |peer| peer.haproxy()).await?);
        Ok(all)
    }

    pub async fn nginx(&self, work: Work, tenants: usize) -> Result<Contender> {
        self.peer(Program::Nginx, work, tenants, |peer| peer.nginx()).await
    }

    async fn peer(
        &self,
        program: Program<'_>,
        work: Work,
        count: usize,
        config: impl FnOnce(Peer<'_>) -> String,
    ) -> Result<Contender> {
        let file = self.folder.path().join("tenants");
        for (extension, end) in [("", ""), ("nginx", ";")] {
            let line =
                |number| format!("{} {}{end}\n", host(number), Scenario::tenant_name(number));
            fs::write(file.with_extension(extension), (0..count).map(line).collect::<String>())?;
        }

        let workers = &self.layers.concat();
        let certificate = &self.certificate_file();
        let tenants = (!self.bench.bare_peers).then_some(file.as_path());
        let config = |listen| config(Peer { work, listen, workers, certificate, tenants });
        self.start(program, work, count, config).await
    }

    pub async fn iris(&self, work: Work, tenants: usize, threads: usize) -> Result<Contender> {
        self.build(self.iris, work, tenants, threads).await
    }

    async fn build(
        &self,
        iris: &Path,
        work: Work,
        tenants: usize,
        threads: usize,
    ) -> Result<Contender> {
        let capacity = self.bench.connections;
        let mut keys =
            format!("seed = 'bench'\nthreads = {threads}\npools.web.worker_capacity = {capacity}");
        if work == Work::Tenants {
            keys += "\npools.web.connection_reuse = 'any'";
        }
        let listener = match work.protocol() {
            Protocol::Http => String::new(),
            Protocol::Tcp => "protocol = 'tcp'".to_owned(),
            _ => format!("protocol = 'https'\ncert = '{}'", self.certificate_file().display()),
        };
        let config = |listen| iris_config(listen, tenants, &self.layers, &keys) + &listener;
        self.start(Program::Iris(iris), work, tenants, config).await
    }

    /// For traffic that goes straight to a worker.
    pub fn direct(&self, work: Work) -> Result<Arc<Caller>> {
        Caller::new(self.layers[0][0], work, self.tenants(), &self.certificate)
    }

    async fn start(
        &self,
        program: Program<'_>,
        work: Work,
        tenants: usize,
        config: impl FnOnce(SocketAddr) -> String,
    ) -> Result<Contender> {
        let name = program.version()?.split(' ').take(1).collect();
        pin_to(self.proxy_core)?;
        let proxy = program.start(config).await?;
        pin_to(self.load_core)?;
        let caller = Caller::new(proxy.address, work, tenants, &self.certificate)?;
        let is_bare = self.bench.bare_peers && !matches!(program, Program::Iris(_));
        if work.protocol() != Protocol::Tcp && !is_bare {
            caller.check_forwarding().await.with_context(|| format!("{name} in {work}"))?;
        }
        Ok(Contender { name, proxy, caller })
    }

    fn certificate_file(&self) -> PathBuf {
        self.folder.path().join("wildcard.pem")
    }
}
