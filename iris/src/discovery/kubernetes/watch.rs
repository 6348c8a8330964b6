//! Keeping a copy of some Kubernetes objects up to date.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::pin::Pin;
use std::time::Duration;

use futures_util::{Stream, StreamExt as _};
use k8s_openapi::NamespaceResourceScope;
use kube::api::{ListParams, WatchEvent, WatchParams};
use kube::{Api, Resource, ResourceExt as _};
use serde::de::DeserializeOwned;
use tokio::time::{Instant, sleep, sleep_until, timeout, timeout_at};

use super::client::{self, Backoff, PATIENCE};
use crate::discovery::trouble::Trouble;

/// The server ends each watch after this long, which shows that the connection is alive.
const WATCH_SECONDS: u32 = 50;

/// Between the starts of two watches, however soon the server ends them.
const WATCH_GAP: Duration = Duration::from_secs(1);

/// The server has forgotten the version to resume from.
const GONE: u16 = 410;

type Events<K> = Pin<Box<dyn Stream<Item = kube::Result<WatchEvent<K>>> + Send>>;

pub enum Change {
    /// All was read anew, so states in between may have been missed.
    Listed,
    One,
}

pub struct Watch<K> {
    /// By name.
    pub objects: BTreeMap<String, K>,
    pub trouble: Trouble,
    namespace: Option<String>,
    selection: ListParams,
    session: Option<Session<K>>,
    backoff: Backoff,
}

struct Session<K> {
    api: Api<K>,
    version: String,
    events: Option<Events<K>>,
    opened: Instant,
}

impl<K> Watch<K>
where
    K: Resource<Scope = NamespaceResourceScope, DynamicType = ()>,
    K: Clone + Debug + DeserializeOwned + Send + 'static,
{
    pub fn new(namespace: Option<String>, selection: ListParams, trouble: Trouble) -> Self {
        let (objects, backoff) = Default::default();
        Self { objects, trouble, namespace, selection, session: None, backoff }
    }

    /// The connection that the latest change came by.
    pub fn api(&self) -> Option<Api<K>> {
        self.session.as_ref().map(|session| session.api.clone())
    }

    /// Waits for the next change, through any number of failures.
    pub async fn changed(&mut self) -> Change {
        loop {
            match self.step().await {
                Ok(Some(change)) => return change,
                Ok(None) => {}
                Err(cause) => {
                    self.session = None;
                    self.trouble.failed(&cause);
                    sleep(self.backoff.next()).await;
                }
            }
        }
    }

    async fn step(&mut self) -> Result<Option<Change>, String> {
        let Some(session) = &mut self.session else {
            timeout(PATIENCE, self.list()).await.map_err(client::silence)??;
            return Ok(Some(Change::Listed));
        };
        let Some(events) = &mut session.events else {
            sleep_until(session.opened + WATCH_GAP).await;
            session.open(&self.selection).await?;
            self.backoff = Backoff::default();
            self.trouble.passed();
            return Ok(None);
        };
        let deadline = session.opened + Duration::from_secs(WATCH_SECONDS.into()) + PATIENCE;
        let event = timeout_at(deadline, events.next()).await.map_err(client::silence)?;
        match event.transpose().map_err(client::describe)? {
            Some(WatchEvent::Added(object) | WatchEvent::Modified(object)) => {
                session.version = object.resource_version().unwrap_or_default();
                self.objects.insert(object.name_any(), object);
                return Ok(Some(Change::One));
            }
            Some(WatchEvent::Deleted(object)) => {
                session.version = object.resource_version().unwrap_or_default();
                self.objects.remove(&object.name_any());
                return Ok(Some(Change::One));
            }
            Some(WatchEvent::Bookmark(mark)) => session.version = mark.metadata.resource_version,
            Some(WatchEvent::Error(status)) if status.code == GONE => {
                sleep_until(session.opened + WATCH_GAP).await;
                self.session = None;
            }
            Some(WatchEvent::Error(status)) => return Err(status.message),
            None => session.events = None,
        }
        Ok(None)
    }

    async fn list(&mut self) -> Result<(), String> {
        let client = client::connect().await?;
        let api: Api<K> = match &self.namespace {
            Some(namespace) => Api::namespaced(client, namespace),
            None => Api::default_namespaced(client),
        };
        let list = api.list(&self.selection).await.map_err(client::describe)?;
        let version = list.metadata.resource_version.unwrap_or_default();
        self.objects = list.items.into_iter().map(|object| (object.name_any(), object)).collect();
        let opened = Instant::now().checked_sub(WATCH_GAP).unwrap_or_else(Instant::now);
        self.session = Some(Session { api, version, events: None, opened });
        Ok(())
    }
}

impl<K: Clone + Debug + DeserializeOwned + Send + 'static> Session<K> {
    async fn open(&mut self, selection: &ListParams) -> Result<(), String> {
        let parameters = WatchParams {
            label_selector: selection.label_selector.clone(),
            field_selector: selection.field_selector.clone(),
            ..WatchParams::default().timeout(WATCH_SECONDS)
        };
        self.opened = Instant::now();
        let events = timeout(PATIENCE, self.api.watch(&parameters, &self.version)).await;
        self.events = Some(Box::pin(events.map_err(client::silence)?.map_err(client::describe)?));
        Ok(())
    }
}
