//! Creating, listing, describing and removing queues.

use std::collections::BTreeMap;
use std::sync::Arc;

use freshq_engine::model::Queue;
use freshq_engine::{Definition, PurgeDepth, Session};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::attributes::{self, FIFO, MAY_BE_ABSENT, MODIFIED, QueueAttributes, REDRIVE};
use super::call::{Call, OnQueue, done, in_range, ok, required, unless_empty};
use super::fault::{Fault, Kind, Result};
use super::names;
use super::redrive_policy::RedrivePolicy;
use super::tags::{self, Tags};
use crate::front::http::Reply;
use crate::views::queues::queue_mode_counts;

const MOST_LISTED: u32 = 1000;

const VISIBLE: &str = "ApproximateNumberOfMessages";
const IN_FLIGHT: &str = "ApproximateNumberOfMessagesNotVisible";
const DELAYED: &str = "ApproximateNumberOfMessagesDelayed";

type ByAttribute = BTreeMap<String, String>;

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct ByName {
    queue_name: Option<String>,
    attributes: Option<ByAttribute>,
    #[serde(rename = "tags")]
    tags: Option<Tags>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct ByUrl {
    queue_url: Option<String>,
    attributes: Option<ByAttribute>,
    attribute_names: Option<Vec<String>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Listing {
    queue_url: Option<String>,
    queue_name_prefix: Option<String>,
    max_results: Option<i64>,
    /// The name of the last queue on the page before.
    next_token: Option<String>,
}

pub(super) async fn create(call: Call) -> Result<Reply> {
    let ByName { queue_name, attributes, tags } = call.fields()?;
    let name = required("QueueName", &queue_name)?;
    let given = attributes.unwrap_or_default();
    check_name(name, &given)?;

    // A bad request must not leave a queue behind, so the new one is worked out before anything is written.
    let engine = &call.services.engine;
    let session = engine.synced_session().await?;
    let mut new = attributes::defaults(name);
    set_all(&call, &session, name, &mut new, &given)?;
    tags::add(&mut new.labels, &tags.unwrap_or_default())?;
    call.services.store.check_release_1_has_gone("SQS").await?;

    let define = |queue: &Queue| if queue.listed { unchanged(queue, &given) } else { Ok(new.clone()) };
    let queue = engine.redefine(call.caller.tenant, name, define).await?;
    engine.start_queue_mode(queue.id).await?;
    ok(json!({"QueueUrl": names::url(&call.origin, name)}))
}

fn check_name(name: &str, given: &ByAttribute) -> Result<()> {
    if !names::is_queue_name(name) {
        return Err(Fault::invalid("QueueName", format!("{}, perhaps with .fifo at the end", names::NAME_RULE)));
    }
    if names::is_fifo(name) != given.get(FIFO).is_some_and(|value| value.eq_ignore_ascii_case("true")) {
        return Err(Fault::invalid("QueueName", "must end in .fifo exactly if FifoQueue is true"));
    }
    Ok(())
}

/// A queue that exists may be created again, if that asks for nothing else than it is.
fn unchanged(queue: &Queue, given: &ByAttribute) -> Result<Definition> {
    let name = &queue.name;
    if queue.ordered != names::is_fifo(name) {
        let (is, flag) = if queue.ordered { ("keeps order", "--unordered") } else { ("keeps no order", "--ordered") };
        let problem = format!("the queue exists, and {is}; change that with: freshq queue set {name} {flag}");
        return Err(Kind::QueueNameExists.because(problem));
    }
    let mut wanted = Definition::of(queue);
    for (attribute, value) in given {
        attributes::set(&mut wanted, name, attribute, value)?;
        if QueueAttributes::of_draft(name, &wanted).settable() != QueueAttributes::of(queue).settable() {
            return Err(Kind::QueueNameExists.because(format!("the queue exists, with another {attribute}")));
        }
    }
    Ok(Definition::of(queue))
}

pub(super) async fn set_attributes(call: Call) -> Result<Reply> {
    let ByUrl { queue_url, attributes, .. } = call.fields()?;
    let given = attributes.filter(|given| !given.is_empty()).ok_or_else(|| Fault::missing("Attributes"))?;
    let session = call.services.engine.session()?;
    call.change_queue(&queue_url, |name, draft| set_all(&call, &session, name, draft, &given)).await?;
    done()
}

fn set_all(call: &Call, session: &Session, name: &str, draft: &mut Definition, given: &ByAttribute) -> Result<()> {
    for (attribute, value) in given {
        attributes::set(draft, name, attribute, value)?;
    }
    attributes::mark_modified(draft, session.now());
    match QueueAttributes::of_draft(name, draft).redrive_policy() {
        Some(policy) if given.contains_key(REDRIVE) => check_target(call, session, name, &policy.target),
        _ => Ok(()),
    }
}

fn check_target(call: &Call, session: &Session, source: &str, target: &str) -> Result<()> {
    let target = call.queue_in(session, target).map_err(|_| RedrivePolicy::invalid("its target does not exist"))?;
    if !names::may_move_between(source, &target.name) {
        return Err(RedrivePolicy::invalid("its target must be another queue of the same kind"));
    }
    if QueueAttributes::of(&target).allow_policy().is_some_and(|policy| !policy.allows(source)) {
        return Err(RedrivePolicy::invalid("the RedriveAllowPolicy of its target does not allow this queue"));
    }
    Ok(())
}

pub(super) async fn get_attributes(call: Call) -> Result<Reply> {
    let ByUrl { queue_url, attribute_names, .. } = call.fields()?;
    let asked = attribute_names.unwrap_or_default();
    let wants_all = asked.iter().any(|name| names::is_all(name));
    let is_wanted = |name: &str| wants_all || asked.iter().any(|one| one == name);

    let queue = call.current_queue(&queue_url).await?;
    let mut all = QueueAttributes::of(&queue).settable();
    let created_at = attributes::epoch_seconds(queue.created_at);
    all.insert("QueueArn", names::arn(&queue.name));
    all.insert(MODIFIED, QueueAttributes::of(&queue).modified_at().unwrap_or(&created_at).to_owned());
    all.insert("CreatedTimestamp", created_at);

    let counts = [VISIBLE, IN_FLIGHT, DELAYED];
    let is_known = |name: &str| all.contains_key(name) || counts.contains(&name) || MAY_BE_ABSENT.contains(&name);
    if let Some(unknown) = asked.iter().find(|name| !is_known(name) && !names::is_all(name)) {
        return Err(Kind::InvalidAttributeName.because(format!("{unknown:?} is no attribute of a queue")));
    }
    if counts.into_iter().any(is_wanted) {
        let services = &call.services;
        let counted = queue_mode_counts(services, &*services.engine.session()?, queue.id).await?;
        // Only this count takes time in proportion to its messages.
        let timers = match is_wanted(DELAYED) {
            true => services.store.listings().count_timers(queue.tenant, &queue.name).await?,
            false => 0,
        };
        all.insert(VISIBLE, counted.ready.to_string());
        all.insert(IN_FLIGHT, counted.held.to_string());
        all.insert(DELAYED, (counted.not_due + timers).to_string());
    }
    all.retain(|name, _| is_wanted(name));
    unless_empty("Attributes", all.is_empty(), all)
}

pub(super) async fn url(call: Call) -> Result<Reply> {
    let name = call.fields::<ByName>()?.queue_name;
    let queue = call.queue_in(&*call.services.engine.synced_session().await?, required("QueueName", &name)?)?;
    ok(json!({"QueueUrl": names::url(&call.origin, &queue.name)}))
}

pub(super) async fn list(call: Call) -> Result<Reply> {
    let listing: Listing = call.fields()?;
    let prefix = listing.queue_name_prefix.as_deref().unwrap_or_default();
    let mut queues = call.queues_in(&*call.services.engine.synced_session().await?);
    queues.retain(|queue| queue.name.starts_with(prefix));
    let mut page = page_of(&call, &listing, queues, "QueueUrls")?;
    page.retain(|_, value| *value != json!([]));
    ok(page)
}

pub(super) async fn list_dead_letter_sources(call: Call) -> Result<Reply> {
    let listing: Listing = call.fields()?;
    let target = call.current_queue(&listing.queue_url).await?;
    let sources = redriving_to(&call, &*call.services.engine.session()?, &target.name);
    ok(page_of(&call, &listing, sources, "queueUrls")?)
}

/// The queues whose redrive policy names this one.
pub(super) fn redriving_to(call: &Call, session: &Session, target: &str) -> Vec<Arc<Queue>> {
    let mut queues = call.queues_in(session);
    queues.retain(|queue| QueueAttributes::of(queue).redrive_policy().is_some_and(|policy| policy.target == target));
    queues
}

/// `queues` are in the order of their names.
fn page_of(call: &Call, listing: &Listing, queues: Vec<Arc<Queue>>, field: &str) -> Result<Map<String, Value>> {
    let most = in_range("MaxResults", listing.max_results, 1..=MOST_LISTED)?;
    let after = listing.next_token.as_deref().unwrap_or_default();
    if !after.is_empty() && !names::is_queue_name(after) {
        return Err(Fault::invalid("NextToken", "is not one that a listing has given"));
    }
    let rest = &queues[queues.partition_point(|queue| *queue.name <= *after)..];
    let shown = &rest[..rest.len().min(most.unwrap_or(MOST_LISTED) as usize)];

    let mut page = Map::new();
    page.insert(field.to_owned(), shown.iter().map(|queue| names::url(&call.origin, &queue.name)).collect());
    if let Some(last) = shown.last().filter(|_| most.is_some() && shown.len() < rest.len()) {
        page.insert("NextToken".to_owned(), json!(last.name));
    }
    Ok(page)
}

pub(super) async fn purge(call: Call) -> Result<Reply> {
    let queue = call.current_queue(&call.fields::<OnQueue>()?.queue_url).await?;
    call.services.engine.purge(queue.tenant, &queue.name, PurgeDepth::Everything).await?;
    done()
}

pub(super) async fn delete(call: Call) -> Result<Reply> {
    let queue = call.current_queue(&call.fields::<OnQueue>()?.queue_url).await?;
    let engine = &call.services.engine;
    // A delayed message would create the queue again when it is due, and more may be sent until it is gone.
    engine.purge_timers(queue.tenant, &queue.name).await?;
    engine.delete_queue(queue.tenant, &queue.name).await?;
    engine.purge_timers(queue.tenant, &queue.name).await?;
    done()
}
