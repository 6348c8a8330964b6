//! One request or relayed connection, with the plan that it keeps to its end.

use std::ops::Deref;
use std::rc::Rc;
use std::sync::Arc;

use iris_config::{Directory, Listener, TenantRef};

use super::connection::Connection;
use super::reason::Reason;
use super::record::Record;
use super::site::Site;
use crate::state::{Loaded, LoadedTenant, Lookup, Miss, OwnedKey, Snapshot, Tenant};
use crate::tls::Certificate;

pub(super) type Who<'a> = TenantRef<'a, Arc<LoadedTenant>>;

pub(super) struct Call {
    connection: Rc<Connection>,
    site: Rc<Site>,
}

/// Why a tenant was not identified.
pub(super) enum Halt {
    Cold(OwnedKey),
    Refused(Reason),
}

impl From<Miss> for Halt {
    fn from(miss: Miss) -> Self {
        match miss {
            Miss::Cold(wanted) => Self::Cold(wanted),
            Miss::Busy => Self::Refused(Reason::LoaderBusy),
            Miss::Unavailable => Self::Refused(Reason::TenantUnavailable),
        }
    }
}

impl From<Reason> for Halt {
    fn from(reason: Reason) -> Self {
        Self::Refused(reason)
    }
}

impl Deref for Call {
    type Target = Connection;

    fn deref(&self) -> &Connection {
        &self.connection
    }
}

impl Call {
    pub(super) fn begin(connection: &Rc<Connection>) -> Self {
        let site = connection.site();
        connection.trusted.set(site.listener().trusts(connection.peer.ip()));
        Self { connection: connection.clone(), site }
    }

    pub(super) fn snapshot(&self) -> &Arc<Snapshot> {
        &self.site.snapshot
    }

    pub(super) fn listener(&self) -> &Listener {
        self.site.listener()
    }

    pub(super) fn directory<'a>(&'a self, fetched: &'a [Loaded]) -> Directory<'a, Lookup<'a>> {
        let index = Lookup { catalog: &self.server().catalog, fetched };
        Directory { tenancy: &self.snapshot().config.tenancy, index }
    }

    /// The tenant's state in its own pool, or else in the listener's.
    pub(super) fn place(&self, who: &Who<'_>, record: &mut Record) -> Result<Arc<Tenant>, Reason> {
        record.pool = match who.listed().and_then(|tenant| tenant.pool.as_deref()) {
            Some(own) => self.snapshot().config.find_pool(own).ok_or(Reason::TenantUnavailable)?,
            None => self.listener().pool,
        };
        let tenant = match who {
            TenantRef::Listed(entry) => self.snapshot().listed_tenant(entry, record.pool),
            TenantRef::Unlisted(name) => self.snapshot().tenant(name, None, record.pool),
        };
        Ok(record.tenant.insert(tenant).clone())
    }

    pub(super) fn certificate_for(&self, who: Option<&Who<'_>>) -> Option<Certificate> {
        let own = match who {
            Some(TenantRef::Listed(entry)) => entry.certificate.as_ref(),
            _ => None,
        };
        own.or(self.snapshot().settings.credentials.defaults[self.site.position].as_ref()).cloned()
    }
}
