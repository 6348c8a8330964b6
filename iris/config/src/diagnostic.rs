//! What is wrong with a config, where, and what to change.
//!
//! No line of the file is ever quoted: it could be the one that holds the seed. A value is quoted
//! unless it looks like a secret.

use std::fmt;
use std::ops::Range;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::spanned::Spanned;
use super::{Bundle, NamedFile, redact};

/// Separates cause from remedy in errors that must pass through serde as one string.
const HELP_MARK: &str = "\u{1f}";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Location {
    file: String,
    line: usize,
    column: usize,
}

impl Location {
    pub fn line_of(file: &Path, line: usize) -> Self {
        Self { file: file.display().to_string(), line, column: 1 }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Severity {
    Error,
    Warning,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Diagnostic {
    severity: Severity,
    message: String,
    #[serde(flatten)]
    at: Option<Location>,
    help: String,
}

/// A cause and its remedy, not yet tied to a place.
#[derive(Debug)]
pub struct Problem {
    cause: String,
    help: String,
}

impl Problem {
    pub fn new(cause: impl Into<String>, help: impl Into<String>) -> Self {
        Self { cause: redact(&cause.into()).into_owned(), help: redact(&help.into()).into_owned() }
    }

    pub fn at(self, at: Option<Location>) -> Diagnostic {
        Diagnostic { severity: Severity::Error, message: self.cause, at, help: self.help }
    }

    pub fn warning(self) -> Diagnostic {
        Diagnostic { severity: Severity::Warning, ..self.at(None) }
    }

    pub(super) fn for_serde<E: serde::de::Error>(self) -> E {
        E::custom(format_args!("{}{HELP_MARK}{}", self.cause, self.help))
    }

    /// For a character that looks right in an editor, at the place where the parser stopped.
    fn of_lookalike((before, after): (&str, &str)) -> Option<Self> {
        let (what, help) = match after.chars().next() {
            Some('“' | '”' | '„' | '‘' | '’') => {
                ("a curly quote", "type a straight one: \"")
            }
            Some(space) if space.is_whitespace() && !space.is_ascii() => {
                ("a special space, as pasted from a web page", "type an ordinary space")
            }
            next if before.ends_with('\r') && next != Some('\n') => {
                ("a carriage return alone", "save the file with LF or CRLF line ends")
            }
            _ => return None,
        };
        Some(Self::new(format!("TOML does not allow {what}"), help))
    }

    /// Says in our words what serde or the TOML parser found.
    fn from_toml(message: &str) -> Self {
        if let Some((cause, help)) = message.split_once(HELP_MARK) {
            return Self::new(cause, help);
        }
        let quoted: Vec<_> = message.split('`').skip(1).step_by(2).collect();
        let starts = |prefix| message.starts_with(prefix);
        match quoted[..] {
            [key, ref known @ ..] if starts("unknown field") => {
                Self::new(format!("unknown key `{key}`"), suggest(key, known.iter().copied()))
            }
            [value, ref known @ ..] if starts("unknown variant") => {
                Self::new(format!("unknown value `{value}`"), suggest(value, known.iter().copied()))
            }
            [key] if starts("missing field") => {
                Self::new(format!("`{key}` is missing"), format!("add `{key} = ...` to this table"))
            }
            _ if starts("duplicate key") => Self::new(message, "remove or rename one of the two"),
            _ => match wrong_type(message) {
                Some((cause, "a sequence")) => {
                    Self::new(cause, "write a list, as in [\"a\", \"b\"] or [[listeners]]")
                }
                Some((cause, wanted)) if wanted.starts_with("struct ") || wanted == "a map" => {
                    Self::new(cause, "write a table of keys here")
                }
                Some((cause, wanted)) => Self::new(cause, format!("write {wanted} here")),
                None => Self::new(
                    message,
                    "correct the TOML here: text needs quotes, and brackets must be closed",
                ),
            },
        }
    }
}

/// The cause, and the type that was wanted. Text where a table belongs is often a token or a URL.
fn wrong_type(message: &str) -> Option<(&str, &str)> {
    const TEXT: &str = "invalid type: string";
    let (cause, wanted) =
        message.rsplit_once(", expected ").filter(|_| message.starts_with("invalid type"))?;
    Some((if cause.starts_with(TEXT) { TEXT } else { cause }, wanted))
}

/// A remedy for a name that is not among the `known` ones.
pub(super) fn suggest<'a>(name: &str, known: impl Iterator<Item = &'a str> + Clone) -> String {
    const ALIKE: f64 = 0.85;
    let name = name.to_lowercase();
    let likeness = known.clone().map(|known| (strsim::jaro_winkler(&name, known), known));
    match likeness.max_by(|a, b| a.0.total_cmp(&b.0)) {
        Some((likeness, nearest)) if likeness >= ALIKE => format!("did you mean `{nearest}`?"),
        _ => format!("use one of: {}", known.collect::<Vec<_>>().join(", ")),
    }
}

impl Diagnostic {
    pub fn message(&self) -> &str {
        &self.message
    }

    pub fn help(&self) -> &str {
        &self.help
    }

    pub fn about(self, subject: &str) -> Self {
        Self { message: format!("{subject}: {}", self.message), ..self }
    }

    /// Gives it a place if it has none.
    pub fn or_at(self, at: &Option<Location>) -> Self {
        Self { at: self.at.or_else(|| at.clone()), ..self }
    }

    fn is_error(&self) -> bool {
        self.severity == Severity::Error
    }
}

impl fmt::Display for Diagnostic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}: {}", if self.is_error() { "error" } else { "warning" }, self.message)?;
        if let Some(Location { file, line, column }) = &self.at {
            writeln!(f, "  --> {file}:{line}:{column}")?;
        }
        write!(f, "  help: {}", self.help)
    }
}

/// The errors that make a config unusable.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Invalid(pub Vec<Diagnostic>);

/// On one line, for a log.
impl fmt::Display for Invalid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some(first) = self.0.first() else { return Ok(()) };
        if let Some(Location { file, line, .. }) = &first.at {
            write!(f, "{file}:{line}: ")?;
        }
        f.write_str(&first.message)?;
        match self.0.len() - 1 {
            0 => Ok(()),
            more => write!(f, " (and {more} more)"),
        }
    }
}

impl From<Diagnostic> for Invalid {
    fn from(error: Diagnostic) -> Self {
        Self(vec![error])
    }
}

/// Collects all that is wrong with one text, so that the user can fix it in one go.
pub(super) struct Checker<'a> {
    /// `None` for text that the user never saw, made from flags.
    file: Option<&'a Path>,
    text: &'a str,
    line_starts: Vec<usize>,
    /// If there is one, files come from it and never from the disk.
    bundle: Option<&'a Bundle>,
    named: Vec<(String, NamedFile)>,
    found: Vec<Diagnostic>,
}

impl<'a> Checker<'a> {
    pub(super) fn new(file: Option<&'a Path>, text: &'a str) -> Self {
        let after_breaks = text.match_indices('\n').map(|(at, _)| at + 1);
        let line_starts = std::iter::once(0).chain(after_breaks).collect();
        Self { file, text, line_starts, bundle: None, named: Vec::new(), found: Vec::new() }
    }

    pub(super) fn bundled(file: Option<&'a Path>, bundle: &'a Bundle) -> Self {
        Self { bundle: Some(bundle), ..Self::new(file, "") }
    }

    /// The warnings since the last call, unless there was an error.
    pub(super) fn finish(&mut self) -> Result<Vec<Diagnostic>, Invalid> {
        let (errors, warnings): (Vec<_>, _) = self.found.drain(..).partition(Diagnostic::is_error);
        if errors.is_empty() { Ok(warnings) } else { Err(Invalid(errors)) }
    }

    /// The files that were named since the last call.
    pub(super) fn take_named(&mut self) -> Vec<(String, NamedFile)> {
        std::mem::take(&mut self.named)
    }

    pub(super) fn syntax_error(&self, error: &toml::de::Error) -> Diagnostic {
        let at = error.span().unwrap_or(0..0);
        let unseen = self.text.split_at_checked(at.start).and_then(Problem::of_lookalike);
        unseen.unwrap_or_else(|| Problem::from_toml(error.message())).at(self.locate(at))
    }

    pub(super) fn error(&mut self, at: Range<usize>, cause: impl Into<String>, help: &str) {
        self.found.push(Problem::new(cause, help).at(self.locate(at)));
    }

    pub(super) fn warn(&mut self, at: Range<usize>, cause: impl Into<String>, help: &str) {
        self.found.push(Diagnostic { at: self.locate(at), ..Problem::new(cause, help).warning() });
    }

    /// Records the problem, if there is one.
    pub(super) fn accept<T>(&mut self, at: Range<usize>, result: Result<T, Problem>) -> Option<T> {
        result.map_err(|problem| self.found.push(problem.at(self.locate(at)))).ok()
    }

    /// Whether the text comes from the store, having passed the checks of its day.
    pub(super) fn is_stored(&self) -> bool {
        self.bundle.is_some()
    }

    pub(super) fn folder(&self) -> &'a Path {
        self.file.and_then(Path::parent).unwrap_or(Path::new(""))
    }

    pub(super) fn file(&mut self, name: &Spanned<PathBuf>) -> NamedFile {
        let written = name.get_ref().to_string_lossy().into_owned();
        let content =
            self.bundle.map(|bundle| bundle.files.get(&written).map_or("", String::as_str).into());
        let file = NamedFile {
            at: self.locate(name.span()),
            content,
            ..NamedFile::in_folder(self.folder(), name.get_ref())
        };
        self.named.push((written, file.clone()));
        file
    }

    /// A bundle's text is not laid out as its author's was, so it has no places.
    pub(super) fn locate(&self, span: Range<usize>) -> Option<Location> {
        let file = self.file.filter(|_| self.bundle.is_none())?.display().to_string();
        let line = self.line_starts.partition_point(|&start| start <= span.start);
        let before = self.text.get(self.line_starts[line - 1]..span.start).unwrap_or_default();

        Some(Location { file, line, column: before.chars().count() + 1 })
    }
}
