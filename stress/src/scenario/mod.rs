//! Scenario files: small programs for the runtime. docs/scenarios.md describes the format.

mod check;
mod file;

use std::collections::BTreeMap;
use std::ops::Not;

pub use file::{load, save};
use serde::{Deserialize, Serialize};
use serde_with::rust::maps_duplicate_key_is_error;

/// A half-open range for each axis.
pub type Bounds = Vec<[usize; 2]>;

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct Scenario {
    #[serde(default)]
    pub about: String,
    pub workers: usize,
    #[serde(default)]
    pub limits: Limits,
    #[serde(default, with = "maps_duplicate_key_is_error")]
    pub tensors: BTreeMap<String, Vec<usize>>,
    pub steps: Vec<Step>,
    #[serde(default, with = "maps_duplicate_key_is_error")]
    pub result: BTreeMap<String, Digest>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct Limits {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub window: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub heap_bytes: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stall_ms: Option<u32>,
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(tag = "do", rename_all = "snake_case", deny_unknown_fields)]
pub enum Step {
    Task(Kernel),
    Group(Group),
    Release {
        names: Vec<String>,
    },
    Expect {
        state: State,
        names: Vec<String>,
    },
    ExpectStalls {
        count: usize,
    },
    Set {
        tensor: String,
        #[serde(rename = "box", default, skip_serializing_if = "Option::is_none")]
        bounds: Option<Bounds>,
        value: u64,
        #[serde(default, skip_serializing_if = "Not::not")]
        refused: bool,
    },
    Alloc {
        tensor: String,
        shape: Vec<usize>,
        #[serde(default, skip_serializing_if = "Not::not")]
        refused: bool,
    },
    Drop {
        tensor: String,
    },
    Sleep {
        ms: u32,
    },
    Repeat {
        times: u64,
        #[serde(default, skip_serializing_if = "Not::not")]
        graph: bool,
        steps: Vec<Step>,
    },
}

/// A task, or a member of a group. Only a task has the fields from `after` on.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct Kernel {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub on: Option<usize>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub args: Vec<Arg>,
    #[serde(skip_serializing_if = "Not::not")]
    pub hold: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub delay_ms: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ends: Option<Ending>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub after: Vec<String>,
    #[serde(skip_serializing_if = "Not::not")]
    pub refused: bool,
    #[serde(skip_serializing_if = "Not::not")]
    pub bulk: bool,
    #[serde(skip_serializing_if = "Not::not")]
    pub cancelled: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct Group {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    pub members: Vec<Kernel>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub after: Vec<String>,
    #[serde(default, skip_serializing_if = "Not::not")]
    pub barrier: bool,
    #[serde(default, skip_serializing_if = "Not::not")]
    pub refused: bool,
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct Arg {
    pub access: Access,
    pub tensor: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub shape: Option<Vec<usize>>,
    #[serde(rename = "box", skip_serializing_if = "Option::is_none")]
    pub bounds: Option<Bounds>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pages: Option<Vec<u32>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Access {
    Read,
    Write,
    ReadWrite,
    ReadUnguarded,
}

impl Access {
    pub fn reads(self) -> bool {
        self != Self::Write
    }

    pub fn writes(self) -> bool {
        matches!(self, Self::Write | Self::ReadWrite)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Ending {
    Error,
    Panic,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum State {
    Waiting,
    Running,
    Done,
    Failed,
    Skipped,
}

impl std::fmt::Display for State {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}

/// What a tensor holds in the end.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, serde_with::DeserializeFromStr, serde_with::SerializeDisplay,
)]
pub enum Digest {
    Sound(u64),
    Spoiled,
}

impl std::str::FromStr for Digest {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let is_hex = text.len() == 16 && text.bytes().all(|byte| byte.is_ascii_hexdigit());
        match u64::from_str_radix(text, 16) {
            Ok(digest) if is_hex => Ok(Self::Sound(digest)),
            _ if text == "spoiled" => Ok(Self::Spoiled),
            _ => Err("expected 16 hex digits or \"spoiled\""),
        }
    }
}

impl std::fmt::Display for Digest {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Sound(digest) => write!(f, "{digest:016x}"),
            Self::Spoiled => f.write_str("spoiled"),
        }
    }
}

/// A task or a group, seen alike.
#[derive(Clone, Copy)]
pub struct Node<'s> {
    pub name: Option<&'s str>,
    pub kernels: &'s [Kernel],
    pub after: &'s [String],
    pub is_group: bool,
    pub barrier: bool,
    pub refused: bool,
}

impl Step {
    pub fn node(&self) -> Option<Node<'_>> {
        let (name, kernels, after, barrier, refused) = match self {
            Self::Task(task) => {
                (&task.name, std::slice::from_ref(task), &task.after, false, task.refused)
            }
            Self::Group(it) => (&it.name, &it.members[..], &it.after, it.barrier, it.refused),
            _ => return None,
        };
        let is_group = matches!(self, Self::Group(_));
        Some(Node { name: name.as_deref(), kernels, after, is_group, barrier, refused })
    }
}
