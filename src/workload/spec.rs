//! The parts of a `PodSpec` that decide how a container starts.

use std::collections::BTreeMap;

use serde::de::{Error, IgnoredAny};
use serde::{Deserialize, Deserializer};
use serde_json::Value;

/// A string, which people also write as a bare number or `true`.
#[derive(Clone, Debug, Default)]
pub struct Text(pub String);

impl<'de> Deserialize<'de> for Text {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match Value::deserialize(deserializer)? {
            Value::String(text) => Ok(Self(text)),
            Value::Array(_) | Value::Object(_) => {
                Err(D::Error::custom("expected a string; is it an unrendered template, or in need of quotes?"))
            }
            Value::Null => Ok(Self::default()),
            scalar => Ok(Self(scalar.to_string())),
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodSpec {
    pub containers: Vec<ContainerSpec>,
    pub init_containers: Vec<ContainerSpec>,
    pub ephemeral_containers: Vec<ContainerSpec>,
    pub volumes: Vec<Volume>,
    pub security_context: Security,
    pub image_pull_secrets: Vec<Named>,
    pub service_account_name: Text,
    /// The older spelling.
    pub service_account: Text,
    pub host_network: bool,
    /// Read here only so that a malformed one is refused.
    #[serde(rename = "nodeSelector")]
    _node_selector: BTreeMap<String, Text>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", expecting = "a container")]
pub struct ContainerSpec {
    pub name: Text,
    pub image: Option<Text>,
    pub command: Vec<Text>,
    pub args: Vec<Text>,
    pub working_dir: Option<String>,
    pub env: Vec<Variable>,
    pub env_from: Vec<VariablesFrom>,
    pub resources: Resources,
    pub volume_mounts: Vec<VolumeMount>,
    pub security_context: Security,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", expecting = "a name and a value")]
pub struct Variable {
    pub name: Text,
    #[serde(default)]
    pub value: Text,
    pub value_from: Option<ValueFrom>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ValueFrom {
    pub config_map_key_ref: Option<Named>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct VariablesFrom {
    pub prefix: String,
    pub config_map_ref: Option<Named>,
    pub secret_ref: Option<Named>,
}

/// A ConfigMap or a Secret, or some of its keys.
#[derive(Default, Deserialize)]
#[serde(default, expecting = "an object with a name")]
pub struct Named {
    pub name: Text,
    pub key: Text,
    pub optional: bool,
    pub items: Vec<KeyToPath>,
}

#[derive(Deserialize)]
pub struct KeyToPath {
    pub key: Text,
    pub path: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Resources {
    limits: BTreeMap<String, Text>,
    requests: BTreeMap<String, Text>,
    pub claims: Vec<UsedClaim>,
}

#[derive(Default, Deserialize)]
#[serde(default, expecting = "the name of a claim")]
pub struct UsedClaim {
    pub name: Text,
    /// `None` takes all of the claim's requests.
    pub request: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Security {
    pub run_as_user: Option<u32>,
    pub run_as_group: Option<u32>,
    pub fs_group: Option<u32>,
    pub supplemental_groups: Vec<u32>,
    pub privileged: bool,
    pub read_only_root_filesystem: bool,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct VolumeMount {
    pub name: Text,
    pub mount_path: String,
    #[serde(default)]
    pub sub_path: String,
    #[serde(default)]
    pub sub_path_expr: String,
    #[serde(default)]
    pub read_only: bool,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Volume {
    pub name: Text,
    pub config_map: Option<Named>,
    pub host_path: Option<HostPath>,
    #[serde(flatten)]
    others: BTreeMap<String, IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(default, expecting = "an object with a path")]
pub struct HostPath {
    pub path: Text,
}

impl Volume {
    /// A volume that names no source is an `emptyDir`.
    pub fn kind(&self) -> &str {
        if self.config_map.is_some() {
            "configMap"
        } else if self.host_path.is_some() {
            "hostPath"
        } else {
            self.others.keys().next().map_or("emptyDir", String::as_str)
        }
    }
}

impl Resources {
    /// Those of which it asks for more than none. A placeholder such as `${GPUS}` stands for some.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        let amounts = self.limits.iter().chain(&self.requests);
        let is_some = |amount: &str| amount.trim_start_matches(['0', '.']).contains(|c: char| !c.is_ascii_alphabetic());
        amounts.filter(move |(_, amount)| is_some(&amount.0)).map(|(name, _)| name.as_str())
    }
}
