//! The engine's knobs: as `EngineDetails` publishes them, and as an `EngineConfig` sets them.

use std::ops::RangeInclusive;

use flatbuffers::{
    FlatBufferBuilder, TableFinishedWIPOffset, WIPOffset, field_index_to_field_offset as slot,
};

use crate::status::{Result, failure};
use crate::wire::Table;

pub const BENCHMARKING: &str = "global.benchmarking";
pub const WORKSPACE: &str = "global.workspace_size_limit";
/// The tag of `IntValue`, and that of `IntConstraint`.
const INTEGER: u8 = 1;
/// The behaviour notes `RUNTIME_COMPILATION` and `SUPPORTS_GRAPH_CAPTURE`.
const NOTES: [i32; 2] = [0, 2];

struct Knob {
    name: &'static str,
    meaning: &'static str,
    default: i64,
    range: RangeInclusive<i64>,
}

/// For a graph that needs this much workspace whatever is chosen.
fn knobs(least_workspace: u64) -> [Knob; 2] {
    [
        Knob {
            name: BENCHMARKING,
            meaning: "1 times the candidate kernels when the plan is built, and remembers the results",
            default: 0,
            range: 0..=1,
        },
        Knob {
            name: WORKSPACE,
            meaning: "The most bytes of workspace that the plan may use",
            default: i64::MAX,
            range: least_workspace as i64..=i64::MAX,
        },
    ]
}

fn integers(builder: &mut FlatBufferBuilder, fields: &[i64]) -> WIPOffset<TableFinishedWIPOffset> {
    let table = builder.start_table();
    (0..).zip(fields).for_each(|(id, &value)| builder.push_slot_always(slot(id), value));
    builder.end_table(table)
}

/// The serialised `EngineDetails`, in words so that its numbers are aligned.
pub fn details(least_workspace: u64) -> Box<[u64]> {
    let mut builder = FlatBufferBuilder::new();
    let knobs = knobs(least_workspace).map(|Knob { name, meaning, default, range }| {
        let (name, meaning) = (builder.create_string(name), builder.create_string(meaning));
        let default = integers(&mut builder, &[default]);
        let constraint = integers(&mut builder, &[*range.start(), *range.end()]);
        let table = builder.start_table();
        builder.push_slot_always(slot(0), name);
        builder.push_slot_always(slot(1), meaning);
        for (id, member) in [(2, default), (4, constraint)] {
            builder.push_slot_always(slot(id), INTEGER);
            builder.push_slot_always(slot(id + 1), member);
        }
        builder.end_table(table)
    });
    let (knobs, notes) = (builder.create_vector(&knobs), builder.create_vector(&NOTES));
    let name = builder.create_string(&crate::ENGINE_NAME.to_string_lossy());
    let table = builder.start_table();
    builder.push_slot_always(slot(0), crate::ENGINE_ID);
    builder.push_slot_always(slot(1), knobs);
    builder.push_slot_always(slot(2), notes);
    builder.push_slot_always(slot(3), name);
    let root = builder.end_table(table);
    builder.finish_minimal(root);
    builder.finished_data().as_chunks().0.iter().copied().map(u64::from_ne_bytes).collect()
}

pub struct Settings {
    pub benchmarking: bool,
    /// What the limit leaves for scratch memory.
    pub scratch_limit: u64,
}

impl Settings {
    pub fn read(config: &[u8], least_workspace: u64) -> Result<Settings> {
        let (root, knobs) = (Table::root(config)?, knobs(least_workspace));
        let mut values = knobs.each_ref().map(|knob| knob.default);
        for setting in root.tables(1)? {
            let setting = setting?;
            let given = setting.text(0)?;
            let Some(at) = knobs.iter().position(|knob| knob.name.as_bytes() == given) else {
                let given = String::from_utf8_lossy(&given[..given.len().min(64)]);
                return Err(failure!(
                    BadParam,
                    "there is no knob {given:?}; there are {BENCHMARKING} and {WORKSPACE}"
                ));
            };
            let Knob { name, range, .. } = &knobs[at];
            if setting.get::<u8>(1)? != INTEGER {
                return Err(failure!(BadParam, "knob `{name}` takes an integer"));
            }
            values[at] = setting.table(2)?.get(0)?;
            if !range.contains(&values[at]) {
                let (least, most) = (range.start(), range.end());
                return Err(failure!(
                    InvalidValue,
                    "knob `{name}` may be {least} to {most}, and not {}",
                    values[at]
                ));
            }
        }
        crate::check_engine(root.get(0)?)?;
        let benchmarking = forced_benchmarking().unwrap_or(values[0] == 1);
        Ok(Settings { benchmarking, scratch_limit: values[1] as u64 - least_workspace })
    }
}

/// hipDNN leaves it to each engine to read this variable, which overrules the knob.
fn forced_benchmarking() -> Option<bool> {
    match std::env::var("HIPDNN_FORCE_BENCHMARKING").ok()?.trim().to_ascii_lowercase().as_str() {
        "1" | "true" | "on" | "yes" | "enable" | "enabled" => Some(true),
        "0" | "false" | "off" | "no" | "disable" | "disabled" => Some(false),
        _ => None,
    }
}
