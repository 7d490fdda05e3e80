use serde::{Deserialize, Serialize};
use uuid::Uuid;

pub(crate) const DEFAULT_TENANT: Uuid = Uuid::from_u128(1);

/// What a token allows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Role {
    WriteOnly,
    ReadOnly,
    ReadWrite,
    Admin,
}

impl Role {
    pub fn name(self) -> &'static str {
        match self {
            Self::WriteOnly => "write-only",
            Self::ReadOnly => "read-only",
            Self::ReadWrite => "read-write",
            Self::Admin => "admin",
        }
    }

    pub(super) fn named(name: &str) -> Option<Self> {
        [Self::WriteOnly, Self::ReadOnly, Self::ReadWrite, Self::Admin].into_iter().find(|role| role.name() == name)
    }

    fn includes(self, other: Self) -> bool {
        match self {
            Self::Admin => true,
            Self::ReadWrite => other != Self::Admin,
            Self::WriteOnly | Self::ReadOnly => other == self,
        }
    }
}

#[derive(Clone)]
pub(crate) struct Caller {
    pub(crate) tenant: Uuid,
    pub(crate) subject: Option<String>,
    /// Sees every tenant in metrics and findings.
    is_operator: bool,
    roles: Roles,
}

#[derive(Clone)]
enum Roles {
    All,
    Only(Vec<Role>),
}

impl Caller {
    /// Anyone, while authentication is off.
    pub(crate) fn trusted(tenant: Option<Uuid>) -> Self {
        Self {
            tenant: tenant.unwrap_or(DEFAULT_TENANT),
            subject: None,
            is_operator: tenant.is_none(),
            roles: Roles::All,
        }
    }

    /// Someone without a token, while it is on.
    pub(crate) fn stranger() -> Self {
        Self { tenant: Uuid::nil(), subject: None, is_operator: false, roles: Roles::Only(Vec::new()) }
    }

    /// The holder of a token. An admin whose token names no tenant is an operator.
    pub(super) fn with_token(tenant: Option<Uuid>, subject: Option<String>, roles: Vec<Role>) -> Self {
        let is_operator = tenant.is_none() && roles.contains(&Role::Admin);
        Self { tenant: tenant.unwrap_or(DEFAULT_TENANT), subject, is_operator, roles: Roles::Only(roles) }
    }

    pub(crate) fn has(&self, role: Role) -> bool {
        match &self.roles {
            Roles::All => true,
            Roles::Only(roles) => roles.iter().any(|own| own.includes(role)),
        }
    }

    pub(crate) fn sees(&self, tenant: Uuid) -> bool {
        self.is_operator || (self.tenant == tenant && self.has(Role::ReadOnly))
    }
}
