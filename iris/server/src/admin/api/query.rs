//! A request's query parameters. One that nobody asks for is an error.

use std::collections::HashMap;

use super::ApiError;

pub struct Query {
    given: HashMap<String, String>,
    known: Vec<&'static str>,
}

impl Query {
    pub fn new(query: Option<&str>) -> Self {
        let given = form_urlencoded::parse(query.unwrap_or_default().as_bytes()).into_owned();
        Self { given: given.collect(), known: Vec::new() }
    }

    pub(super) fn take<T>(
        &mut self,
        name: &'static str,
        what: &str,
        parse: impl FnOnce(&str) -> Option<T>,
    ) -> Result<Option<T>, ApiError> {
        let invalid = || ApiError::invalid(format!("{name} is invalid"), &format!("give {what}"));
        self.text(name).map(|text| parse(&text).ok_or_else(invalid)).transpose()
    }

    pub(super) fn flag(&mut self, name: &'static str) -> Result<bool, ApiError> {
        Ok(self.take(name, "true or false", |text| text.parse().ok())?.unwrap_or(false))
    }

    pub(super) fn text(&mut self, name: &'static str) -> Option<String> {
        self.known.push(name);
        self.given.remove(name)
    }

    pub fn finish(self) -> Result<(), ApiError> {
        let Some(name) = self.given.keys().next() else { return Ok(()) };
        let help = match self.known.join(", ") {
            known if known.is_empty() => "this route takes none".to_owned(),
            known => format!("this route takes: {known}"),
        };
        Err(ApiError::invalid(format!("unknown parameter {name:?}"), &help))
    }
}
