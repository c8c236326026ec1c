//! A profile as a report for people, and its timeline as a trace for Perfetto.

use std::fmt::{self, Display, Formatter};

use serde_json::json;

use super::model::SIMDS;
use super::{Activity, Class, Counts, Modelled, Profile};

/// A count with three significant digits, or a dash for none.
fn short(count: u64) -> String {
    let (scale, suffix) = match count {
        0 => return "-".into(),
        1..10_000 => return count.to_string(),
        10_000..1_000_000 => (1e3, "k"),
        1_000_000..1_000_000_000 => (1e6, "M"),
        1_000_000_000..1_000_000_000_000 => (1e9, "G"),
        _ => (1e12, "T"),
    };
    let value = count as f64 / scale;
    format!("{value:.*}{suffix}", usize::from(value < 100.0) + usize::from(value < 10.0))
}

fn plural(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

fn percent(part: f64) -> String {
    format!("{:.1}%", 100.0 * part)
}

impl Class {
    fn label(self) -> &'static str {
        match self {
            Self::Matrix => "matrix",
            Self::Vector => "vector",
            Self::LdsRead => "LDS reads",
            Self::LdsWrite => "LDS writes",
            Self::LdsOther => "other LDS",
            Self::Load => "loads",
            Self::Store => "stores",
            Self::Scratch => "scratch",
            Self::Scalar => "scalar",
            Self::Wait => "waits",
            Self::Barrier => "barriers",
            Self::Nop => "nops",
        }
    }
}

impl Display for Profile {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        let (Self { kernel, architecture, product, workgroups, total, .. }, room) = (self, &self.occupancy);
        let (workgroups, waves) = (plural(*workgroups, "workgroup"), plural(room.waves as u64, "wave"));
        writeln!(f, "kernel {kernel} on {architecture}: {workgroups} of {waves}")?;
        writeln!(
            f,
            "  registers   {} VGPRs, {} AGPRs, {} SGPRs, {} spills; {} bytes of scratch, {} of LDS",
            room.vgprs, room.agprs, room.sgprs, room.spills, room.scratch_bytes, room.lds_bytes
        )?;
        let (resident, limits) =
            (plural(room.resident_workgroups as u64, "workgroup"), room.limited_by.join(" and "));
        writeln!(f, "  occupancy   {} waves a SIMD ({resident}), limited by {limits}", room.waves_per_simd)?;
        if let Some(hot) = &self.hot_loop {
            let mix = hot
                .mix
                .iter()
                .map(|(class, count)| format!("{} {}", (count * 10.0).round() / 10.0, class.label()));
            let [first, last] = hot.addresses;
            writeln!(
                f,
                "  hot loop    {first:#x} to {last:#x}, {} of all instructions; an iteration has",
                percent(hot.share)
            )?;
            writeln!(f, "              {}", mix.collect::<Vec<_>>().join(", "))?;
        }
        if total.lds_cycles > 0 {
            let conflicts = percent(total.lds_conflict_cycles as f64 / total.lds_cycles as f64);
            writeln!(
                f,
                "  LDS         {} cycles, {conflicts} of them from bank conflicts",
                short(total.lds_cycles)
            )?;
        }
        let roof = &self.roofline;
        let flops = total.matrix_flops + total.vector_flops;
        let intensity = flops as f64 / roof.footprint_bytes.max(1) as f64;
        writeln!(
            f,
            "  work        {flops} FLOPs on {} distinct bytes: {intensity:.1} FLOPs a byte",
            roof.footprint_bytes
        )?;
        let mut bounds =
            [("memory", roof.memory_us), ("matrix units", roof.matrix_us), ("vector units", roof.vector_us)];
        bounds.sort_by(|a, b| b.1.total_cmp(&a.1));
        let bounds = bounds.map(|(name, time)| format!("{time:.3} µs by {name}")).join(", ");
        writeln!(f, "  roofline    at the {product}'s peak rates, no less than {bounds}")?;
        match &self.modelled {
            Some(modelled) => modelled.fmt(f)?,
            None => writeln!(
                f,
                "  modelled    nothing: the model is of CDNA, for workgroups of up to 4 million instructions"
            )?,
        }
        self.write_lines(f)
    }
}

impl Display for Modelled {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        let (matrix, lds) = (percent(self.matrix_utilisation), percent(self.lds_utilisation));
        writeln!(
            f,
            "  modelled    {} cycles for {} on one compute unit (a model, not a measurement)",
            self.cycles,
            plural(self.workgroups as u64, "workgroup")
        )?;
        writeln!(f, "              matrix units {matrix} busy, LDS {lds} busy")?;
        if let Some((cycles, busy)) = self.loop_cycles.zip(self.loop_matrix_utilisation) {
            writeln!(
                f,
                "              hot loop: {cycles} cycles an iteration, matrix units {} busy",
                percent(busy)
            )?;
        }
        Ok(())
    }
}

impl Profile {
    fn write_lines(&self, f: &mut Formatter) -> fmt::Result {
        let cells = |counts: &Counts| {
            let lines = match counts.memory_accesses {
                0 => "-".into(),
                accesses => format!("{:.1}", counts.cache_lines as f64 / accesses as f64),
            };
            let [instructions, flops, loaded, stored, lds, conflicts] = [
                counts.instructions,
                counts.matrix_flops + counts.vector_flops,
                counts.loaded_bytes,
                counts.stored_bytes,
                counts.lds_cycles,
                counts.lds_conflict_cycles,
            ]
            .map(short);
            [instructions, flops, loaded, stored, lines, lds, conflicts]
        };
        let headings =
            ["instructions", "FLOPs", "bytes in", "bytes out", "lines/access", "LDS cycles", "conflicts"];
        let width = self.lines.iter().map(|(line, _)| line.chars().count()).fold(5, usize::max);
        let lines = self.lines.iter().map(|(line, counts)| (line.as_str(), cells(counts)));
        for (name, cells) in [("line", headings.map(String::from))]
            .into_iter()
            .chain(lines)
            .chain([("total", cells(&self.total))])
        {
            write!(f, "\n  {name:width$}")?;
            for (cell, heading) in cells.iter().zip(headings) {
                write!(f, "  {cell:>width$}", width = heading.len())?;
            }
        }
        Ok(())
    }

    /// The modelled timelines of these launches, as JSON that Perfetto opens. Each wave is a track, and a
    /// microsecond there stands for a cycle.
    pub fn trace(profiles: &[Self]) -> String {
        let mut events = Vec::new();
        for (launch, profile) in profiles.iter().enumerate() {
            let Some(modelled) = &profile.modelled else { continue };
            let title = format!("{} on {} (modelled; 1 µs is 1 cycle)", profile.kernel, profile.architecture);
            events
                .push(json!({"ph": "M", "name": "process_name", "pid": launch + 1, "args": {"name": title}}));
            let waves = profile.occupancy.waves;
            // The waves of a SIMD are neighbours.
            let track = |wave: usize| 1 + wave % SIMDS * 100 + wave / SIMDS;
            for wave in 0..modelled.workgroups * waves {
                let name =
                    format!("SIMD {}, workgroup {}, wave {}", wave % SIMDS, wave / waves, wave % waves);
                events.push(json!({"ph": "M", "name": "thread_name", "pid": launch + 1, "tid": track(wave), "args": {"name": name}}));
            }
            events.extend(modelled.spans.iter().map(|span| {
                let name = match span.activity {
                    Activity::Matrix => "matrix",
                    Activity::Arithmetic => "arithmetic",
                    Activity::Lds => "LDS",
                    Activity::Memory => "memory",
                    Activity::Waiting => "wait",
                    Activity::Barrier => "barrier",
                    Activity::Stalled => "unit busy",
                };
                json!({
                    "ph": "X", "name": name, "pid": launch + 1, "tid": track(span.wave),
                    "ts": span.start, "dur": span.end - span.start, "args": {"line": modelled.sources.get(&span.instruction)},
                })
            }));
        }
        json!({"traceEvents": events}).to_string()
    }
}
