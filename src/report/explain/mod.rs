//! What the compiler decided, beside the lines that it decided it for.

mod page;
mod pictures;

use std::fmt::{self, Write};
use std::ops::RangeInclusive;
use std::sync::Arc;

use serde_json::{Value, json};
use wavetile_ir::visit::Effect;
use wavetile_ir::{Sources, Space, Span, Unit, bind};
use wavetile_lower::Remark;
use wavetile_lower::explain::{self, Tile};
use wavetile_target_tags::Target;

use crate::compiler::{self, on_large_stack, refused};
use crate::{Compilation, Result};

/// What the compiler decided for each line of each kernel: variants and why better ones declined, pipelining, vector
/// widths, masks, barriers, layouts and shared memory. It prints as `wavetile explain` does.
pub struct Explanation {
    /// The names of the functions.
    title: String,
    target: Target,
    reports: Vec<Report>,
}

impl Compilation {
    /// What the compiler decided, line by line. This runs its passes again.
    pub fn explain(&self) -> Result<Explanation> {
        let (target, unit) = self.unit();
        Explanation::of(target, unit)
    }
}

impl Explanation {
    pub(crate) fn of(target: &Target, unit: &Unit) -> Result<Explanation> {
        let (sources, mut reports) = (Arc::new(unit.sources.clone()), Vec::new());
        on_large_stack(|| {
            for kernel in &unit.kernels {
                let all = explain::explain(kernel, target, compiler::backend(target.architecture.vendor)?);
                let all = all.map_err(|fault| refused(&fault, &sources))?;
                reports.extend(all.into_iter().enumerate().map(|(place, found)| Report {
                    name: kernel.name.clone(),
                    span: kernel.span,
                    target: target.clone(),
                    sources: sources.clone(),
                    found,
                    is_fallback: place > 0,
                }));
            }
            Ok(())
        })?;
        let title = unit.plans.iter().map(|plan| plan.name.as_str()).collect::<Vec<_>>().join(", ");
        Ok(Explanation { title, target: target.clone(), reports })
    }

    /// The same facts, as `wavetile explain --json` gives them.
    pub fn to_json(&self) -> String {
        let kernels = Value::from_iter(self.reports.iter().map(Report::json));
        format!("{:#}\n", json!({ "target": self.target.to_string(), "kernels": kernels }))
    }

    /// A page that needs no other file, with pictures of each layout and of shared memory over time.
    pub fn to_html(&self) -> String {
        self.page(&self.title)
    }

    pub(crate) fn page(&self, title: &str) -> String {
        page::write(title, &self.reports)
    }

    /// The same as an element for another's page, such as a notebook. Its style reaches nothing outside it.
    pub fn to_html_fragment(&self) -> String {
        page::fragment(&self.reports)
    }
}

impl fmt::Display for Explanation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.reports.iter().map(Report::text).collect::<Vec<_>>().join("\n"))
    }
}

impl fmt::Debug for Explanation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Explanation({} on {})", self.title, self.target)
    }
}

/// One specialization of a kernel, with all that its report needs.
struct Report {
    name: String,
    span: Span,
    target: Target,
    sources: Arc<Sources>,
    found: explain::Explanation,
    /// Whether an earlier specialization takes the usual sizes.
    is_fallback: bool,
}

/// The remarks about one line.
type Line<'r> = &'r [(Span, Remark, u32)];

impl Report {
    fn path(&self, span: Span) -> &str {
        self.sources.files.get(span.file as usize).map_or("", |file| &file.path)
    }

    fn source(&self, span: Span) -> &str {
        let line = || {
            self.sources.files.get(span.file as usize)?.text.lines().nth(span.line.checked_sub(1)? as usize)
        };
        line().unwrap_or_default().trim()
    }

    /// A line's number, after its file's name unless that is the kernel's.
    fn place(&self, span: Span) -> String {
        if span.file == self.span.file {
            span.line.to_string()
        } else {
            format!("{}:{}", self.path(span), span.line)
        }
    }

    fn lines(&self) -> impl Iterator<Item = Line<'_>> {
        self.found.remarks.chunk_by(|(a, ..), (b, ..)| (a.file, a.line) == (b.file, b.line))
    }

    fn summary(&self) -> String {
        let explain::Explanation { requires, threads, shared_bytes, .. } = &self.found;
        let (span, has) = (self.span, self.target.architecture.shared_bytes);
        let when = match (self.is_fallback, requires.is_empty()) {
            (_, false) => format!(", where {}", requires.join(" and ")),
            (true, true) => ", for any other sizes".to_owned(),
            (false, true) => String::new(),
        };
        let (path, target) = (self.path(span), &self.target);
        format!(
            "{path}:{} on {target}{when}: {threads} threads, {shared_bytes} of {has} bytes of shared memory",
            span.line
        )
    }

    fn text(&self) -> String {
        let mut text = format!("kernel {}, {}\n\n", self.name, self.summary());
        let mut line = |line: String| {
            writeln!(text, "{}", line.replace(char::is_control, " ").trim_end())
                .expect("a string takes any text")
        };
        for remarks in self.lines() {
            line(format!("{:>4} | {}", self.place(remarks[0].0), self.source(remarks[0].0)));
            for (_, remark, count) in remarks {
                line(format!("     |     {}", sentence(remark, *count)));
                reasons(remark).into_iter().for_each(|reason| line(format!("     |         {reason}")));
            }
        }
        for (title, in_memory) in [("fragments", false), ("shared memory", true)] {
            let tiles = self.found.tiles.iter().filter(|tile| tile.place.is_some() == in_memory);
            for (place, tile) in tiles.enumerate() {
                if place == 0 {
                    [String::new(), format!("{title}:")].into_iter().for_each(&mut line);
                }
                line(format!("{:>4} | {}: {}", self.place(tile.span), tile.name, self.describe(tile)));
                line(format!("     |     {}", tile.layout));
            }
        }
        text
    }

    fn describe(&self, tile: &Tile) -> String {
        let kind = format!("{} of {}", bind::tuple(&tile.layout.shape), tile.dtype);
        let Some((bytes, life)) = &tile.place else {
            return format!("{kind}, {} in each thread", tile.registers().unwrap_or(0));
        };
        let [first, last] = self.live_lines(life);
        format!("{kind}, bytes {} to {}, live in lines {first} to {last}", bytes.start(), bytes.end())
    }

    /// The first and last lines of the kernel's own file among some statements of the timeline.
    fn live_lines(&self, life: &RangeInclusive<usize>) -> [u32; 2] {
        let own = self.found.timeline[life.clone()].iter().filter(|span| span.file == self.span.file);
        let lines = own.map(|span| span.line).filter(|&line| line > 0);
        [lines.clone().min(), lines.max()].map(|line| line.unwrap_or(self.span.line))
    }

    fn json(&self) -> Value {
        let explain::Explanation { requires, threads, shared_bytes, tiles, .. } = &self.found;
        let remark = |(_, remark, count): &(Span, Remark, u32)| {
            let mut value = match remark {
                Remark::Variant { primitive, chosen, declined } => {
                    json!({ "primitive": primitive, "chosen": chosen, "declined": refusals(declined) })
                }
                Remark::Pipelining { chosen, declined } => {
                    json!({ "chosen": chosen, "declined": refusals(declined) })
                }
                Remark::Access { buffer, space, effect, elements, bytes, masked } => {
                    json!({ "buffer": buffer, "space": space, "effect": effect, "elements": elements, "bytes": bytes, "masked": masked })
                }
                Remark::Instruction { name, buffers } => json!({ "name": name, "buffers": buffers }),
                Remark::Barrier { global } => json!({ "global": global }),
                Remark::Conversion { tile, bytes } => json!({ "tile": tile, "bytes": bytes }),
                Remark::Note(message) => json!({ "message": message }),
            };
            (value["kind"], value["count"]) = (kind(remark).into(), (*count).into());
            value
        };
        let line = |remarks: Line| {
            let (span, remarks) = (remarks[0].0, Value::from_iter(remarks.iter().map(remark)));
            json!({ "file": self.path(span), "line": span.line, "source": self.source(span), "remarks": remarks })
        };
        let tile = |tile: &Tile| {
            let Tile { name, span, dtype, layout, place } = tile;
            let mut value = json!({ "name": name, "file": self.path(*span), "line": span.line, "dtype": dtype, "shape": layout.shape, "layout": layout.to_string() });
            match place {
                None => (value["space"], value["registers"]) = ("fragment".into(), tile.registers().into()),
                Some((bytes, life)) => {
                    (value["space"], value["address"]) = ("shared".into(), (*bytes.start()).into());
                    value["bytes"] = (bytes.end() + 1 - bytes.start()).into();
                    value["live"] = json!(self.live_lines(life));
                }
            }
            value
        };
        json!({
            "name": self.name,
            "file": self.path(self.span),
            "line": self.span.line,
            "requires": requires,
            "threads": threads,
            "shared_bytes": shared_bytes,
            "lines": Value::from_iter(self.lines().map(line)),
            "tiles": Value::from_iter(tiles.iter().map(tile)),
        })
    }
}

fn refusals(declined: &[(&str, String)]) -> Value {
    declined.iter().map(|(variant, reason)| json!({ "variant": variant, "reason": reason })).collect()
}

fn kind(remark: &Remark) -> &'static str {
    match remark {
        Remark::Variant { .. } => "variant",
        Remark::Pipelining { .. } => "pipelining",
        Remark::Access { .. } => "access",
        Remark::Instruction { .. } => "instruction",
        Remark::Barrier { .. } => "barrier",
        Remark::Conversion { .. } => "conversion",
        Remark::Note(_) => "note",
    }
}

fn sentence(remark: &Remark, count: u32) -> String {
    let text = match remark {
        Remark::Variant { primitive, chosen, .. } => format!("{primitive} by the variant `{chosen}`"),
        Remark::Pipelining { chosen, .. } => chosen.clone(),
        Remark::Access { buffer, space, effect, elements, bytes, masked } => {
            let verb = match effect {
                Effect::Read => "load from",
                Effect::Write => "store to",
                Effect::Atomic => "atomic on",
            };
            let (space, mask) = (
                if *space == Space::Global { "global" } else { "shared" },
                if *masked { ", masked" } else { "" },
            );
            format!("{verb} {space} `{buffer}`: vector of {elements}, {bytes} bytes{mask}")
        }
        Remark::Instruction { name, buffers } if buffers.is_empty() => name.clone(),
        Remark::Instruction { name, buffers } => format!("{name} on `{}`", buffers.join("`, `")),
        Remark::Barrier { global } => {
            format!("barrier{}", if *global { ", for global memory too" } else { "" })
        }
        Remark::Conversion { tile, bytes } => {
            format!("layout conversion: `{tile}` goes through {bytes} bytes of shared memory")
        }
        Remark::Note(message) => format!("note: {message}"),
    };
    if count == 1 { text } else { format!("{count} × {text}") }
}

/// Why the variants or the schedules before the chosen one declined.
fn reasons(remark: &Remark) -> Vec<String> {
    let (Remark::Variant { declined, .. } | Remark::Pipelining { declined, .. }) = remark else {
        return Vec::new();
    };
    declined.iter().map(|(variant, reason)| format!("`{variant}` declined: {reason}")).collect()
}
