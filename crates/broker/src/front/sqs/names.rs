//! The names in requests. Of a queue's URL or ARN, only the name is ever read.

/// There are no accounts or regions, but clients expect both.
pub(super) const ACCOUNT: &str = "000000000000";
const REGION: &str = "us-east-1";

const FIFO_SUFFIX: &str = ".fifo";
const LONGEST_NAME: usize = 80;

pub(super) const NAME_RULE: &str = "must be 1 to 80 letters, digits, hyphens and underscores";

/// The form of a batch entry's id, and of a queue's name before its suffix.
pub(super) fn is_plain_name(name: &str) -> bool {
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'_');
    (1..=LONGEST_NAME).contains(&name.len()) && name.bytes().all(is_allowed)
}

pub(super) fn is_queue_name(name: &str) -> bool {
    name.len() <= LONGEST_NAME && is_plain_name(name.strip_suffix(FIFO_SUFFIX).unwrap_or(name))
}

pub(super) fn is_fifo(name: &str) -> bool {
    name.ends_with(FIFO_SUFFIX)
}

/// Messages move only to another queue of the same kind.
pub(super) fn may_move_between(source: &str, target: &str) -> bool {
    source != target && is_fifo(source) == is_fifo(target)
}

/// In a list of attributes to select. Celery spells it in capitals.
pub(super) fn is_all(asked: &str) -> bool {
    asked.eq_ignore_ascii_case("All")
}

pub(super) fn url(origin: &str, name: &str) -> String {
    format!("{origin}/{ACCOUNT}/{name}")
}

pub(super) fn arn(name: &str) -> String {
    format!("arn:aws:sqs:{REGION}:{ACCOUNT}:{name}")
}

/// A bare name stands for itself.
pub(super) fn in_url(url: &str) -> &str {
    url.trim_end_matches('/').rsplit('/').next().unwrap_or_default()
}

pub(super) fn in_arn(arn: &str) -> &str {
    arn.rsplit(':').next().unwrap_or_default()
}
