//! `/v1/config`.

use serde::{Deserialize, Serialize};

use super::{Error, Query};
use crate::fleet::timestamp;
use crate::reload::{Keeper, Reloaded, Status, Undo};
use crate::store::db::{Generation, Rebuilt};

#[derive(Serialize, Deserialize)]
pub struct ConfigState {
    pub version: String,
    /// Of the serving process.
    pub pid: u32,
    pub started: String,
    pub restarts: u64,
    #[serde(flatten)]
    pub status: Status,
}

#[derive(Serialize, Deserialize)]
pub struct RolledBack {
    /// `None` if there was nothing to undo.
    pub change: Option<Generation>,
}

pub fn show_config(keeper: &Keeper, restarts: u64, query: Query) -> Result<ConfigState, Error> {
    query.finish()?;
    let version = env!("CARGO_PKG_VERSION").to_owned();
    Ok(ConfigState {
        version,
        pid: std::process::id(),
        started: timestamp(keeper.fleet.started()),
        restarts,
        status: keeper.status(),
    })
}

pub fn reload(keeper: &Keeper, mut query: Query) -> Result<Reloaded, Error> {
    let force = query.flag("force")?;
    query.finish()?;
    Ok(keeper.reload(force)?)
}

pub fn roll_back(keeper: &Keeper, mut query: Query) -> Result<RolledBack, Error> {
    let mut number = |name| query.take(name, "a generation's number", |text| text.parse().ok());
    let undo = match (number("to")?, number("only")?) {
        (None, None) => Undo::Last,
        (Some(target), None) => Undo::After(target),
        (None, Some(generation)) => Undo::Only(generation),
        _ => {
            return Err(Error::invalid("both to and only are given", "give one"));
        }
    };
    query.finish()?;
    Ok(RolledBack { change: keeper.roll_back(undo)? })
}

pub fn rebuild(keeper: &Keeper, query: Query) -> Result<Rebuilt, Error> {
    query.finish()?;
    Ok(keeper.rebuild()?)
}
