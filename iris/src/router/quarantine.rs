//! A verdict, as a program sees it.

use std::fmt;

use iris_core::Subject;

/// A verdict on the work that has all of the tenant, pattern and client that it names. It is made by
/// [`Router::quarantines`](crate::Router::quarantines).
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Quarantine {
    pub(super) subject: Subject,
    pub(super) is_on_probation: bool,
}

impl Quarantine {
    /// `None` if it holds for all tenants.
    pub fn tenant(&self) -> Option<&str> {
        self.subject.tenant.as_deref()
    }

    /// Such as `GET /reports/*/export`.
    pub fn pattern(&self) -> Option<&str> {
        self.subject.pattern.as_ref().map(|pattern| pattern.as_str())
    }

    /// Such as `203.0.113.9` or `2001:db8::/64`.
    pub fn client(&self) -> Option<String> {
        self.subject.client.map(|client| client.to_string())
    }

    /// It has done no harm for a while, and its work is let through again as a test.
    pub fn is_on_probation(&self) -> bool {
        self.is_on_probation
    }
}

/// As `pattern GET /export of tenant acme`, `client 203.0.113.9` or `tenant acme`.
impl fmt::Display for Quarantine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.subject.fmt(f)
    }
}
