use freshq_protocol::{GroupReport, State, Time};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::auth::DEFAULT_TENANT;

/// A change in the state of a promise. Its JSON waits in the database and goes to webhooks, so it must stay.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Alert {
    #[serde(flatten)]
    pub(crate) report: GroupReport,
    pub(crate) previous_state: State,
    pub(crate) at: Time,
    /// None for the default tenant.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) tenant: Option<Uuid>,
}

impl Alert {
    pub(crate) fn new(report: GroupReport, tenant: Uuid, previous_state: State, at: Time) -> Self {
        Self { report, previous_state, at, tenant: Some(tenant).filter(|tenant| *tenant != DEFAULT_TENANT) }
    }

    pub(crate) fn state(&self) -> State {
        self.report.status.verdict.as_ref().map(|verdict| verdict.state).unwrap_or_default()
    }
}
