//! What every workload needs: workers, a certificate, and proxies on a core of their own.

use std::fs;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context as _, Result, bail};
use iris_core::sim::Scenario;
use tempfile::TempDir;

use super::BenchArgs;
use super::client::LoadGenerator;
use super::configs::PeerConfig;
use super::workload::{Workload, WorkloadProtocol};
use crate::backend;
use crate::process::{pin_to, usable_cores};
use crate::proxy::{Program, Proxy, host, iris_config};
use crate::tls::Certificate;

const LAYERS: usize = 4;
const LAYER_SIZE: usize = 8;

pub struct BenchEnv<'a> {
    pub args: &'a BenchArgs,
    iris: &'a Path,
    layers: Vec<Vec<SocketAddr>>,
    certificate: Certificate,
    folder: TempDir,
    proxy_core: usize,
    load_core: usize,
}

/// A running proxy, and the way to send it a workload's traffic.
pub struct ProxyUnderTest {
    pub name: String,
    pub proxy: Proxy,
    pub generator: Arc<LoadGenerator>,
}

impl<'a> BenchEnv<'a> {
    pub async fn new(args: &'a BenchArgs, iris: &'a Path) -> Result<Self> {
        let [proxy_core, load_core, ..] = usable_cores()?[..] else {
            bail!("this needs two cores: one for the proxy, one for the load");
        };
        let mut layers = vec![Vec::new(); LAYERS];
        for worker in 0..LAYERS * LAYER_SIZE {
            layers[worker / LAYER_SIZE].push(backend::start().await?);
        }
        let certificate = Certificate::new()?;
        let folder = TempDir::new()?;
        let env = Self { args, iris, layers, certificate, folder, proxy_core, load_core };
        fs::write(env.certificate_file(), &env.certificate.pem)?;
        Ok(env)
    }

    pub fn programs(&self) -> [Program<'a>; 3] {
        [Program::Iris(self.iris), Program::Nginx, Program::Haproxy]
    }

    pub fn tenants(&self) -> usize {
        self.args.tenants.into()
    }

    /// IRIS, then its peers.
    pub async fn proxies(&self, work: Workload) -> Result<Vec<ProxyUnderTest>> {
        let mut all = vec![self.iris(work, self.tenants(), 1).await?];
        for build in &self.args.against {
            let name = build.file_name().unwrap_or_default().display().to_string();
            all.push(ProxyUnderTest { name, ..self.build(build, work, self.tenants(), 1).await? });
        }
        if all.len() > 1 {
            return Ok(all);
        }
        all.push(self.nginx(work, self.tenants()).await?);
        all.push(self.peer(Program::Haproxy, work, self.tenants(), |peer| peer.haproxy()).await?);
        Ok(all)
    }

    pub async fn nginx(&self, work: Workload, tenants: usize) -> Result<ProxyUnderTest> {
        self.peer(Program::Nginx, work, tenants, |peer| peer.nginx()).await
    }

    async fn peer(
        &self,
        program: Program<'_>,
        work: Workload,
        count: usize,
        config: impl FnOnce(PeerConfig<'_>) -> String,
    ) -> Result<ProxyUnderTest> {
        let file = self.folder.path().join("tenants");
        for (extension, end) in [("", ""), ("nginx", ";")] {
            let line =
                |number| format!("{} {}{end}\n", host(number), Scenario::tenant_name(number));
            fs::write(file.with_extension(extension), (0..count).map(line).collect::<String>())?;
        }

        let workers = &self.layers.concat();
        let certificate = &self.certificate_file();
        let tenants = (!self.args.bare_peers).then_some(file.as_path());
        let config = |listen| config(PeerConfig { work, listen, workers, certificate, tenants });
        self.start(program, work, count, config).await
    }

    pub async fn iris(
        &self,
        work: Workload,
        tenants: usize,
        threads: usize,
    ) -> Result<ProxyUnderTest> {
        self.build(self.iris, work, tenants, threads).await
    }

    async fn build(
        &self,
        iris: &Path,
        work: Workload,
        tenants: usize,
        threads: usize,
    ) -> Result<ProxyUnderTest> {
        let capacity = self.args.connections;
        let mut keys =
            format!("seed = 'bench'\nthreads = {threads}\npools.web.worker_capacity = {capacity}");
        if work == Workload::Tenants {
            keys += "\npools.web.connection_reuse = 'any'";
        }
        let listener = match work.protocol() {
            WorkloadProtocol::Http => String::new(),
            WorkloadProtocol::Tcp => "protocol = 'tcp'".to_owned(),
            _ => format!("protocol = 'https'\ncert = '{}'", self.certificate_file().display()),
        };
        let config = |listen| iris_config(listen, tenants, &self.layers, &keys) + &listener;
        self.start(Program::Iris(iris), work, tenants, config).await
    }

    /// For traffic that goes straight to a worker.
    pub fn direct(&self, work: Workload) -> Result<Arc<LoadGenerator>> {
        LoadGenerator::new(self.layers[0][0], work, self.tenants(), &self.certificate)
    }

    async fn start(
        &self,
        program: Program<'_>,
        work: Workload,
        tenants: usize,
        config: impl FnOnce(SocketAddr) -> String,
    ) -> Result<ProxyUnderTest> {
        let name = program.version()?.split(' ').take(1).collect();
        pin_to(self.proxy_core)?;
        let proxy = program.start(config).await?;
        pin_to(self.load_core)?;
        let generator = LoadGenerator::new(proxy.address, work, tenants, &self.certificate)?;
        let is_bare = self.args.bare_peers && !matches!(program, Program::Iris(_));
        if work.protocol() != WorkloadProtocol::Tcp && !is_bare {
            generator.check_forwarding().await.with_context(|| format!("{name} in {work}"))?;
        }
        Ok(ProxyUnderTest { name, proxy, generator })
    }

    fn certificate_file(&self) -> PathBuf {
        self.folder.path().join("wildcard.pem")
    }
}
