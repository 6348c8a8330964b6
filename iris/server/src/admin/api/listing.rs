//! `GET /v1/tenants`: listed, active and accused tenants, by name and in pages.

use std::collections::BTreeMap;
use std::ops::ControlFlow;

use serde::{Deserialize, Serialize};

use super::tenants::summary;
use super::{ApiError, Query, TenantState, TenantSummary, tenant_states};
use crate::state::ServerState;

const DEFAULT_PAGE: usize = 100;
const MAX_PAGE: usize = 10_000;

#[derive(Serialize, Deserialize)]
pub struct TenantPage {
    pub tenants: Vec<TenantSummary>,
    /// The `after` that gives the next page.
    pub next: Option<String>,
}

struct Filter {
    state: Option<TenantState>,
    limit: usize,
    after: String,
    prefix: String,
    only_listed: bool,
    only_active: bool,
}

impl Filter {
    fn read(mut query: Query) -> Result<Self, ApiError> {
        let states = "normal, suspect, quarantined or probation";
        let sizes = format!("a number from 1 to {MAX_PAGE}");
        let size = |text: &str| text.parse().ok().filter(|size| (1..=MAX_PAGE).contains(size));
        let filter = Self {
            state: query.take("state", states, |text| serde_json::from_value(text.into()).ok())?,
            limit: query.take("limit", &sizes, size)?.unwrap_or(DEFAULT_PAGE),
            after: query.text("after").unwrap_or_default(),
            prefix: query.text("prefix").unwrap_or_default(),
            only_listed: query.flag("listed")?,
            only_active: query.flag("active")?,
        };
        query.finish().map(|()| filter)
    }

    fn admits(&self, state: TenantState) -> bool {
        self.state.is_none_or(|only| only == state)
    }
}

pub fn list_tenants(server: &ServerState, query: Query) -> Result<TenantPage, ApiError> {
    let filter = Filter::read(query)?;
    let Filter { limit, ref after, ref prefix, only_listed, only_active, .. } = filter;
    let snapshot = server.snapshots.current();
    let view = server.catalog.view();
    let states = tenant_states(&snapshot);
    let state = |name: &str| states.get(name).map(|&(state, _)| state).unwrap_or_default();
    let is_included = |name: &str| {
        name > after.as_str() && name.starts_with(prefix) && filter.admits(state(name))
    };

    // One more than a page shows whether there is another.
    let mut found = BTreeMap::new();
    let includes_normal = filter.admits(TenantState::Normal);
    if includes_normal && !only_active {
        // The scan starts after the name that it is given.
        if is_included(prefix) {
            found.extend(view.record(prefix)?.map(|record| (prefix.clone(), Some(record))));
        }
        view.each_tenant(after.max(prefix), |name, record| {
            found.extend(is_included(name).then(|| (name.to_owned(), Some(record))));
            let is_done = found.len() > limit || !name.starts_with(prefix);
            if is_done { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        })?;
    }

    let mut others: Vec<_> = states.keys().filter(|name| is_included(name)).cloned().collect();
    if includes_normal && (only_active || !only_listed) {
        // The store has shown the listed ones, and which of them have been removed.
        let is_missing = |is_listed| if is_listed { only_active } else { !only_listed };
        let active = snapshot.tenants.all().into_iter();
        let active = active.filter(|t| is_missing(t.is_listed()) && is_included(t.name()));
        others.extend(active.map(|tenant| tenant.name().clone()));
    }
    others.sort_unstable();
    others.dedup();

    for name in others.iter().take(if only_listed { usize::MAX } else { limit + 1 }) {
        let record = view.record(name)?;
        found.extend((record.is_some() || !only_listed).then(|| (name.to_string(), record)));
    }
    let has_more = found.len() > limit;
    let page = found.into_iter().take(limit);
    let tenants: Vec<_> =
        page.map(|(name, record)| summary(&snapshot, &name, state(&name), record)).collect();
    Ok(TenantPage {
        next: tenants.last().filter(|_| has_more).map(|last| last.name.clone()),
        tenants,
    })
}
