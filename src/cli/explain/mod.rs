//! `wavetile explain`: what the compiler decided, beside the lines that it decided it for.

mod page;
mod pictures;

use std::fmt::Write;
use std::ops::RangeInclusive;
use std::path::PathBuf;

use serde_json::{Value, json};
use wavetile_ir::visit::Effect;
use wavetile_ir::{Kernel, Sources, Space, Span, Unit, bind};
use wavetile_lower::Remark;
use wavetile_lower::explain::{self, Explanation, Tile};
use wavetile_runtime::internal::write_whole;
use wavetile_target_tags::Target;

use super::source::{self, Source};
use super::{assignment, print, say};
use crate::Result;
use crate::compiler::{self, on_large_stack, refused};
use crate::jit::Translation;

#[derive(clap::Args)]
pub struct Options {
    /// A script or IR JSON file, and which of its functions [default: its only program, or else its only kernel]
    #[arg(value_name = "FILE[:FUNC,...]")]
    file: String,
    /// What to compile for
    #[arg(short, long, value_name = "TAG", default_value = source::DEFAULT_TARGET)]
    target: String,
    #[command(flatten)]
    settings: source::Settings,
    /// A tensor like one that will be passed, from which sizes are read
    #[arg(short, long = "input", value_name = "NAME=FILE", value_parser = assignment)]
    inputs: Vec<(String, String)>,
    /// Give JSON
    #[arg(long)]
    json: bool,
    /// Give a page, with pictures of each layout and of shared memory over time
    #[arg(long, value_name = "OUT", num_args = 0..=1, conflicts_with = "json")]
    html: Option<Option<PathBuf>>,
    /// Where to write [default: standard output]
    #[arg(short, long, value_name = "OUT")]
    output: Option<PathBuf>,
}

/// One specialization of a kernel, with all that its report needs.
struct Report<'a> {
    kernel: &'a Kernel,
    target: &'a Target,
    sources: &'a Sources,
    found: Explanation,
    /// Whether an earlier specialization takes the usual sizes.
    is_fallback: bool,
}

/// The remarks about one line.
type Line<'r> = &'r [(Span, Remark, u32)];

impl Report<'_> {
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
        if span.file == self.kernel.span.file {
            span.line.to_string()
        } else {
            format!("{}:{}", self.path(span), span.line)
        }
    }

    fn lines(&self) -> impl Iterator<Item = Line<'_>> {
        self.found.remarks.chunk_by(|(a, ..), (b, ..)| (a.file, a.line) == (b.file, b.line))
    }

    fn summary(&self) -> String {
        let Explanation { requires, threads, shared_bytes, .. } = &self.found;
        let (span, has) = (self.kernel.span, self.target.architecture.shared_bytes);
        let when = match (self.is_fallback, requires.is_empty()) {
            (_, false) => format!(", where {}", requires.join(" and ")),
            (true, true) => ", for any other sizes".to_owned(),
            (false, true) => String::new(),
        };
        let (path, target) = (self.path(span), self.target);
        format!(
            "{path}:{} on {target}{when}: {threads} threads, {shared_bytes} of {has} bytes of shared memory",
            span.line
        )
    }

    fn text(&self) -> String {
        let mut text = format!("kernel {}, {}\n\n", self.kernel.name, self.summary());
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
        let own = self.found.timeline[life.clone()].iter().filter(|span| span.file == self.kernel.span.file);
        let lines = own.map(|span| span.line).filter(|&line| line > 0);
        [lines.clone().min(), lines.max()].map(|line| line.unwrap_or(self.kernel.span.line))
    }

    fn json(&self) -> Value {
        let Explanation { requires, threads, shared_bytes, tiles, .. } = &self.found;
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
            "name": self.kernel.name,
            "file": self.path(self.kernel.span),
            "line": self.kernel.span.line,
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

fn reports<'a>(unit: &'a Unit, target: &'a Target) -> Result<Vec<Report<'a>>> {
    let mut reports = Vec::new();
    for kernel in &unit.kernels {
        let all = explain::explain(kernel, target, compiler::backend(target.architecture.vendor));
        for (place, found) in all.map_err(|fault| refused(&fault, &unit.sources))?.into_iter().enumerate() {
            reports.push(Report { kernel, target, sources: &unit.sources, found, is_fallback: place > 0 });
        }
    }
    Ok(reports)
}

fn text(reports: &[Report]) -> String {
    reports.iter().map(Report::text).collect::<Vec<_>>().join("\n")
}

/// What the command would print, and the same as HTML for a notebook.
pub fn explain(Translation { unit, target, .. }: &Translation) -> Result<(String, String)> {
    on_large_stack(|| reports(unit, target).map(|reports| (text(&reports), page::fragment(&reports))))
}

pub fn run(options: Options) -> Result<()> {
    let (target, source) =
        (compiler::target(&options.target)?, Source::open(&options.file, &options.settings)?);
    let unit = source.unit(&target, super::files::read_inputs(&source.inputs(&options.inputs))?.known())?;
    let reports = reports(&unit, &target)?;
    let text = if options.html.is_some() {
        page::write(&options.file, &reports)
    } else if options.json {
        let kernels = Value::from_iter(reports.iter().map(Report::json));
        format!("{:#}\n", json!({ "target": target.to_string(), "kernels": kernels }))
    } else {
        text(&reports)
    };
    let Some(path) = options.html.flatten().or(options.output).filter(|path| path != "-") else {
        return print(text);
    };
    source.spare(&path, &options.inputs)?;
    write_whole(&path, text.as_bytes())?;
    say(format_args!("wrote {} ({} bytes)", path.display(), text.len()));
    Ok(())
}
