//! An alert as Slack and Alertmanager want it.

use freshq_freshness::words::the_group;
use freshq_protocol::{GroupStatus, State};
use serde_json::{Value, json};

use crate::promises::Alert;

/// A message for an incoming webhook. Names are users' text, so none may become a link, a mention or a style.
pub(super) fn slack(alert: &Alert) -> Value {
    let lines = [Some(summary(alert)), description(alert), alert.report.diagnosis.remedy.clone()];
    let text = Vec::from_iter(lines.into_iter().flatten()).join("\n");
    let escaped = text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
    json!({"text": escaped, "mrkdwn": false, "unfurl_links": false})
}

/// What to post to `/api/v2/alerts`: the end of the earlier state's alert, and the new state's. One without an end lasts
/// for Alertmanager's `resolve_timeout`, so it must be repeated.
pub(super) fn alertmanager(alert: &Alert) -> Vec<Value> {
    let firing = labels(alert, alert.state());
    let ended = labels(alert, alert.previous_state).filter(|earlier| firing.as_ref() != Some(earlier));
    let mut annotations = json!({"summary": summary(alert)});
    for (name, text) in [("description", description(alert)), ("remedy", alert.report.diagnosis.remedy.clone())] {
        if let Some(text) = text {
            annotations[name] = text.into();
        }
    }
    let ended = ended.map(|labels| json!({"labels": labels, "annotations": annotations, "endsAt": alert.at}));
    let firing = firing.map(|labels| json!({"labels": labels, "annotations": annotations}));
    ended.into_iter().chain(firing).collect()
}

/// The same as in the Prometheus rules that freshq ships, so that one set of routes serves both. None if all is well.
fn labels(alert: &Alert, state: State) -> Option<Value> {
    let mut labels = match state {
        State::Kept => return None,
        State::AtRisk => json!({"alertname": "FreshqPromiseAtRisk", "severity": "warning"}),
        State::Broken | State::Stalled => json!({"alertname": "FreshqPromiseBroken", "severity": "critical"}),
    };
    labels["queue"] = json!(alert.report.status.queue);
    labels["group"] = json!(alert.report.status.group);
    if let Some(tenant) = alert.tenant {
        labels["tenant"] = json!(tenant);
    }
    Some(labels)
}

fn summary(alert: &Alert) -> String {
    let GroupStatus { queue, group, .. } = &alert.report.status;
    let of_tenant = alert.tenant.map(|tenant| format!(" of tenant {tenant}")).unwrap_or_default();
    let state = match alert.state() {
        State::Kept => "kept again",
        State::AtRisk => "at risk",
        State::Broken => "broken",
        State::Stalled => "broken, and nothing completes",
    };
    format!("The promise of {} on {queue:?}{of_tenant} is {state}.", the_group(group))
}

/// What was seen of the first cause. Release 1 knows no causes, and gives only a reason.
fn description(alert: &Alert) -> Option<String> {
    let evidence = alert.report.diagnosis.causes.first().map(|cause| &cause.evidence);
    let reason = alert.report.status.verdict.as_ref().map(|verdict| &verdict.reason);
    evidence.or(reason).filter(|_| alert.state() != State::Kept).cloned()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// As release 1 has queued it.
    fn alert(previous: &str, state: &str) -> Alert {
        serde_json::from_value(json!({
            "queue": "<!channel> & co", "group": "g", "depth": 1, "oldestSeconds": 2.0, "lagSeconds": 2.0,
            "arrivalRate": 0.0, "throughput": 0.0, "workers": 0, "state": state, "reason": "no workers",
            "desiredWorkers": 1, "onTimeShare": 1.0, "previousState": previous, "at": "2027-01-01T00:00:00Z",
        }))
        .unwrap()
    }

    #[test]
    fn a_name_mentions_nobody_in_slack() {
        let text = "The promise of group \"g\" on \"&lt;!channel&gt; &amp; co\" is broken.\nno workers";
        assert_eq!(slack(&alert("kept", "broken"))["text"], text);
    }

    #[test]
    fn an_alert_ends_only_when_its_labels_change() {
        let sent = |previous, state| {
            let describe = |one: Value| (one["labels"]["severity"].clone(), one.get("endsAt").is_some());
            json!(Vec::from_iter(alertmanager(&alert(previous, state)).into_iter().map(describe)))
        };
        assert_eq!(sent("at_risk", "broken"), json!([["warning", true], ["critical", false]]));
        assert_eq!(sent("broken", "stalled"), json!([["critical", false]]));
        assert_eq!(sent("stalled", "kept"), json!([["critical", true]]));
    }
}
