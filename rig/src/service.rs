//! The names of the services in `docker-compose.yml`.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

pub const A1: Service = Service::SiteA1;
pub const A2: Service = Service::SiteA2;
pub const B1: Service = Service::SiteB1;
pub const B2: Service = Service::SiteB2;
pub const SQL: Service = Service::Sql;
pub const HISTORIAN: Service = Service::Historian;

/// The cluster of the replicated pair.
pub const SITE_A: &str = "site-a";
/// The cluster of the pair that does not replicate.
pub const SITE_B: &str = "site-b";

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(into = "&'static str", try_from = "String")]
pub enum Service {
    SiteA1,
    SiteA2,
    SiteB1,
    SiteB2,
    Sql,
    Historian,
    Alarms,
    Curl,
    Gateway,
}

impl Service {
    pub const ALL: [Self; 9] = [A1, A2, B1, B2, SQL, HISTORIAN, Self::Alarms, Self::Curl, Self::Gateway];

    pub fn name(self) -> &'static str {
        match self {
            Self::SiteA1 => "site-a-1",
            Self::SiteA2 => "site-a-2",
            Self::SiteB1 => "site-b-1",
            Self::SiteB2 => "site-b-2",
            Self::Sql => "sql",
            Self::Historian => "historian",
            Self::Alarms => "alarms",
            Self::Curl => "curl",
            Self::Gateway => "gateway",
        }
    }

    pub fn is_node(self) -> bool {
        matches!(self, A1 | A2 | B1 | B2)
    }
}

impl fmt::Display for Service {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(self.name())
    }
}

impl FromStr for Service {
    type Err = anyhow::Error;

    fn from_str(name: &str) -> anyhow::Result<Self> {
        Self::ALL.into_iter().find(|service| service.name() == name).ok_or_else(|| {
            anyhow::anyhow!(
                "there is no service {name:?}; there are {}",
                Self::ALL.map(Self::name).join(", ")
            )
        })
    }
}

impl TryFrom<String> for Service {
    type Error = anyhow::Error;

    fn try_from(name: String) -> anyhow::Result<Self> {
        name.parse()
    }
}

impl From<Service> for &'static str {
    fn from(service: Service) -> Self {
        service.name()
    }
}
