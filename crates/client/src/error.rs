use std::time::Duration;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A setting or a message that no broker would take.
    #[error("{0}")]
    Invalid(String),
    /// The broker said no, and applied nothing. With `retry_after` it may say yes later.
    #[error("{message}")]
    Refused { status: u16, code: String, message: String, retry_after: Option<Duration> },
    /// Nothing was sent.
    #[error("cannot reach a broker: {0}")]
    Unreachable(String),
    /// The request may or may not have been applied.
    #[error("the outcome is unknown: {0}")]
    Unknown(String),
}

impl Error {
    /// Whether the same request may succeed later.
    pub fn is_transient(&self) -> bool {
        matches!(self, Self::Unreachable(_) | Self::Unknown(_) | Self::Refused { status: 429, .. })
    }

    /// How long the broker asked to be left alone, or else `usual`, with up to a fifth added so that clients part.
    pub(crate) fn pause(&self, usual: Duration) -> Duration {
        let asked = if let Self::Refused { retry_after, .. } = self { *retry_after } else { None };
        asked.unwrap_or(usual).mul_f64(1.0 + 0.2 * fastrand::f64())
    }
}

impl From<reqwest::Error> for Error {
    fn from(error: reqwest::Error) -> Self {
        let root = std::iter::successors(Some(&error as &dyn std::error::Error), |error| error.source()).last();
        let origin = error.url().map(|url| url.origin().ascii_serialization()).unwrap_or_default();
        let text = format!("{origin}: {}", root.map(ToString::to_string).unwrap_or_default());
        if error.is_connect() { Self::Unreachable(text) } else { Self::Unknown(text) }
    }
}
