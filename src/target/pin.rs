//! A component and the versions that it may have.

use std::borrow::Cow;
use std::fmt;
use std::str::FromStr;

use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::Deserialize;

use crate::base::pattern::string_schema;
use crate::base::version::Range;

#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "String")]
pub struct Pin {
    pub component: String,
    pub range: Range,
}

string_schema!(Pin, "A component and a version range, such as `nccl==2.29.7` or `libfabric>=1.22,<3`.");

impl FromStr for Pin {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let at = text.find(['=', '<', '>', '!', '~']).filter(|&at| at > 0);
        let (component, range) = text.split_at(
            at.ok_or_else(|| format!("{text:?} is not a pin such as nccl==2.29.7; in a shell, quote < and >"))?,
        );
        Ok(Self { component: component.trim().to_lowercase(), range: range.parse()? })
    }
}

impl TryFrom<String> for Pin {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl fmt::Display for Pin {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}{}", self.component, self.range)
    }
}
